_target_: scnn.network.backbones.ResNet
depths: [3, 4, 6, 3]
bottleneck: true
channel_factor: ${size.channels}
imagenet: timm/resnet50.a1_in1k
