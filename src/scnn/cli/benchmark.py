"""Frames/s, latency and memory, from resized frames on the device to boxes, beside the fastest per-frame network.

usage: scnn benchmark [key=value ...]

  backbone=, scnn=, scnn.m=, scnn.N=, scnn.rule=, scheme=, task=, head=, size=, input=, detect_every=
                    as for scnn train; lists such as scnn.m=4,8 give one row each. size defaults to paper
  checkpoint=       time this detector instead of one with random weights; trust=true allows your own parts.
                    scheme=sparse, scheme.threshold= and scheme.margin= apply to a per-frame one
  source=           a video or a folder of frames to time on (default: a synthetic clip)
  mode=inference    or training, for one training step
  baseline=all      try torch's eager and compiled networks too; quick tries only the engine's own
  peers=auto        time ONNX Runtime and OpenVINO too; auto does under baseline=all, on a CPU that has them
  batch=            frames a call (default: the best of several; 16 for training)
  rounds=7          timed turns of each candidate
  frame_rate=30     of the camera, for the latency
  precision=auto    or float32, bfloat16, int8; the baselines get the same
  engine=compiled  device=auto  outputs=outputs
  json=false        print JSON only

example: scnn benchmark backbone=resnet18,vgg11 scnn.m=4,8 scnn.rule=moments,projection
"""

import json
from collections.abc import Sequence

from scnn.api.arguments import Arguments
from scnn.api.benchmark import CONFIG_KEYS, Options, run_benchmark
from scnn.report.speed import speed_tables
from scnn.report.table import show


def main(args: Sequence[str]) -> None:
    """Run the command, and print its tables."""
    arguments = Arguments.parse(args)
    options, overrides = arguments.options(Options, CONFIG_KEYS)
    rows = run_benchmark(options, overrides, arguments.config_dir)
    if options.json:
        print(json.dumps(rows, indent=1))
    else:
        for table in speed_tables(rows):
            show(table)
