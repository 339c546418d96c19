"""Tables 1 and 2, and the list of every method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from scnn.files import digest
from scnn.report import paper
from scnn.report.results import Result, differences, grouped, m_label, mean_and_spread, method_of
from scnn.report.summary import describe_data, describe_size
from scnn.report.table import Table

Cell = tuple[str, int | None]  # backbone and m
MEASURES = (
    ("mAP", "map", 1),
    ("Mean IoU", "mean_iou", 1),
    ("Frames/s", "fps", 0),
    ("Speed-up, batched", "speedup", 2),
    ("Speed-up, one frame a call", "speedup_single_frame", 2),
)
PRESENCE = (("Precision", "precision"), ("Recall", "recall"), ("F1", "f1"), ("False alarms", "false_alarms"))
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


def table1(family: Family, suffix: str) -> Table:
    model = family.model
    backbones, sizes = {name for name, _ in family.cells}, {m for _, m in family.cells}
    sizes |= set(paper.BASIS_SIZES if model["N"] == 16 and sizes <= set(paper.BASIS_SIZES) else [None])
    columns = _ordered([(name, m) for name in backbones for m in sizes])

    def row(title: str, measure: Callable[[Result], float], digits: int) -> list[str]:
        return [
            title,
            *(mean_and_spread([measure(run) for run in family.cells.get(cell, [])], digits) for cell in columns),
        ]

    def published(title: str, figures: Mapping[str, Sequence[float]], relative: bool = False) -> list[str]:
        cells = []
        for name, m in columns:
            known = name in figures and m in paper.BASIS_SIZES and (m is None or model["N"] == 16)
            value = figures[name][paper.BASIS_SIZES.index(m)] if known else None
            cells.append("" if value is None else f"{value / figures[name][0]:.2f}" if relative else str(value))
        return [title, *cells]

    rows = [row(title, lambda run, key=key: run[key], digits) for title, key, digits in MEASURES]  # type: ignore[misc]
    if model["data"] == "dac":
        rows.insert(1, row("mAP without group", _paper_mean, 1))
    if all("presence" in run for runs in family.cells.values() for run in runs):
        rows[2:2] = [row(title, lambda run, key=key: run["presence"][key], 1) for title, key in PRESENCE]  # type: ignore[misc]
    rows += [
        ["Ceiling", *(f"{family.cells[cell][0]['ceiling']:.2f}" if cell in family.cells else "" for cell in columns)],
        ["Seeds", *(str(len(family.cells.get(cell, []))) for cell in columns)],
        published("The paper's mAP, on DAC", paper.MAP),
        published("The paper's frames/s, on DAC", paper.FPS),
        published("The paper's speed-up, on DAC", paper.FPS, relative=True),
    ]
    caption = (
        _caption(family) + " Each speed-up is over the same network run on every frame, timed in the same process."
    )
    header = ["Model", *(f"{name} {m_label(m)}" for name, m in columns)]
    return Table(f"table1{suffix}", "Table 1: accuracy and speed", caption, header, rows, fold=len(sizes))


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
        rows.append([f"{name} {m_label(m)}", *cells])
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
        measured = [mean_and_spread([run[key] for run in runs], digits) for _, key, digits in MEASURES[:4]]
        name = f"{labels[method_of(runs[0])]} {m_label(runs[0]['m'])}"
        rows.append([name, runs[0]["variant"] or "", own, *measured, str(len(runs))])
    header = ["Model", "Variant", "Differs in", *(title for title, *_ in MEASURES[:4]), "Seeds"]
    return Table(f"methods{suffix}", "Every method", f"{describe_setting(results[0])} {SPREAD}", header, rows)
