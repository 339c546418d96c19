_target_: scnn.network.backbones.ResNet
depths: [3, 4, 6, 3]
channel_factor: ${size.channels}
imagenet: timm/resnet34.a1_in1k
