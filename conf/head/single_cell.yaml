name: single_cell
anchors: 5
softplus_beta: 1.0
stride: null
