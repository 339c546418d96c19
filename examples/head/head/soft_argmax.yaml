_target_: soft_argmax.SoftArgmaxHead
stride: 8
