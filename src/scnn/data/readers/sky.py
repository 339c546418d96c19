"""The visible-light clips of the drone-detection set of Svanström, Alonso-Fernandez and Englund (2021), under CC0.

sky_clips.csv lists those that the authors filmed themselves and that have one box in every frame, with our split.
"""

import csv
import logging
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np

from scnn.data.clip import Entry, Listing
from scnn.data.progress import console, in_parallel
from scnn.data.splits import SPLITS
from scnn.errors import UserError, first_line

REPOSITORY, COMMIT = "DroneDetectionThesis/Drone-detection-dataset", "442d0c6750708cc221636f7a1fd31cbd8cb0aeb8"
ADDRESS = f"https://raw.githubusercontent.com/{REPOSITORY}/{COMMIT}"
FOLDER = "Data/Video_V"
CLIP_LIST = Path(__file__).with_name("sky_clips.csv")
VIDEO_SUFFIX, LABELS_SUFFIX = ".mp4", "_LABELS.mat"


def _listed_clips() -> list[dict[str, str]]:
    with CLIP_LIST.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _missing_files(root: Path) -> dict[str, str]:
    """Return the SHA-256 of each listed file that a copy of the repository lacks, by its path in the repository."""
    checksums = {}
    for clip in _listed_clips():
        checksums[f"{FOLDER}/{clip['clip']}{VIDEO_SUFFIX}"] = clip["video_sha256"]
        checksums[f"{FOLDER}/{clip['clip']}{LABELS_SUFFIX}"] = clip["labels_sha256"]
    return {name: checksum for name, checksum in checksums.items() if not (root / name).is_file()}


def download(root: Path) -> None:
    """Fetch the files that `root` lacks. A file gets its name only once its checksum is right."""
    if not (missing := _missing_files(root)):
        return
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    (root / FOLDER).mkdir(parents=True, exist_ok=True)
    store = pooch.create(root.absolute(), f"{ADDRESS}/", registry=missing, retry_if_failed=1)

    def fetch(name: str, has_failed: Event) -> None:
        if has_failed.is_set():  # without a network, hundreds of files would each wait for their time limit
            return
        try:
            store.fetch(name)
        except (OSError, ValueError) as error:
            has_failed.set()
            raise UserError(f"cannot download {name}: {first_line(error)}") from error

    console.print(f"Downloading {len(missing)} files of {REPOSITORY} (CC0) to {root}")
    if problems := in_parallel(fetch, list(missing), "Downloading")[1]:
        raise UserError(f"{problems[0]}\nThe same command goes on from there, or data.root= can name a copy")


def find(root: Path) -> Listing:
    """List the clips in a copy of the repository."""
    if missing := list(_missing_files(root)):
        raise UserError(f"{root} lacks {len(missing)} files, first {missing[0]}; without data.root they are downloaded")
    entries = []
    for clip in _listed_clips():
        name = clip["clip"]
        labels = root / FOLDER / f"{name}{LABELS_SUFFIX}"
        entry = Entry(
            name,
            source=root / FOLDER / f"{name}{VIDEO_SUFFIX}",
            read_boxes=partial(read_boxes, labels),
            label_files=(str(labels),),
            category=name.split("_")[1].lower(),
            split=SPLITS.index(clip["split"]),
        )
        entries.append(entry)
    return Listing(entries, [], [])


def read_boxes(path: Path) -> np.ndarray:
    """Read the boxes [frames, 4] of a MATLAB groundTruth object, whose table has a column for each class."""
    import matio

    try:
        table = matio.load_from_mat(str(path))["gTruth"].properties["any"]["LabelData"][0, 0].ravel()
    except Exception as error:  # a damaged file fails anywhere in the library
        raise UserError(f"not a MATLAB groundTruth file, or a damaged one ({first_line(error)})") from error
    classes = [name for name in table.dtype.names if name != "Time"]
    boxes = []
    for frame, row in enumerate(table):
        in_frame = [box for name in classes for box in row[name]]
        if len(in_frame) != 1:
            raise UserError(f"frame {frame} has {len(in_frame)} boxes, and the listed clips have one in every frame")
        boxes.append(in_frame[0])
    return np.array(boxes, float) - (1, 1, 0, 0)  # MATLAB counts pixels from 1
