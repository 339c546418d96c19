# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - backbone: resnet18
  - scnn: default
  - head: single_cell
  - loss: ${head}
  - recipe: tuned
  - size: paper
  - data: demo
  - experiment: null

seed: 0
outputs: outputs
engine: compiled
init: null
detect_every: 1
workers: auto

backbone:
  weights: null
  mean: null
  std: null

scnn:
  m: 8
  N: 16
  rule: moments
  norm: batch
  ica: true

data:
  root: null
  split: time
  clips: null

augment:
  flip: true
  shift: 0.15
  scale: 0.25
  colour: 0.2

scoring:
  every: []
  noise: 0.0

trainer:
  max_epochs: null  # recipe.epochs, or with init= recipe.tuning_epochs
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: auto
  gradient_clip_val: 10.0

wandb:
  mode: auto
  project: scnn
  entity: null

sweep:
  devices: null
  jobs_per_device: 1
  real_data: []
  variants: {}
