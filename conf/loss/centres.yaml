centre: 1.0
box: 2.0
