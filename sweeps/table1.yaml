# Set data.root, run `wandb sweep sweeps/table1.yaml`, and start one agent for each GPU. See docs/sweeps.md.
program: train.py
name: table1
project: scnn
method: grid
metric: {name: val/mean_iou, goal: maximize}
parameters:
  data: {value: dac}
  data.root: {value: data/dac}
  backbone: {values: [vgg11, vgg16, resnet18, resnet34]}
  scnn.m: {values: ["null", 8, 10, 12, 14]}
command: ["${env}", "${interpreter}", "${program}", "${args_no_hyphens}"]
