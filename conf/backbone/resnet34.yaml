_target_: scnn.network.backbones.ResNet
depths: [3, 4, 6, 3]
width: ${size.channels}
