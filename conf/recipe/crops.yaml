# For real footage: ImageNet weights, tuned on windows of the frames and then on a few whole snippets.
defaults:
  - tuned
  - _self_

pretrained: true
crop: 96
lr: 0.001
epochs: null  # as many as come closest to these steps
steps: 2000
gpu_steps: 20000
tuning_epochs: 1
batch_frames: 32
batch_snippets: 1
per_frame_share: 0.95
validation_frames: 2048
