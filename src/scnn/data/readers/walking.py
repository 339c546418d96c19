"""Walking a dataset's folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from scnn.publishing import is_untouched, read_ledger
from scnn.video.frames import is_clutter, natural_key

CACHE_TAG = "CACHEDIR.TAG"
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")


def walk(root: Path, problems: list[str]) -> Iterator[tuple[Path, list[str]]]:
    """Yield each folder with its files' names. Links are followed, but no folder is visited twice."""
    seen: set[str] = set()

    def report(error: OSError) -> None:
        problems.append(f"{error.filename}: {error.strerror}")

    for folder, folders, files in os.walk(root, onerror=report, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or CACHE_TAG in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((name for name in folders if not is_clutter(name)), key=natural_key)
        yield Path(folder), _without_output(Path(folder), [name for name in files if not is_clutter(name)])


def _without_output(folder: Path, names: list[str]) -> list[str]:
    """What scnn wrote is no data, except a prediction's rows and a table that the user has edited since."""
    written = read_ledger(folder)

    def may_be_labels(name: str) -> bool:
        if not name.lower().endswith(TEXT_SUFFIXES):
            return False
        return written[name]["by"] == "predict" or not is_untouched(folder / name, written)

    return [name for name in names if name not in written or may_be_labels(name)]


def leading_letters(name: str) -> str:
    """Return the category that a sequence's name starts with.

    >>> leading_letters("car16_2"), leading_letters("42")
    ('car', '42')
    """
    return re.split(r"\d", name, maxsplit=1)[0].rstrip("_- ") or name


def name_within(root: Path, path: Path) -> str:
    """Name a path as it lies under the root."""
    return root.name if path == root else path.relative_to(root).as_posix()
