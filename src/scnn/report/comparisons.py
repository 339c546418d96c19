"""Tables 1 and 2, and the list of every method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from statistics import fmean, stdev

from scnn.files import digest
from scnn.report import paper
from scnn.report.intervals import Clips, Estimate, describe_intervals, estimate, mixed
from scnn.report.results import Result, differences, grouped, m_label, mean_and_spread, method_label, method_of
from scnn.report.summary import describe_data, describe_size
from scnn.report.table import Table

Cell = tuple[str, int | None]  # backbone and m
MEASURES = (
    ("mAP", "map", 1),
    ("Mean IoU", "mean_iou", 1),
    ("Frames/s", "fps", 0),
    ("Speed-up", "speedup", 2),
)
PRESENCE = {
    "presence": {"precision": "Precision", "recall": "Recall", "f1": "F1", "false_alarms": "False alarms"},
    "tracknet": {"precision": "TrackNet's precision", "recall": "TrackNet's recall", "f1": "TrackNet's F1"},
}
SPREAD = "Accuracies are percentages; ± is the standard deviation over seeds."


@dataclass(frozen=True)
class Family:
    """Runs of one setting that differ only in backbone, m and seed."""

    cells: dict[Cell, list[Result]]
    departures: str  # from the setting's other families

    @property
    def model(self) -> Result:
        runs = [run for cell in self.cells.values() for run in cell]
        return next((run for run in runs if run["m"] is not None), runs[0])

    def label(self, m: int | None) -> str:
        return method_label(self.model | {"m": m})

    @property
    def reference(self) -> str:
        """Its cells without an SCNN, in words."""
        scheme = self.model["scheme"]
        return "the per-frame network" if scheme == "snippet" else f"scheme={scheme} without an SCNN"

    def _clips(self, cell: Cell) -> list[Clips]:
        """Of each seed. Results of format 1 do not say which category a clip is in."""
        seeds = [run["clips"] for run in self.cells.get(cell, [])]
        return seeds if all("category" in clip for clips in seeds for clip in clips.values()) else []

    @property
    def about_intervals(self) -> str:
        """What its intervals are, or why it has none. It is empty for a metric that cannot be summed over clips."""
        seeds = self._clips(next(iter(self.cells)))
        return describe_intervals(seeds[0]) if seeds else ""

    def fps(self, cell: Cell) -> float:
        """From ratios within one process, so that a machine's drift between jobs cancels."""
        twin = fmean(run["per_frame_fps"] for (name, _), runs in self.cells.items() if name == cell[0] for run in runs)
        return twin * fmean(run["speedup"] for run in self.cells[cell])

    def accuracy(self, cell: Cell) -> Estimate | None:
        return estimate(mixed([(1, seeds)]), True) if (seeds := self._clips(cell)) else None

    def difference(self, cell: Cell, other: Cell) -> Estimate | None:
        parts = [(1, self._clips(cell)), (-1, self._clips(other))]
        return estimate(mixed(parts), True) if cell != other and parts[0][1] and parts[1][1] else None

    def skipping_curve(self, name: str) -> list[tuple[float, list[Clips]]]:
        """The per-frame network's speed-up and hits, from every frame to its most skipping."""
        runs = [run for run in self.cells.get((name, None), []) if run.get("skipping") and "clip_metric" not in run]
        steps = zip(*(run["skipping"] for run in runs), strict=False)
        points = [(fmean(own["speedup"] for own in step), [own["test"]["clips"] for own in step]) for step in steps]
        return sorted([(1.0, [run["clips"] for run in runs]), *points], key=lambda point: point[0]) if runs else []

    def _skipping_like(self, cell: Cell) -> list[tuple[float, list[Clips]]]:
        """The two rates of skipping that together take this cell's time, with each one's share of the footage."""
        curve = self.skipping_curve(cell[0]) if cell[1] and self._clips(cell) else []
        speed = fmean(run["speedup"] for run in self.cells[cell]) if curve else 0
        for (slow, before), (fast, after) in pairwise(curve):
            if speed <= fast:
                share = max(0, (1 / slow - 1 / speed) / max(1 / slow - 1 / fast, 1e-9))
                return [(1 - share, before), (share, after)]
        return []

    def skipping(self, cell: Cell) -> Estimate | None:
        return estimate(mixed(parts), True) if (parts := self._skipping_like(cell)) else None

    def lead_over_skipping(self, cell: Cell) -> Estimate | None:
        parts = [(-share, seeds) for share, seeds in self._skipping_like(cell)]
        return estimate(mixed([(1, self._clips(cell)), *parts]), True) if parts else None


def _is_axis(key: str) -> bool:
    return key == "scnn.m" or key.partition(".")[0] == "backbone"


def _shared(result: Result) -> dict[str, object]:
    return {key: value for key, value in result["choices"].items() if not _is_axis(key)}


def backbone_labels(results: Sequence[Result]) -> dict[str, str]:
    """By method. Two configs under one backbone's name get two labels."""
    labels = {}
    for runs in grouped(results, lambda run: run["backbone"]):
        for run, own in zip(runs, differences(runs, lambda key: key.startswith("backbone.")), strict=True):
            labels[method_of(run)] = run["backbone"] + (f" ({own})" if own else "")
    return labels


