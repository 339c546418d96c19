_target_: scnn.tasks.box.SingleCellHead
anchors: 5
softplus_beta: 1.0
