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
from scnn.data.labels import Labels, Shape
from scnn.data.readers.files import reading
from scnn.data.readers.predictions import is_detector_output
from scnn.data.readers.walking import TEXT_SUFFIXES, name_within, walk
from scnn.errors import UserError
from scnn.video.decoding import VIDEO_SUFFIXES, is_video
from scnn.video.frames import IMAGE_SUFFIXES, image_names, natural_key

FRAME_FOLDERS = ("img", "img1", "color", "imgs", "images", "frames")
LABEL_SUFFIXES = (*TEXT_SUFFIXES, ".json", ".xml")
USUAL_FOLDER = re.compile(r"(^|/)(im(g|age)s?|jpegimages|frames|data)(/|$)", re.IGNORECASE)
Reader = Callable[[Shape], Labels]


class Footage(NamedTuple):
    """A video, or a folder of frames."""

    source: Path  # a video, or a folder of `images`
    images: tuple[str, ...] = ()

    @property
    def home(self) -> Path:
        """The path that names it."""
        if not self.images:
            return self.source.with_suffix("")
        return self.source.parent if self.source.name.lower() in FRAME_FOLDERS else self.source


def source_of(footage: Footage) -> Path:
    """Return the place of some footage, as `closest` wants it."""
    return footage.source


def videos_if_any(candidates: list[Footage]) -> list[Footage]:
    """Prefer videos to folders of frames, which are often made from them."""
    return [footage for footage in candidates if not footage.images] or candidates


def _footage_in(files: dict[Path, list[str]]) -> Iterator[Footage]:
    all_names = (name for names in files.values() for name in names)
    label_stems = {name.rpartition(".")[0] for name in all_names if name.lower().endswith(LABEL_SUFFIXES)}
    for folder, names in files.items():
        others = [name for name in names if not name.lower().endswith((*LABEL_SUFFIXES, *IMAGE_SUFFIXES))]
        videos = [name for name in others if name.lower().endswith(VIDEO_SUFFIXES)]
        # Any other file is asked of FFmpeg, if labels have its name and no ordinary video does.
        wanted = label_stems.intersection(Path(name).stem for name in others) - {Path(name).stem for name in videos}
        videos += [name for name in others if Path(name).stem in wanted and is_video(folder / name)]
        yield from (Footage(folder / name) for name in sorted(videos, key=natural_key))
        if images := image_names(names):
            yield Footage(folder, tuple(images))


def plain(name: str) -> str:
    """Reduce a name to what stays the same when tools and file systems respell it."""
    return normalize("NFC", name).casefold().replace(" ", "_")


def closest(path: Path, candidates: Sequence[Any], place: Callable[[Any], Path] = Path) -> list[Any]:
    """Keep the candidates that share the most with the path: first of its start, then of the names after that."""

    def kinship(candidate: Any) -> tuple[int, int]:
        other = place(candidate)
        shared = len(Path(os.path.commonpath([path, other])).parts)
        later = {plain(word) for part in path.parts[shared:] for word in (part, *re.split(r"[_.]", part))}
        return shared, len(later & set(map(plain, other.parts[shared:])))

    best = max(map(kinship, candidates), default=None)
    return [candidate for candidate in candidates if kinship(candidate) == best]


