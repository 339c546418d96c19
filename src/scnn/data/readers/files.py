"""Label files as text, JSON or XML, within limits."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from charset_normalizer import from_bytes

from scnn.errors import UserError, first_line

LARGEST_LABEL_FILE = 64 * 2**20
DEEPEST = 64
ALL_BUT_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++')  # strings, and whatever else is no bracket


def read_bytes(path: Path) -> bytes:
    """Read a label file, unless it is too large."""
    try:
        with path.open("rb") as file:
            if path.stat().st_size > LARGEST_LABEL_FILE:
                raise UserError(f"{path}: over the limit of {LARGEST_LABEL_FILE >> 20} MiB for a label file")
            return file.read()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error


def read_text(path: Path) -> str:
    """Read a label file that is saved as UTF-8, UTF-16 or Windows-1252."""
    # Columns of numbers look like noise to its test of language, so that is turned off.
    text = from_bytes(read_bytes(path), threshold=1.0, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None or "\0" in str(text):
        raise UserError(f"{path}: not text; save it as UTF-8")
    return str(text).removeprefix("\ufeff")


def read_json(path: Path) -> Any:
    """Parse a JSON file, unless it is nested too deeply."""
    text = read_text(path)
    brackets = np.frombuffer(ALL_BUT_BRACKETS.sub("", text).encode(), np.uint8)
    depths = np.where(np.isin(brackets, list(b"[{")), 1, -1).cumsum()
    if depths.max(initial=0) > DEEPEST:
        raise UserError(f"{path}: nested deeper than the limit of {DEEPEST}")
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"{path}: broken JSON ({error})") from error


def read_xml(path: Path) -> ElementTree.Element:
    """Parse an XML file, and return its root. The tags come without their namespaces."""
    data, depth = read_bytes(path).lstrip(), 0
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise UserError(f"{path}: it declares XML entities, which no label format needs")
    try:
        for event, element in ElementTree.iterparse(BytesIO(data), ("start", "end")):
            element.tag = element.tag.rpartition("}")[2]
            if (depth := depth + (1 if event == "start" else -1)) > DEEPEST:
                raise UserError(f"{path}: nested deeper than the limit of {DEEPEST}")
    except UserError:
        raise
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path}: broken XML ({error})") from error
    return element


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in any error of the block, such as a document that lacks what its format requires."""
    try:
        yield
    except UserError as error:
        if str(error).startswith("/"):
            raise
        raise UserError(f"{path}: {error}") from error
    except KeyError as error:
        raise UserError(f"{path}: not valid {kind}, as an entry has no {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise UserError(f"{path}: not valid {kind} ({first_line(error)[:100]})") from error
