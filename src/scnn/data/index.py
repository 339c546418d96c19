"""From a dataset's folder to its clips. What was read is remembered until a file changes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from threading import Event
from zipfile import BadZipFile

import numpy as np

from scnn.data.clip import Clip, Entry, Listing, Problems, problems_of
from scnn.data.footage import read_image
from scnn.data.layouts.tree import CACHE_TAG, TEXT_SUFFIXES
from scnn.data.progress import in_parallel, stop_if
from scnn.errors import UserError
from scnn.files import atomic, content_digest, digest, fingerprint, write_text

LABEL_BYTES = 32 * 2**10  # for each frame, in a text file
READER_VERSION = 2  # raise it when the same files would be read differently


@dataclass(frozen=True)
class Index:
    clips: list[Clip]
    problems: list[str]
    notes: list[str]
    unread: list[Entry]

    @property
    def fingerprint(self) -> str:
        return digest([(clip.entry.name, clip.entry.category, clip.start, clip.fingerprint) for clip in self.clips])


def read_index(listing: Listing, cache: Path, reader: str = "") -> Index:
    """Faults do not raise, so that one pass finds them all. `reader` changes when a user's own reader does."""
    entries, problems, notes = listing
    names = Counter(entry.name for entry in entries)
    problems += [f"{count} sequences are named {name}; keep one" for name, count in names.items() if count > 1]
    if not (cache / CACHE_TAG).exists():  # tells backup tools, and our own walk, to pass it by
        write_text(cache / CACHE_TAG, "Signature: 8a477f597d28d172789f06886806bc55\n")
    clips, faults = in_parallel(partial(_clip, cache / "index", reader), entries, "Reading labels")
    ends: Counter[str] = Counter()
    for place, clip in enumerate(clips):
        start = ends[clip.entry.video] if clip.entry.start is None else clip.entry.start
        ends[clip.entry.video] = start + len(clip)
        outside = _outside(clip.boxes, clip.size)
        if outside.any():
            notes.append(
                f"{clip.entry.name}: {outside.sum()} boxes lie wholly outside the frame (first at frame "
                f"{outside.argmax()}), so their target counts as hidden"
            )
        clips[place] = replace(clip, start=start, boxes=np.where(outside[:, None], np.nan, clip.boxes))
    read = {clip.entry.name for clip in clips}
    return Index(clips, problems + faults, notes, [entry for entry in entries if entry.name not in read])


