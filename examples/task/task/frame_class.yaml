# @package _global_
defaults:
  - override /head: pooled

task:
  _target_: frame_class.FrameClassTask
