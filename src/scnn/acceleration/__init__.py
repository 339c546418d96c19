"""Sharing work between frames in a model that scnn has not trained.

`parts` finds the module that the frames enter, and `splitting` takes the convolutional `layers` out of its graph.
A `sharing`, which is `sparse` or `snippet`, runs those on adjacent frames. `accelerated` puts the model together.
"""
