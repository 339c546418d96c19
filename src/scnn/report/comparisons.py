"""Tables 1 and 2, and the grid of backbones."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, stdev

from scnn.report import paper
from scnn.report.family import Cell, Family, in_paper_order
from scnn.report.grouping import PAPER_SCHEME, m_label, mean_and_spread
from scnn.report.intervals import Estimate
from scnn.report.results import Result, headline
from scnn.report.summary import describe_setting
from scnn.report.table import MISSING, Measured, Table, number

PRESENCE_ROWS = {
    "presence": {"precision": "Precision", "recall": "Recall", "f1": "F1", "false_alarms": "False alarms"},
    "tracknet": {"precision": "TrackNet's precision", "recall": "TrackNet's recall", "f1": "TrackNet's F1"},
}
SPREAD = "Accuracies are percentages; ± is the standard deviation over seeds."


def _caption(family: Family) -> str:
    run = family.example
    choices = run["choices"]
    keys = [] if run["m"] is None else [f"{key}={run[key]}" for key in ("N", "rule", "norm")]
    keys += [
        f"task={run['task']}",
        f"head={run['head']}",
        f"recipe={run['recipe']}",
        f"max_epochs={choices['trainer.max_epochs']}",
    ]
    keys.append(f"engine={run['engine']}")
    sentences = [describe_setting(*family.runs), f"{run['metric_name']} is {run['metric']}."]
    if run["scheme"] != PAPER_SCHEME:
        sentences.append(f"scheme={run['scheme']}; speed-ups are over its whole-frame network.")
    sentences.append(", ".join(keys) + ".")
    if run["detect_every"] > 1:
        sentences.append(f"Every column skips frames, with detect_every={run['detect_every']}.")
    if run["init"]:
        sentences.append("Training starts from a checkpoint.")
    if choices["backbone.weights"]:
        sentences.append("Backbones start from pretrained weights.")
    if share := choices.get("recipe.per_frame_share"):
        sentences.append(f"The first {share:.0%} of each SCNN's steps are pretraining on shuffled frames.")
    if run["m"] is not None and run["norm"] == "batch":
        sentences.append("Batch norm departs from the paper's Eq. 14.")
    return " ".join([*sentences, SPREAD])


def _mean_of_paper_categories(run: Result) -> float:
    return fmean([score for name, score in run["categories"].items() if name in paper.CATEGORIES] or [float("nan")])


def _columns(family: Family) -> tuple[list[Cell], list[str], int]:
    """Return Table 1's cells, its header, and the count of columns that one backbone has."""
    backbones, sizes = {backbone for backbone, _ in family.cells}, {m for _, m in family.cells}
    columns = in_paper_order([(backbone, m) for backbone in backbones for m in sizes])
    return columns, ["Model", *(f"{backbone} {family.label(m)}" for backbone, m in columns)], len(sizes)


def table1(family: Family, suffix: str) -> Table:
    """Build the table of accuracy and speed, with a column for each backbone and m. Empty rows are left out."""
    columns, header, fold = _columns(family)
    example = family.example

    def row(title: str, write: Callable[[Cell], str], missing: str = "") -> list[str]:
        return [title, *(write(cell) if cell in family.cells else missing for cell in columns)]

    def measured(title: str, measure: Callable[[Result], float | None], digits: int = 1) -> list[str]:
        def write(cell: Cell) -> str:
            values = [value for run in family.cells[cell] if (value := measure(run)) is not None]
            return mean_and_spread(values, digits) if len(values) == len(family.cells[cell]) else ""

        return row(title, write)

    def score(cell: Cell) -> str:
        return _text(family.accuracy(cell)) or mean_and_spread(list(map(headline, family.cells[cell])))

    def deviation(cell: Cell) -> str:
        scores = list(map(headline, family.cells[cell]))
        return number(stdev(scores)) if len(scores) > 1 else ""

    rows = [
        row(example["metric_name"], score, missing=MISSING),
        row("Deviation over seeds", deviation),
        row("Change", lambda cell: _text(family.difference(cell, (cell[0], None)), "+")),
        row("Frame skipping at equal speed", lambda cell: _text(family.skipping(cell))),
        measured("Mean IoU", lambda run: run.get("mean_iou")),
        row("Frames/s", lambda cell: number(family.fps(cell), 0)),
        measured("Speed-up", lambda run: run["speedup"], digits=2),
        row("Ceiling", lambda cell: number(family.cells[cell][0]["ceiling"], 2)),
    ]
    for group, titles in PRESENCE_ROWS.items():
        rows += [measured(title, _nested(group, key)) for key, title in titles.items()]
    rows.append(row("Seeds", lambda cell: number(len(family.cells[cell]), 0), missing=number(0, 0)))
    notes = {
        "Change": f"Change is against {family.reference}.",
        "Speed-up": "Speed-up is over the per-frame network at its best batch, timed in the same process; frames/s is "
        "that ratio times the network's mean speed.",
        "Frame skipping at equal speed": "Frame skipping runs it on every k-th frame, mixing two values of k so that "
        "it takes the column's time.",
    }
    row_notes = [notes[title] for title in notes if any(cells[0] == title and any(cells[1:]) for cells in rows)]
    caption = " ".join(filter(None, [_caption(family), family.about_intervals, *row_notes]))
    if example["data"] == paper.DATA:
        published = published_table1(family, "")
        rows.insert(1, measured("mAP without group", _mean_of_paper_categories))
        rows += published.rows
        caption += f" {published.caption}"
    filled = [cells for cells in rows if any(cells[1:])]
    title = _titled("Table 1: accuracy and speed", family)
    return Table(f"table1{suffix}", title, caption, header, filled, fold, models_across=True)


