"""CSV in which users' text stays text: a spreadsheet would run a cell that starts as a formula does."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

NUMBER = re.compile(r"[+-]?\d+(\.\d+)?( ± \d+(\.\d+)?| \[[-+\d., ]+\])?")


def _as_text(value: Any) -> Any:
    starts_a_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if starts_a_formula and not NUMBER.fullmatch(value) else value


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Write rows as CSV, with an apostrophe before each cell that would be run as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()
