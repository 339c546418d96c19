# @package _global_
defaults:
  - override /scnn: moments

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: vgg11,vgg16,resnet18,resnet34
      scnn.m: null,8,10,12,14
