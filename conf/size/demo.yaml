height: 64
width: 64
channels: 0.125
hidden: 64
