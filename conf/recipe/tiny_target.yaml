# From scratch, and on crops throughout.
defaults:
  - crops
  - _self_

pretrained: false
crop: 96
crop_snippets: true
lr: 0.004
tuning_lr: 0.001
steps: 2000
per_frame_share: 0.6
