"""Text files that are named after their footage."""

import re
from functools import partial
from pathlib import Path

from scnn.data.formats.rows import read_rows
from scnn.data.formats.tree import Footage, Tree, closest, plain
from scnn.data.formats.walking import TEXT_SUFFIXES

ENDING = re.compile(r"[._](gt|ball|labels?|anno\w*|groundtruth)$")
LABEL_FOLDER = re.compile(r"anno|label|truth|^gt|csv|trajectory", re.IGNORECASE)


def _add(tree: Tree, footage: Footage, found: list[Path]) -> None:
    if len(found) > 1 or found[0] in tree.used:
        tree.listing.problems.append(
            f"{footage.source}: more than one video or label file has this stem; keep one of each"
        )
        tree.used.update(found)
    else:
        tree.add(footage, found[0], partial(read_rows, found[0]))


def beside_videos(tree: Tree) -> None:
    by_stem: dict[tuple[Path, str], list[Path]] = {}
    for path in tree.unused(TEXT_SUFFIXES):
        by_stem.setdefault((path.parent, plain(path.stem)), []).append(path)
    for footage in tree.footage:
        if not footage.images and (found := by_stem.get((footage.source.parent, plain(footage.home.name)))):
            _add(tree, footage, [path for path in found if path.stem == footage.home.name] or found)


def in_other_folders(tree: Tree) -> None:
    """Beside the footage, or in a folder for labels. A tracker's results have the same names, in other folders."""
    by_stem: dict[str, list[Path]] = {}
    for path in tree.unused(TEXT_SUFFIXES):
        stem = plain(path.stem)
        by_stem.setdefault(stem if stem in tree.named else ENDING.sub("", stem), []).append(path)
    for name, paths in by_stem.items():
        rivals = [own for own in tree.named.get(name, []) if own.source not in tree.claims]
        for footage in [own for own in rivals if not own.images] or rivals:
            near = (footage.home, footage.home.parent)
            found = [
                path
                for path in paths
                if path.parent in near
                or LABEL_FOLDER.search(f"{path.parent.name}")
                or LABEL_FOLDER.search(path.parent.parent.name)
            ]
            found = [
                path
                for path in closest(footage.source, found)
                if footage in closest(path, rivals, lambda own: own.source)
            ]
            if found:  # TrackNetV3 publishes corrections beside the first labels
                _add(tree, footage, [path for path in found if "corrected" in path.parent.name] or found)
