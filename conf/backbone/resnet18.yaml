_target_: scnn.network.backbones.ResNet
depths: [2, 2, 2, 2]
width: ${size.channels}
