# @package _global_
# The paper's data, with its size and its rule.
defaults:
  - override /size: paper
  - override /scnn: moments

data:
  name: dac
  split: time
