"""The footage under a root, and which label files have claimed it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from unicodedata import normalize

from scnn.data.clip import Entry, Listing, video_of
from scnn.data.footage import IMAGE_SUFFIXES, image_names, natural_key
from scnn.data.formats.files import reading
from scnn.data.formats.predictions import is_detector_output
from scnn.data.formats.walking import TEXT_SUFFIXES, name_within, walk
from scnn.data.labels import Labels, Row, Shape
from scnn.data.video import VIDEO_SUFFIXES, is_video
from scnn.errors import UserError

FRAME_FOLDERS = ("img", "img1", "color", "imgs", "images", "frames")
LABEL_SUFFIXES = (*TEXT_SUFFIXES, ".json", ".xml")
USUAL_FOLDER = re.compile(r"(^|/)(im(g|age)s?|jpegimages|frames|data)(/|$)", re.IGNORECASE)
Reader = Callable[[Shape], Labels]


class Footage(NamedTuple):
    source: Path  # a video, or a folder of `images`
    images: tuple[str, ...] = ()

    @property
    def home(self) -> Path:
        """The path that names it."""
        if not self.images:
            return self.source.with_suffix("")
        return self.source.parent if self.source.name.lower() in FRAME_FOLDERS else self.source


def plain(name: str) -> str:
    """A name as tools and file systems may respell it."""
    return normalize("NFC", name).casefold().replace(" ", "_")


def closest(path: Path, candidates: Sequence[Any], place: Callable[[Any], Path] = Path) -> list[Any]:
    """Those that share the most with the path: first of its start, then of the folder names after that."""

    def kinship(candidate: Any) -> tuple[int, int]:
        other = place(candidate)
        shared = len(Path(os.path.commonpath([path, other])).parts)
        later = {plain(word) for part in path.parts[shared:] for word in (part, *re.split(r"[_.]", part))}
        return shared, len(later & set(map(plain, other.parts[shared:])))

    best = max(map(kinship, candidates), default=None)
    return [candidate for candidate in candidates if kinship(candidate) == best]


class Tree:
    def __init__(self, root: Path) -> None:
        self.root, self.listing = root, Listing([], [], [])
        self.files = dict(walk(root, self.listing.problems))
        self.footage: list[Footage] = []
        labelled = {
            name.rpartition(".")[0]
            for names in self.files.values()
            for name in names
            if name.lower().endswith(LABEL_SUFFIXES)
        }
        for folder, names in self.files.items():
            others = [name for name in names if not name.lower().endswith((*LABEL_SUFFIXES, *IMAGE_SUFFIXES))]
            videos = [name for name in others if name.lower().endswith(VIDEO_SUFFIXES)]
            # Any other file is asked of FFmpeg, if labels have its name and no ordinary video does.
            wanting = labelled.intersection(Path(name).stem for name in others) - {Path(name).stem for name in videos}
            videos += [name for name in others if Path(name).stem in wanting and is_video(folder / name)]
            self.footage += [Footage(folder / name) for name in sorted(videos, key=natural_key)]
            if images := image_names(names):
                self.footage.append(Footage(folder, tuple(images)))
        self.folders = {own.source: own for own in self.footage if own.images}
        self.named: dict[str, list[Footage]] = {}
        self.below: dict[Path, list[Footage]] = {}
        for own in self.footage:
            for folder in (own.source, *own.source.parents):
                self.below.setdefault(folder, []).append(own)
            self.named.setdefault(plain(own.home.name), []).append(own)
        self.used: set[Path] = set()  # label files
        # A detector's output counts as used, so that no reader takes it before `admit_predictions`.
        self.predictions = set(filter(is_detector_output, self.unused(TEXT_SUFFIXES)))
        self.used |= self.predictions
        self.reads_predictions = False
        self.has_labels: set[Path] = set()  # the sources that had labels before predictions were admitted
        self.documented: dict[Path, int] = {}  # the place among the entries of footage that a document labels
        self.claims: dict[Path, str] = {}  # by the footage's source, its first label file

    def admit_predictions(self) -> None:
        """Offer a detector's output to the readers, for the footage that has no labels yet."""
        self.used -= self.predictions
        self.reads_predictions = True
        self.has_labels = set(self.claims)

    def unused(self, suffixes: tuple[str, ...]) -> list[Path]:
        paths = (
            folder / name
            for folder, names in self.files.items()
            for name in sorted(names)
            if name.lower().endswith(suffixes)
        )
        return [path for path in paths if path not in self.used]

    def add(self, footage: Footage, files: Path | Sequence[Path], read: Reader, target: str = "", **entry: Any) -> None:
        """`target` numbers one of several sequences on the same frames."""
        is_document = isinstance(files, Path) and not files.name.lower().endswith(TEXT_SUFFIXES)
        files = [files] if isinstance(files, Path) else files
        self.used.update(files)
        if footage.source in self.has_labels:
            return
        entries, earlier = self.listing.entries, self.claims.get(footage.source)
        if is_document and (place := self.documented.get(footage.source)) is not None:  # as train's and val's files do
            both = partial(_joined, entries[place].read_labels, _Named(read, files[0]), f"{earlier} and {files[0]}")
            entries[place] = replace(
                entries[place], read_labels=both, label_files=(*entries[place].label_files, str(files[0]))
            )
            return
        if earlier and is_document:
            self.listing.notes.append(f"{files[0]}: not read for {footage.source}, which has {earlier}")
            return
        if earlier and not target:
            self.listing.problems.append(f"{footage.source}: both {earlier} and {files[0]} label it; keep one")
            return
        if is_document:
            self.documented[footage.source] = len(entries)
        self.claims[footage.source] = str(files[0])
        home = footage.home if footage.home.is_relative_to(self.root) else self.root
        name = name_within(self.root, home)
        video = name if target else video_of(name)
        usual: dict[str, Any] = {
            "category": (home if home == self.root else home.parent).name,
            "images": footage.images,
        }
        usual |= {"video": video, "start": 0 if target else None, "read_labels": _Named(read, files[0])}
        name += f".{target}" * bool(target)
        self.listing.entries.append(Entry(name, footage.source, label_files=tuple(map(str, files)), **usual | entry))

    def footage_for(self, path: Path, *names: str) -> Footage:
        """The footage that a document names, or that has its stem, or else the only footage beside or below it."""
        stems = [stem for name in names for stem in (PureWindowsPath(name).name, PureWindowsPath(name).stem)]
        found = next((self.named[key] for key in map(plain, (*stems, path.stem)) if key in self.named), [])
        below = self.below.get(path.parent, [])
        named = plain(found[0].home.name) if found else None
        if near := [
            own
            for own in min(below, found, key=len)
            if own.source.is_relative_to(path.parent) and plain(own.home.name) == named
        ]:
            found = closest(path, near, lambda own: own.source)
        elif not below:
            found = closest(path, found, lambda own: own.source)
        elif not any(name.lower().endswith(VIDEO_SUFFIXES) for name in names) or all(own.images for own in below):
            found = below
        found = [own for own in found if not own.images] or found
        wanted = next(filter(None, reversed(names)), path.stem)
        if not found and names and is_video(path.with_name(PureWindowsPath(wanted).name)):
            return Footage(path.with_name(PureWindowsPath(wanted).name))
        if len(found) != 1:
            raise UserError(f"{'more than one' if found else 'no'} video or folder of frames is named {wanted}")
        return found[0]

    @cached_property
    def places(self) -> dict[Footage, dict[str, int]]:
        """Each folder's frames by name, with and without the suffix."""
        return {
            own: {plain(key): frame for frame, name in enumerate(own.images) for key in (name.rpartition(".")[0], name)}
            for own in self.folders.values()
        }

    def images_named(self, path: Path, names: Sequence[str]) -> dict[Footage, list[tuple[int, int]]]:
        """For each folder that a document's images are in: their places in the list and in the folder."""
        by_folder: dict[tuple[str, ...], list[tuple[int, str]]] = {}
        for at, name in enumerate(map(PureWindowsPath, names)):
            by_folder.setdefault(name.parent.parts, []).append((at, plain(name.name)))
        places = self.places if names else {}
        found: dict[Footage, list[tuple[int, int]]] = {}
        missing = []
        for parts, wanted in by_folder.items():
            holding = [own for own in places if wanted[0][1] in places[own]]
            holding = [own for own in holding if parts and own.source.parts[-len(parts) :] == parts] or holding
            holding = closest(path.parent.joinpath(path.name, *parts[-2:]), holding, lambda own: own.source)
            if len(holding) > 1:
                raise UserError(f"both {holding[0].source} and {holding[1].source} hold {names[wanted[0][0]]}")
            for at, key in wanted:
                if holding and key in places[holding[0]]:
                    found.setdefault(holding[0], []).append((at, places[holding[0]][key]))
                else:
                    missing.append(names[at])
        if found and missing:
            raise UserError(f"{len(missing)} of its images are missing, such as {missing[0]}")
        return found

    def files_for_each_image(self, suffix: str) -> Iterator[tuple[Footage, list[tuple[int, Path]]]]:
        """Folders of frames with a file for each, beside them or in a twin folder such as labels/ for images/."""
        stems = {
            folder: {name[: -len(suffix)]: name for name in names if name.lower().endswith(suffix)}
            for folder, names in self.files.items()
        }
        twins: dict[tuple[str, ...], list[Path]] = {}  # by their path with one name left open
        for folder in filter(stems.get, stems):
            for at in range(len(self.root.parts), len(folder.parts)):
                if re.search("label|anno", folder.parts[at], re.IGNORECASE):
                    twins.setdefault((*folder.parts[:at], "", *folder.parts[at + 1 :]), []).append(folder)
        # Of depth/ and images/ with the same names in them, the usual one comes first and takes the labels.
        for source, footage in sorted(
            self.folders.items(), key=lambda item: not USUAL_FOLDER.search(str(item[0].relative_to(self.root)))
        ):
            keys = ((*source.parts[:at], "", *source.parts[at + 1 :]) for at in range(len(source.parts)))
            for folder in (source, *(twin for key in keys for twin in twins.get(key, []))):
                named = (stems[folder].get(name.rpartition(".")[0]) for name in footage.images)
                files = [(frame, folder / name) for frame, name in enumerate(named) if name]
                if files and source not in self.claims and self.used.isdisjoint(path for _, path in files):
                    yield footage, files

    def nearest_above(self, folder: Path, names: Sequence[str]) -> Path | None:
        places = (own / name for own in (folder, *folder.parents) for name in names if name in self.files.get(own, ()))
        return next(places, None)


def _joined(first: Any, second: "_Named", names: str, shape: Shape) -> Labels:
    tables = first(shape), second(shape)
    if (twice := tables[0].labelled & tables[1].labelled).any():
        raise UserError(f"{names} both label frame {twice.argmax()}; keep one")
    rows = (Row(*row) for own in tables for row in zip(own.frame, own.box, own.id, own.label, own.ignored, strict=True))
    return Labels.of(rows, shape.frames, (tables[0].labelled | tables[1].labelled).nonzero()[0])


class _Named(NamedTuple):
    """A reader whose errors name its file."""

    read: Reader
    path: Path

    def __call__(self, shape: Shape) -> Labels:
        with reading(self.path, "labels"):
            return self.read(shape)
