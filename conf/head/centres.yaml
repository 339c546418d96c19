_target_: scnn.tasks.objects.CentreHead
stride: ${size.stride}
