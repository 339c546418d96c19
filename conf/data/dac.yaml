# @package _global_
# The paper's data, with its size and its rule.
defaults:
  - override /task: box
  - override /size: paper
  - override /scnn: moments

input: rgb
data:
  name: dac
  split: time
