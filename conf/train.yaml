# Every key is described in docs/configuration.md.
defaults:
  - _self_
  - backbone: resnet18
  - scnn: default
  - head: grid
  - optional loss: ${head}
  - augment: default
  - optional callbacks: null
  - optional logger: null
  - recipe: crops
  - size: auto
  - task: auto
  - data: demo
  - scheme: snippet
  - sweeping
  - experiment: null

seed: 0
outputs: outputs
engine: auto
precision: auto
init: null
force: false
detect_every: 1
input: auto
workers: auto

backbone:
  weights: auto
  mean: null
  std: null

scnn:
  m: 8
  N: 16
  rule: projection
  norm: batch
  ica: true
  basis: ica

head:
  stride: null

size:
  stride: 16

loss:
  terms: {}

callbacks: {}
logger: {}

data:
  _target_: scnn.data.sources.${data.name}
  root: null
  split: auto
  label: null
  id: null
  first_frame: null
  format: null
  label_every: null
  check_order: true
  predictions: false
  compress: false

scoring:
  every: []
  noise: 0.0
  skipping: [2, 3, 4, 8]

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
  group: null

sweep:
  devices: null
  jobs_per_device: 1
  baseline: true
  real_data: []
  variants: {}
  only_for: {}
  variant: null
  label: null
  launch: null

hydra:
  run:
    dir: ${outputs}/logs/${now:%Y%m%d-%H%M%S-%f}
  sweep:
    dir: ${outputs}/sweeps/${now:%Y%m%d-%H%M%S-%f}
  hydra_logging:
    loggers: &quiet_libraries  # Hydra shows every library's INFO, such as a line for each HTTP request
      httpx: {level: WARNING}
      httpx2: {level: WARNING}
      matplotlib: {level: WARNING}
  job_logging:
    loggers: *quiet_libraries
  job:
    name: train
    config:
      override_dirname:
        exclude_keys: [sweep.label, sweep.launch, wandb.group]
