"""Detect the target in each frame of some footage. Writes boxes.csv and annotated.mp4.

For task=objects it writes mot.txt and coco.json too.

usage: scnn predict checkpoint=FILE source=SOURCE [out=DIR] [key=value ...]

  source=           a video, a folder of videos or of frames, a camera (/dev/video0) or a stream (rtsp://HOST/PATH)
  out=              default: OUTPUTS/predictions/NAME
  overwrite=false   replace files in out= that scnn did not write, or that were edited since
  conf=             the confidence threshold for a visible target (default: the checkpoint's, chosen on validation)
  video=true        write the annotated video
  dac_xml=false     also write the DAC contest's results.xml
  frame_rate=30     gives times to a folder of frames
  max_frames=       stop after so many (default: at the end, or on Ctrl-C)
  scnn.m=, scnn.N=, scnn.rule=     other sources, frames or rule for the same weights; scnn.m=null is per frame
  scheme=           sparse computes only where the frames move, with scheme.threshold= and scheme.margin=;
                    snippet computes whole frames
  detect_every=     run on every k-th frame and interpolate the boxes
  engine=auto       compiled, or eager where there is no compiler
  precision=auto    or float32, bfloat16, int8
  device=auto  outputs=outputs
  trust=false       let the checkpoint import parts of your own

example: scnn predict checkpoint=best.ckpt source=flight.mp4 out=flight
"""

from collections.abc import Sequence

from scnn.api.arguments import Arguments
from scnn.api.predict import run_prediction


def main(args: Sequence[str]) -> None:
    """Run the command, and print a line for each source."""
    for line in run_prediction(Arguments.parse(args)):
        print(line, flush=True)
