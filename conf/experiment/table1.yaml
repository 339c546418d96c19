# @package _global_
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: vgg11,vgg16,resnet18,resnet34
      scnn.rule: projection,moments
      scnn.m: null,8,10,12,14
