"""From a dataset's folder to its clips. What was read is remembered until a file changes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from threading import Event
from typing import Any
from zipfile import BadZipFile

import numpy as np

from scnn.data import thumbnails
from scnn.data.clip import Clip, Entry, Listing, Problems
from scnn.data.copies import with_copies_joined
from scnn.data.labels import Labels, Shape, list_objects
from scnn.data.progress import in_parallel, stop_if
from scnn.data.readers.files import reading
from scnn.data.readers.walking import CACHE_TAG
from scnn.data.splits import LONGEST_STEP
from scnn.errors import UserError
from scnn.files import atomic, content_digest, digest, fingerprint, write_text
from scnn.provenance import PARSING, package_code
from scnn.video.frames import Frame, grey_range, image_size, read_image

READER_VERSION = 3  # raise it when the same files would be read differently
READING_CODE = (
    "data/readers/*.py",
    "data/labels.py",
    "data/index.py",
    "data/thumbnails.py",
    "video/frames.py",
    "video/decoding.py",
)


@dataclass(frozen=True)
class Index:
    """A dataset's clips, with the faults that stop a run, the notes that do not, and the sequences that failed."""

    clips: list[Clip]
    problems: list[str]
    notes: list[str]
    unread: list[Entry]

    @property
    def kind(self) -> str:
        """The kind of its labels: `class`, `objects` if a frame has several, or else `point` or `box`."""
        if any(clip.labels.has_classes for clip in self.clips):
            return "class"
        if any(clip.labels.has_several for clip in self.clips):
            return "objects"
        return "point" if any(clip.labels.has_points for clip in self.clips) else "box"

    def obstacles(self, kinds: Sequence[str]) -> list[str]:
        """Say what keeps these labels from a task that learns from those kinds."""
        obstacles = []
        if "class" not in kinds and (classed := [clip for clip in self.clips if clip.labels.has_classes]):
            return [
                f"{classed[0].entry.name} has labels without boxes. Add the columns x, y, w, h, "
                "or choose a task that learns from classes, as the one in examples/task does"
            ]
        if "objects" not in kinds and (crowded := [clip for clip in self.clips if clip.labels.has_several]):
            choices = list_objects(clip.labels for clip in crowded)
            obstacles.append(f"{crowded[0].entry.name} has several objects in a frame; pick the target with {choices}")
        if "point" not in kinds and (points := [clip for clip in self.clips if clip.labels.has_points]):
            name = points[0].entry.name
            obstacles.append(f"{name} is labelled with points, and this task needs boxes; use task=point")
        return obstacles

    @property
    def fingerprint(self) -> str:
        """A digest of what the clips hold. Names count only by how they group them, since a copy may have others."""
        categories = list(dict.fromkeys(clip.entry.category for clip in self.clips))
        return digest([(categories.index(clip.entry.category), clip.start, clip.fingerprint) for clip in self.clips])


@dataclass(frozen=True)
class LabelOptions:
    """The user's say in how labels are read."""

    label: str | None = None
    id: str | None = None
    first_frame: int | None = None
    format: str | None = None
    label_every: float | None = None
    check_order: bool = True
    reader: str = ""  # changes when a user's own reader does


def read_index(listing: Listing, cache: Path, options: LabelOptions) -> Index:
    """Read each sequence's labels and times. Faults do not raise, so that one pass finds them all."""
    entries, problems, notes = listing
    names = Counter(entry.name for entry in entries)
    problems += [f"{count} sequences are named {name}; keep one" for name, count in names.items() if count > 1]
    if not (cache / CACHE_TAG).exists():  # tells backup tools, and our own walk, to pass it by
        write_text(cache / CACHE_TAG, "Signature: 8a477f597d28d172789f06886806bc55\n")
    clips, faults = in_parallel(partial(_clip, cache / "index", options), entries, "Reading labels")
    clips, copy_notes = with_copies_joined(_on_their_timelines(clips), cache / "index")
    notes += copy_notes
    chosen = []
    for clip in clips:
        labels, outside = clip.labels, _outside(clip)
        if outside.any():
            notes.append(
                f"{clip.entry.name}: {outside.sum()} boxes lie wholly outside the frame (first at frame "
                f"{labels.frame[outside][0]}), so their target counts as hidden"
            )
        picked = _is(labels.label, options.label) & _is(labels.id, options.id)
        if options.id is not None and not picked.any():
            notes.append(f"{clip.entry.name}: left out, it has no such object as data.id={options.id}")
            continue
        labels = labels.where(picked & ~outside)
        arrays = (*vars(labels).values(), clip.times)
        labels_digest = sha256(b"".join(map(np.ndarray.tobytes, arrays))).hexdigest()
        chosen.append(replace(clip, labels=labels, fingerprint=digest([clip.fingerprint, labels_digest])))
    if (options.label, options.id) != (None, None) and clips and not any(len(clip.labels.frame) for clip in chosen):
        faults.append(f"no object has that label and id; choose {list_objects(clip.labels for clip in clips)}")
    read = {clip.entry.name for clip in clips}
    return Index(chosen, problems + faults, notes, [entry for entry in entries if entry.name not in read])


