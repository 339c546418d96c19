# @package _global_
# Public footage of one flying target, which is downloaded on first use.
defaults:
  - override /task: box
  - override /size: sky
  - override /recipe: sky

input: rgb
data:
  name: sky
  split: own
  compress: true
