"""Statistical layers, and the conversion of an ordinary CNN into a network of them."""
