"""The columns of a frame's rows, after the box's four. A row of NaN, or of confidence 0, is no object."""

CLASS = 4  # of a target, -1 is a class that the detector does not know
IGNORED = 5  # of a target

CONFIDENCE = 5  # of a detection
TRACK = 6  # the same from frame to frame, however faint the object
ID = 7  # from 1, given once its track has been visible, and 0 before

FAINTEST = 0.01  # the least confidence that is kept
