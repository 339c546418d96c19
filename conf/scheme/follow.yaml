# @package _global_
# The scnn.* keys are the window network's.
defaults:
  - override /scnn: per_frame

scheme:
  _target_: scnn.schemes.Follow
  find_every: 24
  lost_every: 4
  lag: 1
  side: 64
  sizes: 3.0
  stride: 8
  window_every: 1
  average: false
input: rgb
recipe:
  crop_snippets: true
  steps: 1500
