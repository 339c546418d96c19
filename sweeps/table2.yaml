# Set data.root, run `wandb sweep sweeps/table2.yaml`, and start one agent for each GPU. See docs/sweeps.md.
program: train.py
name: table2
project: scnn
method: grid
metric: {name: val/mean_iou, goal: maximize}
parameters:
  data: {value: dac}
  data.root: {value: data/dac}
  backbone: {values: [vgg16]}
  scnn.m: {values: ["null", 14]}
command: ["${env}", "${interpreter}", "${program}", "${args_no_hyphens}"]
