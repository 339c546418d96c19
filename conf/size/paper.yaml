height: 224
width: 224
channels: 1.0
hidden: 256
