height: 96
width: 96
channels: 0.5
hidden: 32
stride: 8
