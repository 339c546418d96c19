# Whole frames, since objects fill them, and so few at a time.
defaults:
  - crops
  - _self_

crop: null
batch_frames: 8
steps: 800
per_frame_share: 0.85
