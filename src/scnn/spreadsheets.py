"""CSV in which users' text stays text: a spreadsheet would run a cell that starts as a formula does."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

NUMBER = re.compile(r"[+-]?\d+(\.\d+)?( ± \d+(\.\d+)?| \[[-+\d., ]+\])?")


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    def cell(value: Any) -> Any:
        formula = (
            isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(value)
        )
        return f"'{value}" if formula else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()
