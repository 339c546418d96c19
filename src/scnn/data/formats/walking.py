"""Walking a dataset's folders."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from scnn.data.footage import is_clutter, natural_key
from scnn.data.predictions import is_unedited_prediction
from scnn.publishing import is_untouched, read_ledger

CACHE_TAG = "CACHEDIR.TAG"
TEXT_SUFFIXES = (".txt", ".csv", ".tsv")


def walk(root: Path, problems: list[str], notes: list[str]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files' names. Links are followed, but no folder is visited twice."""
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
        yield Path(folder), _without_output(Path(folder), [name for name in files if not is_clutter(name)], notes)


def _without_output(folder: Path, names: list[str], notes: list[str]) -> list[str]:
    """What scnn wrote is no data. A prediction becomes labels only once someone has corrected it."""
    written, kept = read_ledger(folder), []
    for name in names:
        if not name.lower().endswith(TEXT_SUFFIXES):
            kept += [name] * (name not in written)
        elif name in written and written[name]["by"] != "predict" and is_untouched(folder / name, written):
            continue
        elif is_unedited_prediction(folder / name):
            notes.append(f"{folder / name}: not read, it is a prediction that nobody has corrected")
        else:
            kept.append(name)
    return kept


def leading_letters(name: str) -> str:
    """
    >>> leading_letters("car16_2"), leading_letters("42")
    ('car', '42')
    """
    return re.split(r"\d", name, maxsplit=1)[0].rstrip("_- ") or name


def name_within(root: Path, path: Path) -> str:
    return root.name if path == root else path.relative_to(root).as_posix()
