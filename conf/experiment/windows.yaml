# @package _global_
# The ways to spend time on aligned windows. All start from one training, and are tuned as long, clean or under noise.
defaults:
  - override /scheme: follow

hydra:
  mode: MULTIRUN

scoring:
  every: [1]
  noise: 20.0

sweep:
  variants:
    base: [scnn.m=null, "scoring.every=[]"]
    every_window: [init=@base, trainer.max_steps=150, scnn.m=null]
    every_4th: [init=@every_window, trainer.max_epochs=0, scheme.window_every=4]
    every_8th: [init=@every_window, trainer.max_epochs=0, scheme.window_every=8]
    path_alone: [init=@every_window, trainer.max_epochs=0, scheme.window_every=0]
    scnn_m3: [init=@base, trainer.max_steps=150, scnn.m=3]
    scnn_m1: [init=@base, trainer.max_steps=150, scnn.m=1]
    noisy_every_window: [init=@base, trainer.max_steps=150, recipe.noise=20, scnn.m=null]
    noisy_every_4th: [init=@noisy_every_window, trainer.max_epochs=0, recipe.noise=20, scheme.window_every=4]
    noisy_every_8th: [init=@noisy_every_window, trainer.max_epochs=0, recipe.noise=20, scheme.window_every=8]
    noisy_path_alone: [init=@noisy_every_window, trainer.max_epochs=0, recipe.noise=20, scheme.window_every=0]
    noisy_scnn_m3: [init=@base, trainer.max_steps=150, recipe.noise=20, scnn.m=3]
    noisy_scnn_m1: [init=@base, trainer.max_steps=150, recipe.noise=20, scnn.m=1]
    noisy_mean: [init=@base, trainer.max_steps=150, recipe.noise=20, scheme.average=true]
