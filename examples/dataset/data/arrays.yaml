_target_: arrays.ArrayClips
root: arrays
frame_rate: 30
split: video
