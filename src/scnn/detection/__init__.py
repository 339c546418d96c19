"""Boxes, heads, the loss, the metrics and the detector."""