class Tree:
    """The files under a root. Readers look for their formats in it, and `add` an entry for each footage they label."""

    def __init__(self, root: Path) -> None:
        self.root, self.listing = root, Listing([], [], [])
        self.files = dict(walk(root, self.listing.problems))
        self.footage = list(_footage_in(self.files))
        self.folders = {footage.source: footage for footage in self.footage if footage.images}
        self.named: dict[str, list[Footage]] = {}  # by its plain name
        self.below: dict[Path, list[Footage]] = {}  # by each folder above it
        for footage in self.footage:
            for folder in (footage.source, *footage.source.parents):
                self.below.setdefault(folder, []).append(footage)
            self.named.setdefault(plain(footage.home.name), []).append(footage)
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
        """List the files with these suffixes that no reader has taken."""
        paths = (
            folder / name
            for folder, names in self.files.items()
            for name in sorted(names)
            if name.lower().endswith(suffixes)
        )
        return [path for path in paths if path not in self.used]

    def add(self, footage: Footage, files: Path | Sequence[Path], read: Reader, target: str = "", **entry: Any) -> None:
        """Record that some files label the footage. `target` numbers one of several sequences on the same frames."""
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
        defaults: dict[str, Any] = {
            "name": f"{name}.{target}" if target else name,
            "category": (home if home == self.root else home.parent).name,
            "video": name if target else video_of(name),
            "images": footage.images,
            "start": 0 if target else None,
            "read_labels": _Named(read, files[0]),
        }
        entries.append(Entry(source=footage.source, label_files=tuple(map(str, files)), **defaults | entry))

    def footage_for(self, path: Path, *names: str) -> Footage:
        """Find the footage that a document names, or that has its stem, or else the only one beside or below it."""
        stems = [stem for name in names for stem in (PureWindowsPath(name).name, PureWindowsPath(name).stem)]
        matches = next((self.named[key] for key in map(plain, (*stems, path.stem)) if key in self.named), [])
        below = self.below.get(path.parent, [])
        matched_name = plain(matches[0].home.name) if matches else None
        matches_below = [
            footage
            for footage in min(below, matches, key=len)  # either may hold thousands
            if footage.source.is_relative_to(path.parent) and plain(footage.home.name) == matched_name
        ]
        names_a_video = any(name.lower().endswith(VIDEO_SUFFIXES) for name in names)
        if matches_below or not below:
            matches = closest(path, matches_below or matches, source_of)
        elif not names_a_video or all(footage.images for footage in below):
            matches = below
        matches = videos_if_any(matches)
        wanted = next(filter(None, reversed(names)), path.stem)
        if not matches and names and is_video(beside := path.with_name(PureWindowsPath(wanted).name)):
            return Footage(beside)
        if len(matches) != 1:
            raise UserError(f"{'more than one' if matches else 'no'} video or folder of frames is named {wanted}")
        return matches[0]

    @cached_property
    def places(self) -> dict[Footage, dict[str, int]]:
        """Each folder's frames by name, with and without the suffix."""
        places: dict[Footage, dict[str, int]] = {footage: {} for footage in self.folders.values()}
        for footage, frames in places.items():
            for frame, name in enumerate(footage.images):
                frames |= {plain(name.rpartition(".")[0]): frame, plain(name): frame}
        return places

    def images_named(self, path: Path, names: Sequence[str]) -> dict[Footage, list[tuple[int, int]]]:
        """Find a document's images. For each folder, return pairs of a place in `names` and a frame number."""
        by_folder: dict[tuple[str, ...], list[tuple[int, str]]] = {}
        for index, name in enumerate(map(PureWindowsPath, names)):
            by_folder.setdefault(name.parent.parts, []).append((index, plain(name.name)))
        places = self.places if names else {}
        located: dict[Footage, list[tuple[int, int]]] = {}
        missing = []
        for parts, wanted in by_folder.items():
            holding = [folder for folder in places if wanted[0][1] in places[folder]]
            holding = [folder for folder in holding if parts and folder.source.parts[-len(parts) :] == parts] or holding
            holding = closest(path.parent.joinpath(path.name, *parts[-2:]), holding, source_of)
            if len(holding) > 1:
                raise UserError(f"both {holding[0].source} and {holding[1].source} hold {names[wanted[0][0]]}")
            for index, key in wanted:
                if holding and key in places[holding[0]]:
                    located.setdefault(holding[0], []).append((index, places[holding[0]][key]))
                else:
                    missing.append(names[index])
        if located and missing:
            raise UserError(f"{len(missing)} of its images are missing, such as {missing[0]}")
        return located

    def files_for_each_image(self, suffix: str) -> Iterator[tuple[Footage, list[tuple[int, Path]]]]:
        """Yield the folders of frames that have a file for each, beside them or as labels/ is to images/."""
        stems = {
            folder: {name[: -len(suffix)]: name for name in names if name.lower().endswith(suffix)}
            for folder, names in self.files.items()
        }
        label_folders: dict[tuple[str, ...], list[Path]] = {}  # by their path with one name left open
        for folder in filter(stems.get, stems):
            for depth in range(len(self.root.parts), len(folder.parts)):
                if re.search("label|anno", folder.parts[depth], re.IGNORECASE):
                    label_folders.setdefault((*folder.parts[:depth], "", *folder.parts[depth + 1 :]), []).append(folder)
        # Of depth/ and images/ with the same names in them, the usual one comes first and takes the labels.
        for source in sorted(self.folders, key=lambda path: not USUAL_FOLDER.search(str(path.relative_to(self.root)))):
            footage = self.folders[source]
            keys = ((*source.parts[:depth], "", *source.parts[depth + 1 :]) for depth in range(len(source.parts)))
            for folder in (source, *(other for key in keys for other in label_folders.get(key, []))):
                named = (stems[folder].get(name.rpartition(".")[0]) for name in footage.images)
                files = [(frame, folder / name) for frame, name in enumerate(named) if name]
                if files and source not in self.claims and self.used.isdisjoint(path for _, path in files):
                    yield footage, files

    def nearest_above(self, folder: Path, names: Sequence[str]) -> Path | None:
        """Find a file of one of these names, in the folder or the nearest one above it."""
        places = (
            above / name for above in (folder, *folder.parents) for name in names if name in self.files.get(above, ())
        )
        return next(places, None)


def _joined(first: Any, second: "_Named", names: str, shape: Shape) -> Labels:
    tables = first(shape), second(shape)
    if (twice := tables[0].labelled & tables[1].labelled).any():
        raise UserError(f"{names} both label frame {twice.argmax()}; keep one")
    rows = [row for table in tables for row in table.rows()]
    return Labels.of(rows, shape.frames, (tables[0].labelled | tables[1].labelled).nonzero()[0])


class _Named(NamedTuple):
    """A reader whose errors name its file."""

    read: Reader
    path: Path

    def __call__(self, shape: Shape) -> Labels:
        with reading(self.path, "labels"):
            return self.read(shape)
