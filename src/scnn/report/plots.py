"""The figures of a report, as wide as a page's text. Their captions say where the numbers come from."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.lines import Line2D

from scnn.files import digest
from scnn.report.axes import describe_values, sort_key, values_of
from scnn.report.comparisons import table2_cells
from scnn.report.family import Cell, Family, in_paper_order
from scnn.report.figures import figure
from scnn.report.frontier import Frontier
from scnn.report.grouping import grouped, m_label, value_text
from scnn.report.intervals import Estimate, estimate, scores_by_clip
from scnn.report.methods import Method, Methods
from scnn.report.results import Result
from scnn.report.summary import plain_title

WIDTH = 7.0  # inches
LEGEND_CHARACTERS, LEGEND_LINE = 115, 0.19  # across that width, and a line's height in inches
MARKERS = "os^DvP<X>ph"
SKIPPING_STYLE: Any = {"color": "grey", "linestyle": "--", "linewidth": 1}


def _colours(count: int) -> list[Any]:
    """Return a different colour for each series."""
    return list(colormaps["tab10"](range(count)) if count <= 10 else colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def _legend_columns(labels: Sequence[str]) -> int:
    return max(1, LEGEND_CHARACTERS // (8 + max(map(len, labels), default=0)))


def _size(plot_height: float, labels: Sequence[str]) -> tuple[float, float]:
    """Return the size of a figure that has room for a legend below it."""
    return WIDTH, plot_height + LEGEND_LINE * math.ceil(len(labels) / _legend_columns(labels))


def _legend(drawn: Any, handles: dict[str, Any]) -> None:
    labels = [f" {label}" for label in handles]  # matplotlib hides a label that starts with an underscore
    drawn.legend(list(handles.values()), labels, loc="outside lower center", ncols=_legend_columns(labels))


def _error_bars(axes: Any, places: Sequence[float], estimates: Sequence[Estimate], colour: Any) -> None:
    for place, (_, interval) in zip(places, estimates, strict=True):
        if interval:
            axes.plot([place, place], interval, color=colour, linewidth=0.8, alpha=0.6, marker="_", markersize=4)


def accuracy_against_speed(families: Sequence[Family], path: Path) -> None:
    """Plot a panel for each backbone, with a line for each family and one for frame skipping.

    Where every SCNN has its per-frame network, the plot shows the change from that, whose interval is far narrower.
    """
    cells = [(family, cell) for family in families for cell in family.cells]
    shows_change = all(family.accuracy((backbone, None)) for family, (backbone, _) in cells)
    backbones = list(dict.fromkeys(backbone for backbone, _ in in_paper_order(cell for _, cell in cells)))
    sizes = sorted({m for _, (_, m) in cells if m is not None})
    markers: dict[int | None, str] = {None: "*"} | {m: MARKERS[index % len(MARKERS)] for index, m in enumerate(sizes)}
    colours, example = _colours(len(families)), families[0].example

    handles = {
        _series_name(family): Line2D([], [], color=colour) for family, colour in zip(families, colours, strict=True)
    }
    if any(family.skipping_curve(backbone) for family in families for backbone in backbones):
        handles["frame skipping"] = Line2D([], [], **SKIPPING_STYLE)
    for m in (m for m in markers if any(cell[1] == m for _, cell in cells)):
        handles[families[0].label(m)] = Line2D([], [], color="black", linestyle="", marker=markers[m])

    columns = min(len(backbones), 2 if len(backbones) <= 4 else 3)
    rows = math.ceil(len(backbones) / columns)
    with figure(path, _size(1 + 2.1 * rows, list(handles)), pdf=True) as drawn:
        panels: Any = drawn.subplots(rows, columns, sharey=True, squeeze=False).ravel()
        for backbone, axes in zip(backbones, panels, strict=False):
            for family, colour in zip(families, colours, strict=True):
                _draw_family(axes, family, backbone, colour, markers, shows_change)
            _draw_skipping(axes, families, backbone, shows_change)
            axes.set(title=textwrap.fill(backbone, 45), xlabel="Speed-up over the per-frame network")
            axes.grid()
        for axes in panels[len(backbones) :]:
            axes.set_visible(False)
        metric = example["metric_name"]
        for axes in panels[::columns]:
            axes.set_ylabel(f"Change in {metric} (points)" if shows_change else f"{metric} (%)")
        drawn.suptitle(plain_title(example), fontsize=9)
        _legend(drawn, handles)


def _series_name(family: Family) -> str:
    rule = family.example["rule"]
    others = {key: value for key, value in family.choices.items() if key != "scnn.rule"}
    return ", ".join(filter(None, [f"SCNN, {rule} rule" if rule else family.label(None), describe_values(others)]))


def _shown_score(family: Family, cell: Cell, shows_change: bool) -> Estimate:
    if shows_change:
        return family.difference(cell, (cell[0], None)) or Estimate(0.0, None)
    return family.accuracy(cell) or Estimate(family.score(cell), None)


def _draw_family(
    axes: Any, family: Family, backbone: str, colour: Any, markers: dict[int | None, str], shows_change: bool
) -> None:
    cells = [cell for cell in in_paper_order(family.cells) if cell[0] == backbone]
    speedups = list(map(family.speedup, cells))
    scores = [_shown_score(family, cell, shows_change) for cell in cells]
    _error_bars(axes, speedups, scores, colour)
    line = []
    for (_, m), speedup, (score, _) in zip(cells, speedups, scores, strict=True):
        if m is None:
            axes.plot(speedup, score, "*", color="black" if shows_change else colour, markersize=11, zorder=3)
        else:
            axes.plot(speedup, score, markers[m], color=colour, markersize=5)
            line.append((speedup, score))
    if line:
        axes.plot(*np.transpose(line), color=colour, linewidth=1.2)


def _draw_skipping(axes: Any, families: Sequence[Family], backbone: str, shows_change: bool) -> None:
    """Draw frame skipping as far as the fastest SCNN. Between two rates, its score is linear in the time taken."""
    speedups = [family.speedup(cell) for family in families for cell in family.cells if cell[0] == backbone]
    for family, *_ in grouped(families, lambda family: digest(family.cells.get((backbone, None)))):
        if curve := family.skipping_curve(backbone):
            rates = np.array([speedup for speedup, _ in curve])
            scores = np.array([estimate([(1, seeds)]).value for _, seeds in curve])
            shown = np.linspace(1, min(rates[-1], max(speedups) if max(speedups) > 1 else math.inf), 50)
            line = np.interp(-1 / shown, -1 / rates, scores - shows_change * scores[0])
            axes.plot(shown, line, **SKIPPING_STYLE)


def category_bars(families: Sequence[Family], path: Path) -> None:
    """Plot Table 2 as groups of bars, with the intervals of those categories that have enough videos."""
    series: dict[str, list[Result]] = {}
    for family in families:
        for cell in filter(family.cells.__contains__, table2_cells(family)):
            if family.cells[cell] not in series.values():  # families may share their per-frame network
                choices = describe_values(values_of(family.cells[cell][0], list(family.choices)))
                series[f"{cell[0]} {family.label(cell[1])} {choices}".strip()] = family.cells[cell]
    example = families[0].example
    names, width = list(example["categories"]), 0.8 / len(series)
    with figure(path, _size(3.2, list(series)), pdf=True) as drawn:
        axes, handles = drawn.subplots(), {}
        for index, ((label, runs), colour) in enumerate(zip(series.items(), _colours(len(series)), strict=True)):
            places = np.arange(len(names)) + (index + 0.5) * width - 0.4
            scores = [_category_score(runs, name) for name in names]
            handles[label] = axes.bar(places, [score.value for score in scores], width, color=colour)
            _error_bars(axes, places.tolist(), scores, "black")
        _label_ticks(axes, names, room=100)
        axes.set(ylabel=f"{example['metric_name']} (%)", title=plain_title(example))
        _legend(drawn, handles)


def _category_score(runs: Sequence[Result], category: str) -> Estimate:
    seeds = [
        {name: clip for name, clip in seed.items() if clip["category"] == category} for seed in scores_by_clip(runs)
    ]
    interval = estimate([(1, seeds)]).interval if seeds and seeds[0] else None
    return Estimate(fmean(run["categories"][category] for run in runs), interval)


def _label_ticks(axes: Any, labels: Sequence[str], room: int) -> None:
    """Slant the labels if they need more than `room` characters side by side."""
    is_crowded = len(labels) * (2 + max(map(len, labels))) > room
    shortened = [label if len(label) <= 30 else f"...{label[-27:]}" for label in labels]
    axes.set_xticks(range(len(labels)), shortened, **{"rotation": 30, "ha": "right"} if is_crowded else {})


def _tick_label(key: str, value: object) -> str:
    return m_label(None) if key == "scnn.m" and value is None else value_text(value)


def along_axis(methods: Methods, key: str, path: Path) -> None:
    """Plot accuracy and speed against one swept key, with a series for each combination of the others."""
    having = [method for method in methods.methods if key in method.values]
    values = sorted({value_text(method.values[key]): method.values[key] for method in having}.values(), key=sort_key)
    series: dict[str, list[Method]] = {}
    for method in having:
        others = {other: value for other, value in method.values.items() if other != key}
        series.setdefault(describe_values(others) or method.model, []).append(method)
    is_ordered = all(isinstance(value, int | float) for value in values if value is not None)
    with figure(path, _size(3.0, list(series)), pdf=True) as drawn:
        (accuracy, speed), handles = drawn.subplots(1, 2), {}
        for index, ((label, members), colour) in enumerate(zip(series.items(), _colours(len(series)), strict=True)):
            members = sorted(members, key=lambda method: sort_key(method.values[key]))
            offset = 0.4 * ((index + 0.5) / len(series) - 0.5)  # so that the error bars stand side by side
            places = [values.index(method.values[key]) + offset for method in members]
            style: Any = {"color": colour, "marker": "o", "markersize": 4, "linewidth": 1.2 * is_ordered}
            (handles[label],) = accuracy.plot(places, [method.accuracy.value for method in members], **style)
            _error_bars(accuracy, places, [method.accuracy for method in members], colour)
            speed.plot(places, [method.fps for method in members], **style)
        for axes, label in ((accuracy, f"{methods.example['metric_name']} (%)"), (speed, "Frames/s")):
            _label_ticks(axes, [_tick_label(key, value) for value in values], room=45)
            axes.set(xlabel=key, ylabel=label, xlim=(-0.5, len(values) - 0.5))
            axes.grid(axis="y")
        speed.set_ylim(0, 1.08 * max(method.fps for method in having))
        drawn.suptitle(plain_title(methods.example), fontsize=9)
        if len(series) > 1:
            _legend(drawn, handles)


def frontier(measured: Frontier, path: Path) -> None:
    """Plot a line for each method, over its rates of frame skipping. The reference is black."""
    series = grouped(measured.points, lambda point: point.method)
    labels = [*(points[0].method for points in series), "best at its speed on validation"]
    with figure(path, _size(3.8, labels), pdf=True) as drawn:
        axes, handles = drawn.subplots(), list[Any]()
        axes.set_xscale("log")  # before the upper axis is made, which would lose its labels at a later change
        for points, colour in zip(series, _colours(len(series)), strict=True):
            speeds, scores = [point.fps for point in points], [point.on_test() for point in points]
            colour = "black" if measured.reference in points else colour
            style = "s--" if points[0].per_frame else "o-"
            handles += axes.plot(speeds, [score.value for score in scores], style, color=colour, markersize=4)
            _error_bars(axes, speeds, scores, colour)
            if measured.reference in points and len(points) > 1:
                above = axes.secondary_xaxis("top")
                above.set_xticks(speeds, [str(point.every) for point in points])
                above.set_xticks([], minor=True)
                above.set_xlabel(f"{points[0].method} on every k-th frame")
        best = np.transpose([(point.fps, point.accuracy("test")) for point in measured.best])
        handles.append(axes.scatter(best[0], best[1], s=130, facecolors="none", edgecolors="goldenrod"))
        axes.set(xlabel="Frames/s", ylabel="Accuracy (%)", title=plain_title(measured.example))
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        axes.grid()
        _legend(drawn, dict(zip(labels, handles, strict=True)))
