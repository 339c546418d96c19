"""UAV123 and its 10 frames/s edition, whose sequences are ranges of longer videos."""

import re
from functools import partial
from pathlib import Path

from scnn.data.clip import Entry, Listing
from scnn.data.labels import Labels, Shape
from scnn.data.readers.files import read_bytes
from scnn.data.readers.text_formats import read_rows
from scnn.data.readers.walking import leading_letters
from scnn.errors import UserError
from scnn.video.frames import image_names, is_clutter, natural_key

EDITIONS = {"UAV123": 30.0, "UAV123_10fps": 10.0}
RANGE = re.compile(
    r"'name'\s*,\s*'([^']+)'.*?'startFrame'\s*,\s*(\d+)\s*,\s*'endFrame'\s*,\s*(\d+)|^\s*(seq\w*)\s*=", re.MULTILINE
)


def find(root: Path) -> Listing:
    """List the sequences of an unpacked download."""
    homes = (root, *(root / name for name in (*EDITIONS, "Dataset_UAV123/UAV123", "Dataset_UAV123_10fps/UAV123_10fps")))
    editions = [(home, edition) for home in homes for edition in EDITIONS if (home / "anno" / edition).is_dir()]
    if not editions:
        raise UserError(f"{root}: no anno/UAV123 or anno/UAV123_10fps folder; point data.root at the unpacked download")
    home, edition = editions[0]
    listing = Listing([], [], [f"{other / 'anno' / name}: left out, {edition} is read" for other, name in editions[1:]])
    config, folder = home / "configSeqs.m", home / "anno" / edition
    ranges = read_ranges(config, edition) if config.exists() else {}
    files = [path for path in folder.iterdir() if path.suffix.lower() == ".txt" and not is_clutter(path.name)]
    for path in sorted(files, key=lambda path: natural_key(path.name)):
        video = re.sub(r"_\d+$", "", path.stem)
        source = home / "data_seq" / edition / video
        images = image_names(child.name for child in source.glob("*"))
        first, last = ranges.get(path.stem, (1, len(images)))
        frames = tuple(name for name in images if first <= int(re.sub(r"\D", "", name) or -1) <= last)
        if video != path.stem and path.stem not in ranges:
            listing.problems.append(f"{path}: a part of video {video}, whose range must be given in {config}")
        elif not frames or len(frames) != last - first + 1:
            listing.problems.append(f"{source}: {len(frames)} of the frames {first} to {last} of {path.stem} are there")
        else:
            read = partial(_read, path)
            entry = (path.stem, source, None, (str(path),), leading_letters(video), video, frames)
            listing.entries.append(Entry(*entry, read_labels=read, start=first - 1, frame_rate=EDITIONS[edition]))
    unlabelled = sorted(set(ranges) - {path.stem for path in files})
    if unlabelled:
        listing.notes.append(f"{config}: left out, no box file for {', '.join(unlabelled)}")
    return listing


def _read(path: Path, shape: Shape) -> Labels:
    return read_rows(path, shape._replace(format="xywh"))


def read_ranges(config: Path, edition: str) -> dict[str, tuple[int, int]]:
    """Read each sequence's first and last frame. The file's UAV20L list has the same names with other ranges."""
    lists: dict[str, dict[str, tuple[int, int]]] = {}
    current = ""
    # Only names and numbers matter; the paths and comments may be in any encoding.
    code = re.sub(r"%.*|\.\.\.\s*\n\s*(?=')", "", read_bytes(config).decode("latin-1"))
    for name, first, last, variable in RANGE.findall(code):
        current = variable or current
        if name and "UAV20L" not in current:
            lists.setdefault(current, {})[name] = (int(first), int(last))
    return lists.get(f"seq{edition}") or {name: span for ranges in lists.values() for name, span in ranges.items()}
