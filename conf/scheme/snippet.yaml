# Its arguments are the scnn.* keys.
_target_: scnn.schemes.Snippet