def _on_their_timelines(clips: Sequence[Clip]) -> list[Clip]:
    """Start each clip where its dataset says, or else after the part of its video that comes before it."""
    ends, placed = Counter[str](), []
    for clip in clips:
        start = ends[clip.entry.video] if clip.entry.start is None else clip.entry.start
        ends[clip.entry.video] = start + len(clip)
        placed.append(replace(clip, start=start))
    return placed


def _is(column: np.ndarray, wanted: str | None) -> np.ndarray:
    return np.ones(len(column), bool) if wanted is None else column == wanted


def _outside(clip: Clip) -> np.ndarray:
    """Tell for each row whether it lies wholly outside the frame. A point may lie on its edge, and a box may not."""
    size = clip.size if clip.sizes is None else clip.sizes[clip.labels.frame]
    corner, extent = clip.labels.box[:, :2], clip.labels.box[:, 2:]
    beyond = (corner > size) | (corner + extent < 0)
    touches = (corner == size) | (corner + extent == 0)
    return (beyond | (touches & (extent > 0))).any(1)


def _clip(memory: Path, options: LabelOptions, entry: Entry, cancelled: Event) -> Clip:
    try:
        footage = digest([fingerprint(entry.files), READER_VERSION, entry.read_frames and (options.reader, entry.name)])
        label_files = fingerprint(entry.label_files)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from error
    settings = [entry.frame_rate, entry.name, options.reader, package_code(*READING_CODE)]
    settings += [options.first_frame, options.format, options.label_every]
    remembered = memory / f"{digest([str(entry.source), footage, label_files, settings])}.npz"
    try:
        with PARSING, remembered.open("rb") as archive, np.load(archive) as arrays:  # an array's header is Python
            stored = {key: arrays[key] for key in arrays if key != "thumbnails"}
    except (OSError, ValueError, EOFError, BadZipFile):  # not read yet, or cut off
        stored = _read(entry, options, cancelled) | _digests(entry, cancelled)
        with atomic(remembered) as scratch, scratch.open("wb") as file:
            np.savez(file, **stored)
        del stored["thumbnails"]
    if stored.pop("unordered") and options.check_order:
        raise UserError(
            f"{entry.source}: its neighbouring frames are no more alike than any two, so it is no video, or their "
            "names are not in order. If they do follow each other, pass data.check_order=false"
        )
    times, sizes, content, checksum = (stored.pop(key) for key in ("times", "sizes", "content", "checksum"))
    width, height = sizes[0].tolist()
    clip = Clip(
        entry,
        Labels(**stored),
        times,
        (width, height),
        start=0,
        fingerprint=digest([str(checksum), READER_VERSION, entry.read_frames and options.reader]),
        footage_fingerprint=footage,
        content=str(content),
        sizes=sizes if len(sizes) > 1 else None,
        read_thumbnails=partial(_stored_thumbnails, remembered),
    )
    if _outside(clip).sum() > len(clip.labels.frame) / 2:
        path = (*entry.label_files, entry.name)[0]
        raise UserError(f"{path}: most boxes lie outside the {width}x{height} frame; are they for another size?")
    return clip


def _stored_thumbnails(path: Path) -> np.ndarray:
    with PARSING, np.load(path) as arrays:
        return arrays["thumbnails"]


