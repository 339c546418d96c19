"""How far two runs on the same frames give the same answers. It needs no labels, and is not accuracy.

Each kind of answer is a file behind the interface in `base`. `outputs` reads a user's model's outputs as one of them.
"""
