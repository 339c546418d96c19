"""Decoding, scaling and encoding video, from files and from live sources. It knows no labels."""