def _digests(entry: Entry, cancelled: Event) -> dict[str, str]:
    """Digest all of the footage for a run's identity, and three samples of it, by which checkpoints know it."""
    files, digests = entry.files, {}
    for file in filter(lambda file: Path(file).is_file(), files):
        stop_if(cancelled)
        digests[file] = content_digest(Path(file))
    samples = [
        digests[file] for file in dict.fromkeys((files[0], files[len(files) // 2], files[-1])) if file in digests
    ]
    name = entry.read_frames and entry.name
    return {"content": digest([samples, len(files), name]), "checksum": digest([list(digests.values()), name])}


def _read(entry: Entry, options: LabelOptions, cancelled: Event) -> dict[str, Any]:
    times, size, pictures = _look_through(entry, cancelled)
    sizes = [image_size(entry.source / name) for name in entry.images] if entry.sizes_vary and entry.images else [size]
    rate = None if entry.images or len(times) < 2 else (len(times) - 1) / times[-1]
    with reading(Path(entry.label_files[0] if entry.label_files else entry.source), "labels"):
        if entry.read_labels is not None:
            shape = Shape(len(times), *size, entry.images, rate, tuple(times.tolist()), options.first_frame)
            labels = entry.read_labels(shape._replace(format=options.format, label_every=options.label_every))
        else:
            assert entry.read_boxes is not None, f"{entry.name} needs read_boxes or read_labels"
            labels = Labels.of_boxes(np.asarray(entry.read_boxes(), dtype=float))
        if len(labels.labelled) != len(times):
            raise UserError(f"{len(labels.labelled)} labels for the {len(times)} frames of {entry.source}")
    has_cuts = (np.diff(entry.numbers) > LONGEST_STEP).mean() > 0.5 if entry.numbers[1:] else False
    return vars(labels) | {
        "times": times,
        "sizes": np.array(sizes if len(set(sizes)) > 1 else [size]),
        "thumbnails": pictures,
        "unordered": bool(entry.images) and not has_cuts and thumbnails.are_unordered(pictures, labels),
    }


def _look_through(entry: Entry, cancelled: Event) -> tuple[np.ndarray, tuple[int, int], np.ndarray]:
    """Return the frames' times, their size, and their thumbnails."""
    if entry.images:
        height, width = read_image(entry.source / entry.images[0]).shape[:2]
        numbers = np.array(entry.numbers or range(len(entry.images)), dtype=float)
        pictures = thumbnails.of_images([entry.source / name for name in entry.images])
        return (numbers - numbers[0]) / entry.frame_rate, (width, height), pictures
    # Only decoding gives a video's true count: headers and packets both miscount edited files.
    times: list[float] = []
    shapes, of_frames = set(), []
    for frame in entry.frames():
        stop_if(cancelled)
        shapes.add(frame.size)
        if len(shapes) > 1:
            raise UserError(f"{entry.source}: the frame size changes at frame {len(times)}")
        times.append(frame.time)
        of_frames.append(thumbnails.of_frame(frame))
    return np.array(times), shapes.pop(), np.array(of_frames)


def checked_frames(entry: Entry, cancelled: Event) -> Iterator[Frame]:
    """Yield a sequence's frames. Bad images are raised together at the end."""
    if not entry.images:
        for frame in entry.frames():
            stop_if(cancelled)
            yield frame
    problems, shape, limits = [], None, grey_range([entry.source / name for name in entry.images])
    for index, name in enumerate(entry.images):
        stop_if(cancelled)
        try:
            pixels = read_image(entry.source / name, limits)
        except UserError as error:
            problems.append(str(error))
            continue
        shape = shape or pixels.shape
        if pixels.shape == shape or entry.sizes_vary:
            yield Frame(index / entry.frame_rate, pixels)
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
        for _ in checked_frames(item[0], cancelled):
            pass
        if item[1] is not None:
            item[1].touch()

    items: list[tuple[Entry, Path | None]] = [(entry, None) for entry in index.unread]
    items += [(clip.entry, mark(clip)) for clip in index.clips if not mark(clip).exists()]
    return in_parallel(check, [item for item in items if item[0].images], "Checking images")[1]
