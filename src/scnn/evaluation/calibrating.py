"""Finding the ranges that int8 needs, on a dataset's training clips."""

from pathlib import Path
from typing import Any

from scnn.data.clip import evenly_spaced
from scnn.data.dataset import Dataset
from scnn.data.progress import console
from scnn.data.replay import replay
from scnn.engine.calibration import ADJACENT_FRAMES, calibrate
from scnn.errors import UserError, first_line
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector

CALIBRATION_CLIPS = 12


def calibrate_on(dataset: Dataset, detector: Detector) -> dict[str, Any]:
    """Run the detector on the middle of some training clips, and return what `Detector.calibrated` takes."""
    cache, context, clips = dataset.frames(detector.spec.height, detector.spec.width), detector.scheme.context, []
    for segment in evenly_spaced(dataset.split["train"], CALIBRATION_CLIPS):
        start = max(segment.start, (segment.start + segment.stop - context) // 2)
        stop = min(segment.stop, start + max(ADJACENT_FRAMES, context))
        clips.append(replay(dataset, cache, segment._replace(start=start, stop=stop), context=1, every=1))
    return calibrate(detector, clips)


def calibrate_checkpoint(stored: Checkpoint, cache: Path) -> dict[str, Any]:
    """Do so for a checkpoint that was stored without ranges, on the data that trained it."""
    try:
        dataset = Dataset(stored.run["data"], cache)
    except UserError as error:
        raise UserError(
            f"this checkpoint has no calibration for int8, and its training data is not at hand ({first_line(error)}). "
            "A training command with init=CHECKPOINT trainer.max_epochs=0 writes a copy that has one"
        ) from error
    console.print("Note: this checkpoint has no calibration for int8, so one is made on its training data")
    return calibrate_on(dataset, stored.detector())
