"""What is asked of a frame. Each task is a folder behind the interface in `base`."""
