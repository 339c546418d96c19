# @package _global_
# Synthetic clips, with a size and a schedule that suit two cores.
defaults:
  - override /size: demo
  - override /recipe: demo

data:
  name: demo
  split: video
  clips: 300
  scene: ${hydra:runtime.choices.task}
recipe:
  epochs: 2
  tuning_epochs: 1
