"""The one way that commands write into a user's folder: whole, and only over what scnn wrote and nobody changed."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scnn.errors import UserError
from scnn.files import content_digest, write_json

LEDGER = ".scnn-files.json"
UNFINISHED = ".scnn-unfinished"


class Occupied(UserError):
    """A file of the user's is in the way."""


def read_ledger(folder: Path) -> dict[str, Any]:
    """Return, by file name, what wrote it, the digests that it may have, and whether it is `unique`.

    A damaged ledger vouches for nothing. A prediction whose entry does not say may be a recording.
    """
    try:
        return {
            name: {
                "by": entry["by"],
                "digests": list(entry["digests"]),
                "unique": entry.get("unique", entry["by"] == "predict"),
            }
            for name, entry in json.loads((folder / LEDGER).read_bytes()).items()
            if "/" not in name
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def is_untouched(path: Path, ledger: dict[str, Any]) -> bool:
    """Tell whether a file is as scnn wrote it."""
    return path.name in ledger and path.is_file() and content_digest(path) in ledger[path.name]["digests"]


def _guard(folder: Path, by: str, names: Iterable[str], overwrite: bool) -> None:
    ledger = read_ledger(folder)
    for name, entry in ledger.items():
        if entry["unique"] and entry["by"] == by and (folder / name).exists() and not overwrite:
            raise Occupied(
                f"{folder / name} may be a recording, which cannot be made again; "
                "choose another out=, or pass overwrite=true"
            )
    for path in (folder / name for name in names):
        if path.is_dir():
            raise Occupied(f"{path} is a folder; choose another out=")
        if (path.exists() or path.is_symlink()) and not overwrite and not is_untouched(path, ledger):
            raise Occupied(
                f"{path} was edited, or is not from scnn; move it, choose another out=, or pass overwrite=true"
            )


@contextmanager
def published(
    folder: Path,
    by: str,
    expected: Iterable[str] = (),
    overwrite: bool = False,
    wait: bool = True,
    unique: bool = False,
) -> Iterator[Path]:
    """Yield a scratch folder, whose files replace all that `by` wrote in `folder` before, if the block succeeds.

    `expected` names are checked first, so that no long work is done in vain. Work that is `unique` cannot be done
    again: only `overwrite` replaces it, and after a failure it stays in the scratch folder.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".scnn.lock").acquire(timeout=-1 if wait else 0)
    except Timeout:
        raise UserError(f"another scnn command is writing to {folder}; choose another out=") from None
    scratch = folder / UNFINISHED
    with held:
        _guard(folder, by, expected, overwrite)
        if (mark := folder / ".scnn-unique").exists() and any(scratch.glob("*")) and not overwrite:
            raise Occupied(f"{scratch} holds a recording that was cut off; move its files, or pass overwrite=true")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        mark.unlink(missing_ok=True)
        if unique:
            mark.touch()
        try:
            yield scratch
            _replace(folder, scratch, by, overwrite, unique)
        finally:
            if not (unique and any(scratch.iterdir())):
                shutil.rmtree(scratch, ignore_errors=True)
                mark.unlink(missing_ok=True)


def _replace(folder: Path, scratch: Path, by: str, overwrite: bool, unique: bool) -> None:
    new = {path.name: {"by": by, "digests": [content_digest(path)], "unique": unique} for path in scratch.iterdir()}
    if not new:
        return
    _guard(folder, by, new, overwrite)
    ledger = read_ledger(folder)
    # Both versions are vouched for meanwhile, so that a kill leaves nothing that looks edited.
    both = {}
    for name, entry in new.items():
        both[name] = entry | {"digests": entry["digests"] + ledger.get(name, entry)["digests"]}
    write_json(folder / LEDGER, ledger | both)
    for name in [name for name, entry in ledger.items() if entry["by"] == by and name not in new]:
        if is_untouched(folder / name, ledger):
            (folder / name).unlink()
            del ledger[name]
    for name in new:
        (scratch / name).replace(folder / name)
    write_json(folder / LEDGER, ledger | new)
