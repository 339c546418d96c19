# With pretrained weights: backbone=resnet50 backbone.weights=timm/resnet50.a1_in1k size=paper
_target_: scnn.network.backbones.ResNet
depths: [3, 4, 6, 3]
bottleneck: true
channel_factor: ${size.channels}
