_target_: hydra_plugins.scnn_sweeps.GridSweeper
params: null
