_target_: scnn.network.backbones.VGG
depths: [1, 1, 2, 2, 2]
channel_factor: ${size.channels}
imagenet: timm/vgg11_bn.tv_in1k
