# @package _global_
# Two of Table 1's runs, so nothing is trained after experiment=table1.
defaults:
  - override /scnn: moments

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: vgg16
      scnn.m: null,14