def families(results: Sequence[Result]) -> list[Family]:
    """A per-frame run joins each family that agrees with it on the choices that it has."""
    groups = grouped((run for run in results if run["m"] is not None), lambda run: digest(_shared(run)))
    for runs in grouped((run for run in results if run["m"] is None), lambda run: digest(_shared(run))):
        own = _shared(runs[0])
        matching = [group for group in groups if group[0]["m"] and _agrees(own, _shared(group[0]))]
        for group in matching:
            group.extend(runs)
        if not matching:
            groups.append(runs)
    groups.sort(key=len, reverse=True)
    labels, found = backbone_labels(results), []
    for group, own_choices in zip(
        groups, differences([g[0] for g in groups], lambda key: not _is_axis(key)), strict=True
    ):
        cells = {(labels[method_of(runs[0])], runs[0]["m"]): runs for runs in grouped(group, method_of)}
        found.append(Family(cells, own_choices))
    # A family of one cell is no table; the list of methods shows it.
    return [family for family in found if len(family.cells) > 1] or found[:1]


def _agrees(per_frame: dict[str, object], statistical: dict[str, object]) -> bool:
    trainer_keys = ({key for key in choices if key.startswith("trainer.")} for choices in (per_frame, statistical))
    return next(trainer_keys) == next(trainer_keys) and per_frame.items() <= statistical.items()


def describe_setting(result: Result) -> str:
    return f"{describe_data(result)}; {describe_size(result)}; {result['hardware']}, {result['precision']}."


def _caption(family: Family) -> str:
    run = family.model
    method = "" if run["m"] is None else f"N={run['N']}, rule={run['rule']}, norm={run['norm']}, "
    share = run["choices"].get("recipe.per_frame_share")
    words = [
        describe_setting(run),
        f"mAP is {run['metric']}.",
        f"scheme={run['scheme']}; speed-ups are over its whole-frame network." if run["scheme"] != "snippet" else "",
        f"{method}head={run['head']}, recipe={run['recipe']}, max_epochs={run['choices']['trainer.max_epochs']}, "
        f"engine={run['engine']}{', ' * bool(family.departures)}{family.departures}.",
        f"Every column skips frames, with detect_every={run['detect_every']}." if run["detect_every"] > 1 else "",
        "Training starts from a checkpoint." if run["init"] else "",
        "Backbones start from pretrained weights." if run["choices"]["backbone.weights"] else "",
        f"The first {share:.0%} of each SCNN's steps take unrelated frames." if share else "",
        "Batch norm departs from the paper's Eq. 14." if run["m"] is not None and run["norm"] == "batch" else "",
        SPREAD,
    ]
    return " ".join(filter(None, words))


def _paper_mean(run: Result) -> float:
    return fmean([value for name, value in run["categories"].items() if name in paper.CATEGORIES] or [float("nan")])


def _ordered(cells: Sequence[Cell]) -> list[Cell]:
    order = list(paper.MAP)
    return sorted(
        cells, key=lambda cell: (order.index(cell[0]) if cell[0] in order else len(order), cell[0], cell[1] or 0)
    )


def _columns(family: Family) -> tuple[list[Cell], list[str], int]:
    sizes = {m for _, m in family.cells}
    columns = _ordered([(name, m) for name in {name for name, _ in family.cells} for m in sizes])
    return columns, ["Model", *(f"{name} {family.label(m)}" for name, m in columns)], len(sizes)


def _measured(family: Family, title: str, measure: Callable[[Result], float], digits: int) -> list[str]:
    cells = (family.cells.get(cell, []) for cell in _columns(family)[0])
    return [title, *(mean_and_spread(list(map(measure, runs)), digits) for runs in cells)]


def _presence_row(family: Family, title: str, group: str, key: str) -> list[str]:
    row = [title]
    for cell in _columns(family)[0]:
        values = [run.get(group, {}).get(key) for run in family.cells.get(cell, [])]
        row.append(mean_and_spread(values) if values and None not in values else "")
    return row


