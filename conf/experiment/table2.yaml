# @package _global_
# Three of Table 1's runs, so nothing is trained after experiment=table1.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: vgg16
      scnn.rule: projection,moments
      scnn.m: null,14
