# One SLURM job for each run: python train.py experiment=table1 hydra/launcher=slurm hydra.launcher.partition=NAME
defaults:
  - submitit_slurm

_target_: hydra_plugins.scnn_sweeps.SlurmArrayLauncher
name: scnn
timeout_min: 1440
nodes: ${trainer.num_nodes}
tasks_per_node: ${trainer.devices}
gpus_per_node: ${trainer.devices}
cpus_per_task: 8
mem_gb: 32
array_parallelism: 32
# A job that is pre-empted or runs out of time is queued again, and resumes from its last checkpoint.
max_num_timeout: 20
