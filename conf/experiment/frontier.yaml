# @package _global_
# The schedule suits two CPU cores at size=small. On a GPU, raise recipe.epochs and recipe.tuning_epochs.
defaults:
  - override /head: grid
  - override /scnn: fast
  - override /recipe: tuned

hydra:
  mode: MULTIRUN
head:
  stride: 8
recipe:
  epochs: 4
  tuning_epochs: 1
  batch_frames: 32
  batch_snippets: 2
scoring:
  every: [1, 2, 3]
  noise: 25.0
sweep:
  variants:
    base: [scnn.m=null, recipe.batch_frames=16, "scoring.every=[1]"]
    # The rival is tuned on as many frames as the statistical detectors are.
    per_frame: [init=@base, scnn.m=null, "scoring.every=[1,2,3,4,6,8]"]
    projection_m8: [init=@base, scnn.m=8]
    projection_m4: [init=@base, scnn.m=4]
    projection_m1_N6: [init=@base, scnn.m=1, scnn.N=6, recipe.batch_snippets=5]
    moments_m8: [init=@base, scnn.m=8, scnn.rule=moments, "scoring.every=[1]"]
    paper_recipe:
      - recipe=paper
      - recipe.batch_frames=64
      - recipe.batch_snippets=4
      - head=single_cell
      - head.stride=null
      - scnn=moments
      - scoring.every=[1]
    # With paper_recipe, moments_m8 and projection_m8, this shows the shares of head, warm start and rule.
    paper_recipe_grid: [recipe=paper, recipe.batch_frames=64, recipe.batch_snippets=4, scnn=moments, "scoring.every=[1]"]
