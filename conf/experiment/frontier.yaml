# @package _global_
hydra:
  mode: MULTIRUN
