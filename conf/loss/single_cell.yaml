coord: 30.0
fit: 3.0
conf: 0.5
iou: 1.0
alpha: 5.0
degree: 2
