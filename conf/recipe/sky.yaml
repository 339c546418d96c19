# From scratch, as in the paper, and on crops throughout. A GPU has the time to tune on snippets for longer.
defaults:
  - crops
  - _self_

pretrained: false
crop_snippets: true
lr: ${by_device:0.004,0.002}
steps: 4200
gpu_steps: 4200
batch_frames: ${by_device:32,128}
per_frame_share: ${by_device:0.9,0.6}
