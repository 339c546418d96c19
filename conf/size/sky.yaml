# Half the footage's sides. A GPU gets the paper's full width.
height: 256
width: 320
channels: ${by_device:0.25,1.0}
hidden: ${by_device:64,128}
