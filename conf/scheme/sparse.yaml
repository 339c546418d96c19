# Validation chooses the threshold and the margin, unless they are given.
_target_: scnn.schemes.Sparse
threshold: null
margin: null
tolerance: 0.5  # the points that this choice may lose
