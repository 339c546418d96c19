_target_: scnn.data.augmentation.Augmentation
flip: true
shift: 0.15
scale: 0.25
colour: 0.2
