name: demo
height: 64
width: 64
channels: 0.25
hidden: 64
