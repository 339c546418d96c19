name: grid
stride: null
