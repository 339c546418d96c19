"""The built-in datasets. A dataset's `_target_` gives its sequences, as a `Listing` or any iterable of `Entry`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from scnn.data import demo as one_target
from scnn.data import demo_objects
from scnn.data.clip import Listing
from scnn.data.readers import dac as dac_layout
from scnn.data.readers import sky as sky_layout
from scnn.data.readers import uav123 as uav123_layout
from scnn.data.readers import videos as videos_layout
from scnn.errors import UserError, require_range


def _find(name: str, find: Callable[[Path], Listing], root: str | None) -> Listing:
    if not root:
        raise UserError(f"data={name} needs data.root=FOLDER")
    if not (folder := Path(root).expanduser()).is_dir():
        raise UserError(f"data.root={root} is not a folder")
    listing = find(folder.resolve())
    if not listing.entries and not listing.problems:
        hint = "".join(f". {note}" for note in dict.fromkeys(listing.notes[:1] + listing.notes[-1:]))
        listing.problems.append(f"{root}: no labelled sequences found for data={name}{hint}")
    return listing


def videos(root: str | None = None, predictions: bool = False, format: str | None = None) -> Listing:
    """List any tree of videos and folders of frames, with labels in any of the formats."""
    return _find("videos", partial(videos_layout.find, predictions=predictions, format=format), root)


def dac(root: str | None = None) -> Listing:
    """List the sequences of the DAC 2018 contest's training set."""
    return _find("dac", dac_layout.find, root)


def uav123(root: str | None = None) -> Listing:
    """List the sequences of UAV123 or of its edition with 10 frames a second."""
    return _find("uav123", uav123_layout.find, root)


def sky(cache: Path, root: str | None = None) -> Listing:
    """List the clips of one flying target. They are downloaded to `cache`, unless `root` names a copy."""
    if root is None:
        sky_layout.download(cache / "sky")
    return _find("sky", sky_layout.find, root or str(cache / "sky"))


def demo(cache: Path, clips: int = 300, root: None = None, scene: str = "box") -> Listing:
    """List the synthetic clips, which are generated under `cache` on first use."""
    if root is not None:
        raise UserError("data=demo generates its own clips; for data.root add data=videos, data=dac or data=uav123")
    require_range("data.clips", clips, 3, 20_000)
    name, write = ("demo-objects", demo_objects.write) if scene == "objects" else ("demo", one_target.write)
    return videos(str(one_target.generate(cache / name, clips, write)))
