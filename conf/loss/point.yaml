coord: 1.0
conf: 1.0
