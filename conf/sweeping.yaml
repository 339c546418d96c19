# In a file of its own, so that an experiment's choice of sweeper or launcher comes after these and wins.
defaults:
  - override /hydra/sweeper: grid
  - override /hydra/launcher: slots
