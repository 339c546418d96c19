height: 224
width: 224
channels: 0.25
hidden: 64
stride: 8
