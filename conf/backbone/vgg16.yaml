_target_: scnn.network.backbones.VGG
depths: [2, 2, 3, 3, 3]
channel_factor: ${size.channels}
imagenet: timm/vgg16_bn.tv_in1k
