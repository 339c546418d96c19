# Many pixels and a narrow network: a target of three pixels has little shape to learn.
height: null
width: null
pixels: 230400  # 640x360
channels: 0.5
hidden: 32
stride: 8
