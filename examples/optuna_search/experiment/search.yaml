# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 12
    n_jobs: 1
    sampler:
      seed: 0
    params:
      recipe.lr: tag(log, interval(0.0003, 0.02))
      loss.coord: tag(log, interval(0.2, 5.0))
