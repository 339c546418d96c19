# @package _global_
# Synthetic clips, with a size and a schedule that suit two cores and no compiler.
defaults:
  - override /size: demo

data:
  name: demo
  split: video
  clips: 400
engine: eager
recipe:
  epochs: 4
  tuning_epochs: 1
