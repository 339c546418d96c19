"""A table, and its printed, CSV and Markdown forms. Whatever a user named stays text in each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from scnn.spreadsheets import NUMBER, csv_text

MISSING = "missing"


class Measured(str):
    """A cell's text, which remembers the numbers that it was written from.

    `numbers` holds the main one under "", and the others by what they add to a column's name, such as "low".
    """

    numbers: dict[str, float]

    def __new__(cls, text: str, value: float, **others: float) -> Self:
        """Attach a value, and any further numbers, to their text."""
        cell = super().__new__(cls, text)
        cell.numbers = {"": value, **others}
        return cell


def number(value: float, digits: int = 1) -> Measured:
    """Make a cell of one number."""
    return Measured(f"{value:.{digits}f}", value)


@dataclass(frozen=True)
class Table:
    """A header and rows of plain values."""

    name: str  # of its files
    title: str
    caption: str
    header: list[str]
    rows: list[list[Any]]
    fold: int | None = None  # a page shows this many columns after the first, and the rest below
    models_across: bool = False  # whether its columns are models, as in the paper's Table 1, and not its rows

    def as_numbers(self) -> list[dict[str, Any]]:
        """Return a record for each model, with numbers in place of their text, and intervals as further columns."""
        lines = [self.header, *self.rows]
        header, *rows = zip(*lines, strict=True) if self.models_across else lines
        records: list[dict[str, Any]] = [{} for _ in rows]
        for record, row in zip(records, rows, strict=True):
            for title, cell in zip(header, row, strict=True):
                if isinstance(cell, Measured):
                    record |= {f"{title} {part}".rstrip(): value for part, value in cell.numbers.items()}
                elif cell not in ("", MISSING):
                    record[title] = cell
        return records

    def blocks(self) -> Iterator["Table"]:
        """Cut a wide table into narrower ones, each of which starts with the first column."""
        width = self.fold or len(self.header)
        for start in range(1, max(2, len(self.header)), width):
            header, *rows = ([row[0], *row[start : start + width]] for row in [self.header, *self.rows])
            yield replace(self, header=header, rows=rows)


def one_line(value: Any) -> str:
    """Write a value with a space for each line break or control character."""
    text = "" if value is None else str(value)
    return "".join(character if character.isprintable() else " " for character in text)


def to_csv(table: Table) -> str:
    """Write a table as CSV, without its caption."""
    return "\ufeff" + csv_text([table.header, *table.rows])  # the mark makes spreadsheets read UTF-8


def markdown_text(value: Any) -> str:
    """Escape what Markdown would take for markup."""
    text = one_line(value)
    return text if NUMBER.fullmatch(text) else re.sub(r"[\\`*\[\]<>|&$~#]|(?<!\w)_|_(?![^\W_])", r"\\\g<0>", text)


def to_markdown(table: Table) -> str:
    """Write a table as Markdown, with its title and caption."""
    parts = [f"### {markdown_text(table.title)}"]
    for block in table.blocks():
        header, *rows = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in [block.header, *block.rows])
        parts.append("\n".join([header, "|---" * len(block.header) + "|", *rows]))
    return "\n\n".join([*parts, markdown_text(table.caption)]) + "\n"


def show(table: Table) -> None:
    """Print a table."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 200
    console.print(Text(f"\n{one_line(table.title)}", style="bold"))
    for block in table.blocks():
        drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for index, name in enumerate(block.header):
            drawn.add_column(Text(one_line(name)), justify="right" if index else "left", overflow="fold")
        for row in block.rows:
            drawn.add_row(*(Text(one_line(value)) for value in row))
        console.print(drawn)
    console.print(Text(one_line(table.caption)))
