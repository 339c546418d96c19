"""Sharing work between frames in a model that scnn has not trained.

`parts` finds the module that the frames enter, and `splitting` takes the convolutional `layers` out of its graph.
A `sharing`, which is `sparse` or `snippet`, runs those on adjacent frames. `shared_part` stands in for the
module, `checking` compares it with the original, and `accelerated` puts the model together.
"""
