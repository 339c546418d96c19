"""The split that a dataset comes with: in the names of its folders, or in its YAML file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from scnn.data.clip import Entry
from scnn.data.readers import yolo_settings
from scnn.data.readers.files import read_text
from scnn.data.readers.tree import Tree
from scnn.data.splits import SPELLINGS
from scnn.errors import UserError
from scnn.video.frames import IMAGE_SUFFIXES

# Such as train, val2017, VisDrone2019-MOT-test-dev and TRAIN_0.
SPLIT_FOLDER = re.compile(
    r"(?:^|[-_ ])(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?:[-_ ]?(?:\d+|dev|set|data))?$"
)


def split_of_folder(name: str) -> int | None:
    """Return the split that a folder's name stands for, if any.

    >>> [split_of_folder(name) for name in ("Train", "val2017", "MOT-test-dev", "contest")]
    [0, 1, 2, None]
    """
    word = SPLIT_FOLDER.search(name.lower())
    return SPELLINGS[word[1]] if word else None


def with_given_split(entries: list[Entry], tree: Tree) -> list[Entry]:
    """Give each sequence its split, if they all have one. Otherwise `train` may be a category or a video's name."""
    named = _named_in_yaml(tree)
    for numbers in (
        [_by_yaml(entry, named) for entry in entries],
        [_by_folder(entry, tree.root) for entry in entries],
    ):
        if None not in numbers and 0 in numbers and any(numbers):
            return [replace(entry, split=number) for entry, number in zip(entries, numbers, strict=True)]
    return entries


def _by_folder(entry: Entry, root: Path) -> int | None:
    folder = entry.source if entry.images else entry.source.parent
    numbers = (split_of_folder(name) for name in folder.relative_to(root).parts)
    return next((number for number in numbers if number is not None), None)


def _by_yaml(entry: Entry, named: dict[Path, set[int]]) -> int | None:
    """A folder that the file gives to several splits has none."""
    numbers = next((named[place] for place in (entry.source, *entry.source.parents) if place in named), set())
    return min(numbers) if len(numbers) == 1 else None


def _named_in_yaml(tree: Tree) -> dict[Path, set[int]]:
    named = defaultdict(set)
    for path in yolo_settings.yaml_files(tree):
        try:
            settings = yolo_settings.read_yaml(path)
            home = _located(path.parent, str(settings.get("path") or ""), tree) or path.parent
            for key in SPELLINGS.keys() & settings.keys() - {"skip"}:
                for value in settings[key] if isinstance(settings[key], list) else [settings[key]]:
                    for place in _places(home, str(value), tree):
                        named[place].add(SPELLINGS[key])
        except UserError:  # the reader of its labels reports it
            continue
    return named


def _places(home: Path, value: str, tree: Tree) -> Iterator[Path]:
    """Yield the folder or video that a value names, or those in a list of videos or images that it names."""
    if (place := _located(home, value, tree)) is None:
        return
    if place.suffix != ".txt":
        yield place
        return
    listed = (PureWindowsPath(line.strip()) for line in read_text(place).splitlines() if line.strip())
    sources = {str(path.parent if path.suffix.lower() in IMAGE_SUFFIXES else path) for path in listed}
    yield from filter(None, (_located(home, source, tree) for source in sources))


def _located(home: Path, text: str, tree: Tree) -> Path | None:
    """Find a path under the root by its longest ending, since it is often that of another machine."""
    written = PureWindowsPath(text)
    parts = [part for part in written.parts if part not in ("..", written.anchor)]
    endings = (home.joinpath(*parts[start:]) for start in range(len(parts)))
    return next((path for path in endings if path in tree.files or path.name in tree.files.get(path.parent, ())), None)