def _outside(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return ((boxes[:, :2] >= size) | (boxes[:, :2] + boxes[:, 2:] <= 0)).any(1)


def _clip(memory: Path, reader: str, entry: Entry, cancelled: Event) -> Clip:
    try:
        footage = digest([fingerprint(entry.files), READER_VERSION, entry.read_frames and (reader, entry.name)])
        whole = digest([footage, fingerprint(entry.label_files), entry.frame_rate, reader, entry.name])
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from error
    remembered = memory / f"{digest([str(entry.source), whole])}.npz"
    try:
        with remembered.open("rb") as file:
            stored = dict(np.load(file))
        boxes, times, (width, height), content = (stored[key] for key in ("boxes", "times", "size", "content"))
    except (OSError, ValueError, EOFError, KeyError, BadZipFile):  # not read yet, or cut off
        (boxes, times, (width, height)), content = _read(entry, cancelled), _content(entry)
        with atomic(remembered) as scratch, scratch.open("wb") as file:
            np.savez(file, boxes=boxes, times=times, size=(width, height), content=content)
    # A video counts by what it holds. For images that would mean reading them all.
    frames = footage if entry.images else [str(content), READER_VERSION, entry.read_frames and reader]
    identity = digest([frames, sha256(boxes.tobytes() + times.tobytes()).hexdigest()])
    return Clip(entry, boxes, times, (int(width), int(height)), 0, identity, footage, str(content))


def _content(entry: Entry) -> str:
    files = entry.files
    samples = [
        content_digest(Path(file))
        for file in dict.fromkeys((files[0], files[len(files) // 2], files[-1]))
        if Path(file).is_file()
    ]
    return digest([samples, len(files), entry.read_frames and entry.name])


def _read(entry: Entry, cancelled: Event) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    problems, times = [], None
    try:
        times, size = _times_and_size(entry, cancelled)
    except UserError as error:
        problems += problems_of(error)
    for file in map(Path, entry.label_files[:4]):
        if (
            times is not None
            and file.suffix.lower() in TEXT_SUFFIXES
            and file.stat().st_size > LABEL_BYTES * (len(times) + 4)
        ):
            raise UserError(f"{file}: too large for {len(times)} frames; the limit is {LABEL_BYTES >> 10} KiB a frame")
    try:
        boxes = np.asarray(entry.read_boxes(), dtype=float)
    except UserError as error:
        problems += problems_of(error)
    if problems or times is None:
        raise Problems(problems)
    path = (*entry.label_files, entry.name)[0]
    if boxes.shape[1:] != (4,):
        raise UserError(f"{path}: its boxes are {list(boxes.shape)}, not [frames, 4]")
    if len(boxes) != len(times):
        raise UserError(f"{path}: {len(boxes)} labels for the {len(times)} frames of {entry.source}")
    shown = boxes[~np.isnan(boxes[:, 0])]
    if len(shown) and (shown[:, 2:].max() <= 1 and shown[:, :2].max() <= 1):
        raise UserError(f"{path}: the boxes look like fractions of the frame; they must be in pixels")
    if _outside(shown, size).sum() > len(shown) / 2:
        raise UserError(f"{path}: most boxes lie outside the {size[0]}x{size[1]} frame; are they for another size?")
    return boxes, times, size


def _times_and_size(entry: Entry, cancelled: Event) -> tuple[np.ndarray, tuple[int, int]]:
    if entry.images:
        height, width = read_image(entry.source / entry.images[0]).shape[:2]
        numbers = np.array(entry.numbers or range(len(entry.images)), dtype=float)
        return (numbers - numbers[0]) / entry.frame_rate, (width, height)
    # Only decoding gives a video's true count: headers and packets both miscount edited files.
    times: list[float] = []
    shapes = set()
    for frame in entry.frames():
        stop_if(cancelled)
        shapes.add(frame.pixels.shape[:2])
        if len(shapes) > 1:
            raise UserError(f"{entry.source}: the frame size changes at frame {len(times)}")
        times.append(frame.time)
    height, width = shapes.pop()
    return np.array(times), (width, height)


def checked_pixels(entry: Entry, cancelled: Event) -> Iterator[np.ndarray]:
    """The sequence's frames. Bad images are raised together at the end."""
    if not entry.images:
        for frame in entry.frames():
            stop_if(cancelled)
            yield frame.pixels
    problems, shape = [], None
    for name in entry.images:
        stop_if(cancelled)
        try:
            pixels = read_image(entry.source / name)
        except UserError as error:
            problems.append(str(error))
            continue
        shape = shape or pixels.shape
        if pixels.shape == shape:
            yield pixels
        else:
            sizes = f"{pixels.shape[1]}x{pixels.shape[0]} pixels in a sequence of {shape[1]}x{shape[0]}"
            problems.append(f"{entry.source / name}: {sizes}")
    if problems:
        raise Problems(problems)


def check_images(index: Index, cache: Path) -> list[str]:
    """Decode each image that has not yet been found sound. Videos were decoded when they were indexed."""

    def mark(clip: Clip) -> Path:
        return cache / "index" / f"{digest([str(clip.entry.source), clip.footage_fingerprint])}.sound"

    def check(item: tuple[Entry, Path | None], cancelled: Event) -> None:
        for _ in checked_pixels(item[0], cancelled):
            pass
        if item[1] is not None:
            item[1].touch()

    items: list[tuple[Entry, Path | None]] = [(entry, None) for entry in index.unread]
    items += [(clip.entry, mark(clip)) for clip in index.clips if not mark(clip).exists()]
    return in_parallel(check, [item for item in items if item[0].images], "Checking images")[1]
