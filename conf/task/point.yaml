# @package _global_
defaults:
  - override /head: point
  - override /size: tiny_target
  - override /recipe: tiny_target
  - override /scnn: cosine

task:
  _target_: scnn.tasks.point.PointTask
  tolerance: 0.0078125  # of the frame's width
  lag: 8
