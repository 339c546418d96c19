_target_: scnn.tasks.box.GridHead
stride: ${size.stride}
