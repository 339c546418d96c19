# About 384x216 pixels, in the footage's own shape.
height: null
width: null
channels: 1.0
hidden: 128
