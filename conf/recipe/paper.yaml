# The optimiser, rate, momentum and decay are the paper's. It gives no batch size or schedule.
optimiser: sgd
lr: 0.001
tuning_lr: 0.001
momentum: 0.9
weight_decay: 0.0005
schedule: constant
warmup: 0.0
epochs: 30
tuning_epochs: 6
batch_frames: 64
batch_snippets: 4
per_frame_share: 0.0
