_target_: hydra_plugins.scnn_sweeps.SlotLauncher
devices: ${sweep.devices}
jobs_per_device: ${sweep.jobs_per_device}
accelerator: ${trainer.accelerator}
locks: ${outputs}/cache/locks
