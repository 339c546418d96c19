_target_: scnn.network.backbones.ResNet
depths: [2, 2, 2, 2]
channel_factor: ${size.channels}
imagenet: timm/resnet18.a1_in1k
