"""A table as LaTeX floats that fit a page of the `article` class, and need no package."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

from scnn.report.table import Table, one_line

ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
ESCAPES |= {character: "\\" + character for character in "&%$#_{}"}
# What fits such a page in \scriptsize, with room for a caption.
PAGE_CHARACTERS, PAGE_LINES = 88, 44
GAP_CHARACTERS = 2  # between two columns
NAME_CHARACTERS, CELL_CHARACTERS = 40, 18  # of one line in the first column, and in the others

Cell = list[str]  # its lines
Row = list[Cell]


def _escaped(text: str) -> str:
    return "".join(ESCAPES.get(character, character) for character in text)


def _lines(value: Any, width: int) -> Cell:
    """Wrap a cell. An interval that does not fit beside its value goes under it, whole."""
    text = one_line(value)
    if len(text) > width and (estimate := re.fullmatch(r"(\S+) (\[\S+ \S+\])", text)):
        return [estimate[1], estimate[2]]
    return textwrap.wrap(text, width) or [""]


def _wrapped(table: Table, cell_characters: int) -> list[Row]:
    rows = [table.header, *table.rows]
    return [
        [_lines(name, NAME_CHARACTERS), *(_lines(cell, cell_characters) for cell in cells)] for name, *cells in rows
    ]


def _width(rows: list[Row], columns: list[int]) -> int:
    return sum(GAP_CHARACTERS + max(len(line) for row in rows for line in row[column]) for column in columns)


def _height(rows: list[Row]) -> int:
    return sum(max(map(len, row)) for row in rows)


def _tabulars(block: Table) -> Iterator[list[Row]]:
    """Cut a table into pieces that each fit a page, and that each start with its header and its first column."""
    rows, all_columns = _wrapped(block, NAME_CHARACTERS), list(range(len(block.header)))
    for cell_characters in (CELL_CHARACTERS, CELL_CHARACTERS * 2 // 3):
        if _width(rows, all_columns) > PAGE_CHARACTERS:
            rows = _wrapped(block, cell_characters)
    column_groups = [[0]]
    for column in all_columns[1:]:
        if _width(rows, [*column_groups[-1], column]) > PAGE_CHARACTERS:
            column_groups.append([0])
        column_groups[-1].append(column)
    for columns in column_groups:
        header, *body = ([row[column] for column in columns] for row in rows)
        piece = [header]
        for row in body:
            if _height([*piece, row]) > PAGE_LINES:
                yield piece
                piece = [header]
            piece.append(row)
        yield piece


def _tabular_text(rows: list[Row]) -> str:
    written = []
    for row in rows:
        lines = [[cell[line] if line < len(cell) else "" for cell in row] for line in range(_height([row]))]
        written.append("\n".join(" & ".join(map(_escaped, line)) + r" \\" for line in lines))
    header, *body = written
    alignments = "".join("l" if column == 0 else "r" for column in range(len(rows[0])))  # names left, figures right
    return "\n".join(
        [rf"\begin{{tabular}}{{{alignments}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )


def to_latex(table: Table) -> str:
    """Write a table as a float that spans both columns, or as several if it is longer than a page."""
    pages: list[list[list[Row]]] = [[]]
    for tabular in (tabular for block in table.blocks() for tabular in _tabulars(block)):
        if pages[-1] and sum(map(_height, [*pages[-1], tabular])) > PAGE_LINES:
            pages.append([])
        pages[-1].append(tabular)
    title = re.sub(r"^Table \d: accuracy", "Accuracy", table.title).removeprefix("Table 2: ")  # LaTeX numbers it
    floats = []
    for index, tabulars in enumerate(pages):
        caption = f"{title}, continued." if index else f"{title}. {table.caption}"
        # A caption holds overrides, which TeX cannot hyphenate.
        ending = [rf"\normalsize\sloppy\caption{{{_escaped(one_line(caption))}}}", r"\end{table*}", ""]
        opening = [r"\begin{table*}", r"\centering\scriptsize\setlength{\tabcolsep}{3pt}"]
        floats.append("\n".join([*opening, *map(_tabular_text, tabulars), *ending]))
    return "\\clearpage\n".join(floats)  # LaTeX can hold back only so many floats
