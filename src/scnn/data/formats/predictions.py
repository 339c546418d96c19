"""Telling a detector's untouched output from labels, wherever it was copied and whatever it is now called."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

from scnn.data.formats.columns import split_fields
from scnn.data.formats.files import read_text
from scnn.errors import UserError
from scnn.files import content_digest


def signed(confidence: float, others: Sequence[float]) -> str:
    """The confidence to four decimals, then three check digits of the row's other numbers.

    They survive a spreadsheet, which a checksum of the bytes would not.

    >>> signed(0.25, [1, 2.5])
    '0.2500749'
    """
    check = zlib.crc32(",".join(f"{value + 0.0:.2f}" for value in others).encode()) % 999 + 1
    return f"{min(confidence, 0.9999):.4f}{check:03}"


def is_unedited_prediction(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            if b"confidence" not in file.read(1000).replace(b"\0", b""):
                return False
        seal = path.with_name(".boxes.digest")  # release 0.1.0 wrote this instead of check digits
        if seal.exists() and seal.read_text() == content_digest(path):
            return True
        lines = [line for line in read_text(path).splitlines() if line.strip(" \t,;")]
        start = next(index for index, line in enumerate(lines) if "confidence" in line)
        header, *rows = map(split_fields, lines[start:])
        return bool(rows) and all(_is_signed(dict(zip(header, row, strict=False))) for row in rows)
    except (OSError, UserError, ValueError, KeyError, StopIteration):
        return False


def signed_numbers(row: dict[str, str]) -> list[float]:
    return [float(row[name].replace(",", ".")) for name in ("frame", "x", "y", "w", "h", "visible") if name in row]


def _is_signed(row: dict[str, str]) -> bool:
    written = f"{float(row['confidence'].replace(',', '.')):.7f}"
    return bool(re.fullmatch(r"0\.\d{7}", written)) and signed(float(written[:6]), signed_numbers(row)) == written
