defaults:
  - tuned
  - _self_

lr: 0.004
batch_frames: 32
batch_snippets: 2
