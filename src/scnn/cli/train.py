"""Train, test and time one detector; with -m, a sweep. The same command again skips or resumes what it began.

usage: scnn train [key=value ...] [-m] [--config-dir DIR] [--cfg job] [--info]

  backbone=     vgg11, vgg16, resnet18 (default), resnet34, resnet50, mobilenet_v2, or your own YAML file
  task=         box, point or objects; by default it follows from the labels
  scheme=       snippet (default), follow (small targets, moving camera) or stack (fast targets, fixed camera)
  input=        rgb or change; by default change where the camera is fixed
  scnn=         default, moments, paper, fast, cosine, per_frame: presets of the scnn.* keys
  scnn.m=8      sources, from 1 to N - 1; null is the ordinary per-frame network
  scnn.N=16     frames in a snippet
  scnn.rule=    projection (default) or moments, the paper's
  scnn.basis=   ica (default) or cosine
  data=         demo (default, synthetic), videos, dac or uav123; the last three need data.root=FOLDER
  data.split=   auto (whole videos, given ten), time, video, or a list file
  size=         auto (default for real data: the footage's shape), paper, small or demo
  head=         grid (default) or single_cell
  loss.*        the weights coord, fit, conf and iou
  recipe=       crops (default for real data), tuned, demo or paper
  engine=       auto (default), compiled (the device's fast path) or eager
  init=         a checkpoint to convert and tune
  detect_every= run on every k-th frame and interpolate the boxes
  experiment=   table1, table2, ablation, windows, or frontier, which finds the scheme for your footage
  trainer.*     Lightning's arguments, such as trainer.max_epochs=10 or trainer.devices=2
  callbacks.NAME=, logger.NAME=, loss.terms.NAME=, recipe.optimiser=, recipe.schedule=
                each takes {_target_:CLASS,...}; see docs/extending.md
  force=true    train again, even if the run is finished
  seed=0  outputs=outputs  wandb.mode=auto

--cfg, --resolve, --package, --info and --hydra-help are Hydra's own, and train nothing.

example: scnn train backbone=resnet18 scnn.m=8,10,12,14 -m
"""

from collections.abc import Sequence

from scnn.api.train import train


def main(args: Sequence[str]) -> None:
    """Run the command. Training prints as it goes."""
    train(*args)
