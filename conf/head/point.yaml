_target_: scnn.tasks.point.PointHead
stride: ${size.stride}
