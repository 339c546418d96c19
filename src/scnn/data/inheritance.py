"""The lineage of a stored checkpoint. Format 1 has none, so it is worked out from the data that it names."""

from pathlib import Path
from typing import Any

from scnn.data.dataset import Dataset
from scnn.data.lineage import Lineage
from scnn.errors import UserError
from scnn.files import digest, fingerprint


def frames_seen_by(run: dict[str, Any], now: dict[str, Any], cache: Path) -> Lineage:
    """Return the lineage in a checkpoint's record `run`. `now` describes the data that it is about to see."""
    if "lineage" in run:
        return run["lineage"]
    before = run["data"]
    if before["root"] is None:  # release 0.1.0's synthetic clips, which today's demo does not repeat
        return []
    if Path(before["root"]).is_dir():
        dataset = Dataset(before, cache)
    elif now.get("root") is None:
        return []
    else:  # these files are its own, moved, if they give the count of validation frames that it stored
        try:
            dataset = Dataset(now | {"split": before["split"]}, cache)
        except UserError:
            return []
        if len(dataset.boxes("val")) != run["validation"]["frames"]:
            return []
    if before["split"] == "video" and _fingerprint_in_format_1(dataset) != run["data_fingerprint"]:
        # Its videos cannot be assigned again as they were, so any of them may have trained it.
        return [record | {"dealt": False, "ranges": [[0, 0, 2**31]]} for record in dataset.lineage]
    return dataset.lineage


def _fingerprint_in_format_1(dataset: Dataset) -> str:
    def stamp(clip: Any) -> str:
        footage = digest([fingerprint(clip.entry.files), 1])
        return digest([footage, fingerprint(clip.entry.label_files), clip.entry.frame_rate])

    clips = [(clip.entry.name, clip.entry.category, clip.start, stamp(clip)) for clip in dataset.clips]
    return digest([digest(clips), dataset.split])