def table1(family: Family, suffix: str) -> Table:
    columns, header, fold = _columns(family)

    def estimates(title: str, find: Callable[[Cell], Estimate | None], sign: str = "") -> list[str]:
        return [title, *(own.text(sign) if (own := find(cell)) else "" for cell in columns)]

    def spread(cell: Cell) -> str:
        scores = [run["map"] for run in family.cells.get(cell, [])]
        return f"{stdev(scores):.1f}" if len(scores) > 1 else ""

    plain, overlap, _, speedup = (
        _measured(family, title, itemgetter(key), digits) if key in family.model else [title]
        for title, key, digits in MEASURES
    )
    rows = [
        [with_interval or own for with_interval, own in zip(estimates("mAP", family.accuracy), plain, strict=True)],
        ["Deviation over seeds", *map(spread, columns)],
        estimates("Change", lambda cell: family.difference(cell, (cell[0], None)), "+"),
        estimates("Skipping, as fast", family.skipping),
        overlap,
        ["Frames/s", *(f"{family.fps(cell):.0f}" if cell in family.cells else "" for cell in columns)],
        speedup,
        ["Ceiling", *(f"{family.cells[cell][0]['ceiling']:.2f}" if cell in family.cells else "" for cell in columns)],
    ]
    for group, titles in PRESENCE.items():
        rows += [_presence_row(family, title, group, key) for key, title in titles.items()]
    rows.append(["Seeds", *(str(len(family.cells.get(cell, []))) for cell in columns)])
    caption = (
        f"{_caption(family)} {family.about_intervals} Change is against "
        f"{family.reference}. Speed-up is over the per-frame network at its best batch, "
        "timed in the same process; frames/s "
        "is that ratio times the network's mean speed. Skipping runs "
        "it on every k-th frame, mixing two values of k so that it takes the column's time."
    )
    if family.model["data"] == "dac":
        rows.insert(1, _measured(family, "mAP without group", _paper_mean, 1))
        rows += (published := published_table1(family, "")).rows
        caption += f" {published.caption}"
    return Table(
        f"table1{suffix}", "Table 1: accuracy and speed", caption, header, [r for r in rows if any(r[1:])], fold
    )


def published_table1(family: Family, suffix: str) -> Table:
    columns, header, fold = _columns(family)

    def published(title: str, figures: Mapping[str, Sequence[float]], relative: bool = False) -> list[str]:
        cells = []
        for name, m in columns:
            known = name in figures and m in paper.BASIS_SIZES and (m is None or family.model["N"] == 16)
            value = figures[name][paper.BASIS_SIZES.index(m)] if known else None
            cells.append("" if value is None else f"{value / figures[name][0]:.2f}" if relative else str(value))
        return [title, *cells]

    rows = [
        published("The paper's mAP, on DAC", paper.MAP),
        published("The paper's frames/s, on DAC", paper.FPS),
        published("The paper's speed-up, on DAC", paper.FPS, relative=True),
    ]
    caption = (
        "The paper's own figures, on the DAC 2018 data, were not measured here. Most of its speed-ups are above the "
        "ceiling, which a baseline fed one frame a call allows; runs.csv has that ratio for these runs."
    )
    return Table(f"table1_paper{suffix}", "The paper's Table 1", caption, header, rows, fold)


def table2_cells(family: Family) -> list[Cell]:
    """The paper's pair, or every cell where neither of the two was run."""
    pair: list[Cell] = [("vgg16", None), ("vgg16", 14)]
    return pair if any(cell in family.cells for cell in pair) else _ordered(list(family.cells))


def table2(family: Family, suffix: str) -> Table:
    on_dac = family.model["data"] == "dac"
    found = sorted({name for runs in family.cells.values() for name in runs[0]["categories"]})
    averaged = list(paper.CATEGORIES) if on_dac else found
    apart = [name for name in found if name not in averaged]
    rows = []
    for name, m in table2_cells(family):
        runs = family.cells.get((name, m), [])
        cells = [mean_and_spread([r["categories"][c] for r in runs if c in r["categories"]]) for c in averaged + apart]
        cells.insert(len(averaged), mean_and_spread([_paper_mean(run) if on_dac else run["map"] for run in runs]))
        rows.append([f"{name} {family.label(m)}", *cells])
    caption = _caption(family)
    if on_dac:
        rows += [row + [""] * len(apart) for row in published_table2().rows]
        caption += " The mean is over those of the paper's eleven categories that the test split holds."
    header = ["Model", *averaged, "Mean of categories", *apart]
    return Table(
        f"table2{suffix}", "Table 2: mAP by category", caption, header, rows, fold=7 if len(header) > 9 else None
    )


def published_table2() -> Table:
    rows = [
        [f"The paper's vgg16 {m_label(m)}, on DAC", *map(str, values), f"{fmean(values):.1f}"]
        for m, values in paper.VGG16_BY_CATEGORY.items()
    ]
    caption = "The paper's own figures, on the DAC 2018 data. They were not measured here."
    header = ["Model", *paper.CATEGORIES, "Mean of categories"]
    return Table("table2_paper", "The paper's Table 2", caption, header, rows, fold=6)


def methods(results: Sequence[Result], suffix: str) -> Table:
    """One row for each method, as an ablation is read."""
    cells = sorted(grouped(results, method_of), key=lambda runs: (runs[0]["backbone"], runs[0]["m"] or 0))
    departures = differences([runs[0] for runs in cells], lambda key: not _is_axis(key))
    labels, rows = backbone_labels(results), []
    for runs, own in zip(cells, departures, strict=True):
        measured = [mean_and_spread([run[key] for run in runs if key in run], digits) for _, key, digits in MEASURES]
        name = f"{labels[method_of(runs[0])]} {method_label(runs[0])}"
        rows.append([name, runs[0]["variant"] or "", own, *measured, str(len(runs))])
    header = ["Model", "Variant", "Differs in", *(title for title, *_ in MEASURES), "Seeds"]
    return Table(f"methods{suffix}", "Every method", f"{describe_setting(results[0])} {SPREAD}", header, rows)
