"""The colours in which tasks draw."""

DETECTION_COLOUR = (255, 60, 40)
TARGET_COLOUR = (60, 255, 90)
