"""What is asked of a frame. Each task is a folder behind the interfaces that are gathered here."""

from scnn.tasks.base import Criterion, Decoder, Evaluator, Head, Outputs, Presenter, Task, Term, Tracker
from scnn.tasks.detections import Detections
from scnn.tasks.labels import Annotations, ClipLabels
from scnn.tasks.scores import Metric, Prediction, Scores, share_of_hits

__all__ = [
    "Annotations", "ClipLabels", "Criterion", "Decoder", "Detections", "Evaluator", "Head", "Metric", "Outputs",
    "Prediction", "Presenter", "Scores", "Task", "Term", "Tracker", "share_of_hits",
]  # fmt: skip
