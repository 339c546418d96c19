"""Train, test and time one detector; with -m, a sweep. The same command again skips or resumes what it began.

usage: scnn train [key=value ...] [-m] [--config-dir DIR] [--cfg job]

  backbone=     vgg11, vgg16, resnet18 (default), resnet34, resnet50, mobilenet_v2, or your own YAML file
  scnn=         default, paper, fast, per_frame: presets of scnn.m, scnn.N, scnn.rule and scnn.norm
  scnn.m=8      sources, from 1 to N - 1; null is the ordinary per-frame network
  scnn.N=16     frames in a snippet
  scnn.rule=    moments (default) or projection
  data=         demo (default, synthetic), videos, dac or uav123; the last three need data.root=FOLDER
  data.split=   time, video, or a list file
  size=         paper (default for real data), small or demo
  head=         single_cell (default) or grid
  loss.*        the weights coord, fit, conf and iou
  recipe=       tuned (default) or paper
  engine=       compiled or eager
  init=         a checkpoint to convert and tune
  detect_every= run on every k-th frame and interpolate the boxes
  experiment=   table1, table2, ablation or frontier
  trainer.*     Lightning's arguments, such as trainer.max_epochs=10 or trainer.devices=2
  seed=0  outputs=outputs  wandb.mode=auto

--cfg job prints the whole config and trains nothing.

example: scnn train backbone=resnet18 scnn.m=8,10,12,14 -m
"""

import json
import os
from dataclasses import asdict

from omegaconf import OmegaConf

from scnn.cli.arguments import Arguments


def main(arguments: Arguments) -> None:
    from scnn.experiment import preflight
    from scnn.experiment.composing import Composer
    from scnn.experiment.sweep import run_sweep

    composer = Composer(arguments.config_dir)
    jobs, sweep_config = composer.jobs(arguments.overrides, arguments.multirun)
    if arguments.show_config:
        print("---\n".join(OmegaConf.to_yaml(asdict(job.config)) for job in jobs), end="")
        return
    if sweep_config is not None:
        run_sweep(jobs, composer, sweep_config)
        return
    (run,) = preflight.check(jobs)

    from scnn.experiment.training import execute, log_finished
    from scnn.report.summary import summary

    if not run.result.exists():
        execute(run)
        return
    print(f"{run.job.name}: already finished, skipped\n{summary(json.loads(run.result.read_bytes()), run.best)}")
    if "WANDB_SWEEP_ID" in os.environ:
        log_finished(run)
