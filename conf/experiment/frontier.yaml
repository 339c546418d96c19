# @package _global_
# The schemes that suit the footage, each with its defaults. The report ends with the checkpoint to use.
hydra:
  mode: MULTIRUN

scoring:
  every: [1]

sweep:
  variants:
    per_frame: [scnn.m=null, "scoring.every=[1,2,3,4,6,8]"]
    sparse: [scheme=sparse, init=@per_frame, trainer.max_epochs=0, "scoring.every=[1,2,3,4]"]
    scnn_m7: [scnn.m=7]
    scnn_m3: [scnn.m=3]
    stack: [scheme=stack, input=change]
    follow: [scheme=follow, input=rgb, scnn.m=null]
  only_for:
    sparse: [sparse_precision]
    stack: [fixed]
    follow: [moving, box]
