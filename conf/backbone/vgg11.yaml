_target_: scnn.network.backbones.VGG
depths: [1, 1, 2, 2, 2]
width: ${size.channels}
