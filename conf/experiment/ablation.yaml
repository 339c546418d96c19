# @package _global_
defaults:
  - override /scnn: moments
  - override /head: single_cell
  - override /recipe: tuned

hydra:
  mode: MULTIRUN
# Eq. 14 cannot start from shuffled frames, so for a fair comparison no variant does.
recipe:
  per_frame_share: 0.0
sweep:
  variants:
    reference: []
    eq14: [scnn.norm=paper]
    no_coord: [loss.coord=0]
    no_fit: [loss.fit=0]
    no_conf: [loss.conf=0]
    no_iou: [loss.iou=0]
    projection: [scnn.rule=projection]
    span8: [scnn.N=8, scnn.m=4, recipe.batch_snippets=8]
    span32: [scnn.N=32, scnn.m=16, recipe.batch_snippets=2]
