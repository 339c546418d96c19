"""Find the target on some whole frames, link those finds, and zoom in along the path between them."""
