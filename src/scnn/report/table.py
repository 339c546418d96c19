"""A table, and its four written forms. Whatever a user named stays text in each."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from scnn.spreadsheets import NUMBER, csv_text

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
LATEX |= {character: "\\" + character for character in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    """A header and rows of plain values."""

    name: str  # of its files
    title: str
    caption: str
    header: list[str]
    rows: list[list[Any]]
    fold: int | None = None  # a page shows this many columns after the first, and the rest below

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


def _latex_text(value: Any) -> str:
    return "".join(LATEX.get(character, character) for character in one_line(value))


def to_latex(table: Table) -> str:
    """Write a table as a LaTeX float that spans both columns."""
    title = re.sub(r"^Table \d: accuracy", "Accuracy", table.title).removeprefix("Table 2: ")  # LaTeX numbers it
    lines = [r"\begin{table*}", r"\centering\scriptsize\setlength{\tabcolsep}{3pt}"]
    for block in table.blocks():
        header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in [block.header, *block.rows])
        columns = "l" + "r" * (len(block.header) - 1)
        lines += [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\hline",
            header,
            r"\hline",
            *rows,
            r"\hline",
            r"\end{tabular}",
            "",
        ]
    return "\n".join([*lines, rf"\caption{{{_latex_text(f'{title}. {table.caption}')}}}", r"\end{table*}", ""])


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
