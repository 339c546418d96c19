"""Text files that are named after their footage."""

import re
from functools import partial
from pathlib import Path

from scnn.data.labels import Labels, Shape
from scnn.data.readers import kitti
from scnn.data.readers.text_formats import read_rows
from scnn.data.readers.tree import Footage, Tree, closest, plain, source_of, videos_if_any
from scnn.data.readers.walking import TEXT_SUFFIXES

ENDING = re.compile(r"[._](gt|ball|labels?|anno\w*|groundtruth)$")
LABEL_FOLDER = re.compile(r"anno|label|truth|^gt|csv|trajectory", re.IGNORECASE)


def _add(tree: Tree, footage: Footage, paths: list[Path]) -> None:
    if len(paths) > 1 or paths[0] in tree.used:
        tree.listing.problems.append(
            f"{footage.source}: more than one video or label file has this stem; keep one of each"
        )
        tree.used.update(paths)
        return
    path, regions = paths[0], paths[0].with_stem(f"{paths[0].stem}_ignore")
    if regions.name in tree.files[path.parent]:
        tree.add(footage, [path, regions], partial(_with_ignored_regions, path, regions))
    else:
        tree.add(footage, path, partial(read_rows, path))


def _with_ignored_regions(path: Path, regions_file: Path, shape: Shape) -> Labels:
    """Add the ignored regions, which UAVDT keeps as MOT rows in a separate file."""
    labels, regions = read_rows(path, shape), read_rows(regions_file, shape._replace(format="mot", label_every=1))
    rows = labels.rows() + [row._replace(id="", ignored=True) for row in regions.rows()]
    return Labels.of(rows, shape.frames, labels.labelled.nonzero()[0])


def as_kitti_has_them(tree: Tree) -> None:
    """Give `image_02/NAME` the file `label_02/NAME.txt`. The other camera's frames have the same names."""
    for path in tree.unused(TEXT_SUFFIXES):
        if path.parent.name == "label_02" and (footage := tree.folders.get(path.parents[1] / "image_02" / path.stem)):
            tree.add(footage, path, partial(read_rows, path), frame_rate=kitti.FRAME_RATE)


def beside_videos(tree: Tree) -> None:
    """Give each video the text file beside it that has its stem."""
    by_stem: dict[tuple[Path, str], list[Path]] = {}
    for path in tree.unused(TEXT_SUFFIXES):
        by_stem.setdefault((path.parent, plain(path.stem)), []).append(path)
    for footage in tree.footage:
        if not footage.images and (paths := by_stem.get((footage.source.parent, plain(footage.home.name)))):
            _add(tree, footage, [path for path in paths if path.stem == footage.home.name] or paths)


def in_other_folders(tree: Tree) -> None:
    """Give the remaining footage the text files of its name, beside it or in a folder for labels."""
    by_stem: dict[str, list[Path]] = {}
    for path in tree.unused(TEXT_SUFFIXES):
        stem = plain(path.stem)
        by_stem.setdefault(stem if stem in tree.named else ENDING.sub("", stem), []).append(path)
    for name, paths in by_stem.items():
        namesakes = [footage for footage in tree.named.get(name, []) if footage.source not in tree.claims]
        for footage in videos_if_any(namesakes):
            possible = closest(footage.source, [path for path in paths if _may_label(path, footage)])
            matches = [path for path in possible if footage in closest(path, namesakes, source_of)]
            if matches:  # TrackNetV3 publishes corrections beside the first labels
                _add(tree, footage, [path for path in matches if "corrected" in path.parent.name] or matches)


def _may_label(path: Path, footage: Footage) -> bool:
    """A tracker's results have the same names as the labels, but lie in other folders."""
    is_beside = path.parent in (footage.home, footage.home.parent)
    return is_beside or any(LABEL_FOLDER.search(folder.name) for folder in (path.parent, path.parent.parent))
