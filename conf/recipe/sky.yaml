# From scratch, as in the paper, and on crops throughout.
defaults:
  - crops
  - _self_

pretrained: false
crop_snippets: true
lr: 0.004
steps: 3000
per_frame_share: 0.8
