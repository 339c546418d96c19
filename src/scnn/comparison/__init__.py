"""Agreement against speed for each way to share work between frames, on a video without labels.

A `subject` is a `checkpoint` or a user's `model`, and lists its methods. `measuring` runs them on `samples` of a video.
"""