def _text(estimate: Estimate | None, sign: str = "") -> str:
    return estimate.text(sign) if estimate else ""


def _nested(group: str, key: str) -> Callable[[Result], float | None]:
    return lambda run: run.get(group, {}).get(key)


def published_table1(family: Family, suffix: str) -> Table:
    """Give the paper's figures for those of the family's columns that the paper has."""
    columns, header, fold = _columns(family)

    def row(title: str, figures: Mapping[str, Sequence[float]], digits: int) -> list[str]:
        cells = []
        for backbone, m in columns:
            is_published = backbone in figures and m in paper.BASIS_SIZES and (m is None or family.example["N"] == 16)
            cells.append(number(figures[backbone][paper.BASIS_SIZES.index(m)], digits) if is_published else "")
        return [title, *cells]

    speedups = {backbone: [fps / speeds[0] for fps in speeds] for backbone, speeds in paper.FPS.items()}
    rows = [
        row("The paper's mAP, on DAC", paper.MAP, 1),
        row("The paper's frames/s, on DAC", paper.FPS, 0),
        row("The paper's speed-up, on DAC", speedups, 2),
    ]
    caption = (
        "The paper's own figures, on the DAC 2018 data, were not measured here. Most of its speed-ups are above the "
        "ceiling, which a baseline fed one frame a call allows; runs.csv has that ratio for these runs."
    )
    return Table(f"table1_paper{suffix}", "The paper's Table 1", caption, header, rows, fold, models_across=True)


def table2_cells(family: Family) -> list[Cell]:
    """Return the paper's two rows of Table 2, or every cell if neither of them was run."""
    pair: list[Cell] = [("vgg16", None), ("vgg16", 14)]
    return pair if any(cell in family.cells for cell in pair) else in_paper_order(list(family.cells))


def table2(family: Family, suffix: str) -> Table:
    """Build the table of scores by category. On the paper's data, the mean takes the paper's categories alone."""
    on_paper_data = family.example["data"] == paper.DATA
    categories = sorted({name for runs in family.cells.values() for name in runs[0]["categories"]})
    averaged = list(paper.CATEGORIES) if on_paper_data else categories
    not_averaged = [name for name in categories if name not in averaged]
    mean_of = _mean_of_paper_categories if on_paper_data else headline
    rows = []
    for backbone, m in table2_cells(family):
        runs = family.cells.get((backbone, m), [])
        cells = [
            mean_and_spread([run["categories"][name] for run in runs if name in run["categories"]])
            for name in averaged + not_averaged
        ]
        cells.insert(len(averaged), mean_and_spread(list(map(mean_of, runs))))
        rows.append([f"{backbone} {family.label(m)}", *cells])
    caption = _caption(family)
    if on_paper_data:
        rows += [row + [""] * len(not_averaged) for row in published_table2().rows]
        caption += " The mean is over those of the paper's eleven categories that the test split holds."
    header = ["Model", *averaged, "Mean of categories", *not_averaged]
    title = _titled(f"Table 2: {family.example['metric_name']} by category", family)
    return Table(f"table2{suffix}", title, caption, header, rows, fold=7 if len(header) > 9 else None)


def published_table2() -> Table:
    """Give the paper's figures by category."""
    rows = [
        [f"The paper's vgg16 {m_label(m)}, on DAC", *map(number, values), number(fmean(values))]
        for m, values in paper.VGG16_BY_CATEGORY.items()
    ]
    caption = "The paper's own figures, on the DAC 2018 data. They were not measured here."
    header = ["Model", *paper.CATEGORIES, "Mean of categories"]
    return Table("table2_paper", "The paper's Table 2", caption, header, rows, fold=6)


def backbone_grid(family: Family, suffix: str) -> Table:
    """Build the table with a row for each backbone: its cost, and its score and speed-up at each m."""
    sizes, rows = sorted({m for _, m in family.cells}, key=lambda m: m or 0), []
    for cells in family.by_backbone():
        backbone, run = cells[0][0], family.cells[cells[0]][0]
        costs = [number(run[key] / 1e6, 2) if key in run else "" for key in ("parameters", "multiplications")]
        rows.append([backbone, *costs, *(_score_and_speed(family, (backbone, m)) for m in sizes)])
    header = ["Backbone", "Parameters (M)", "Multiplications (M)", *map(family.label, sizes)]
    caption = (
        f"{describe_setting(*family.runs)} A cell has the {family.example['metric_name']} and the speed-up, or the "
        "frames/s of the per-frame network. The counts are the backbone's, up to its cut and for one frame."
    )
    return Table(f"backbones{suffix}", _titled("Backbones", family), caption, header, rows)


def _score_and_speed(family: Family, cell: Cell) -> str:
    if cell not in family.cells:
        return MISSING
    score, fps, speedup = family.score(cell), family.fps(cell), family.speedup(cell)
    speed = f"{fps:.0f}/s" if cell[1] is None else f"{speedup:.2f}x"
    return Measured(f"{score:.1f} ({speed})", score, fps=fps, speedup=speedup)


def _titled(title: str, family: Family) -> str:
    return f"{title}, {family.name}" if family.name else title
