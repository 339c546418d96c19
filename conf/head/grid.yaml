_target_: scnn.tasks.box.GridHead
