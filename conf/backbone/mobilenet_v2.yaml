# ReLU6 has no moments formula, so this one needs scnn.rule=projection.
_target_: scnn.network.backbones.MobileNetV2
channel_factor: ${size.channels}
