coord: 1.0
fit: 0.0
conf: 1.0
iou: 1.0
alpha: 5.0
degree: 2
