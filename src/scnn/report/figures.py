"""The report's plots."""

import logging
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any
from warnings import catch_warnings

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from scnn.files import atomic
from scnn.report.comparisons import table2_cells
from scnn.report.family import Family
from scnn.report.frontier import Frontier
from scnn.report.grouping import grouped
from scnn.report.intervals import estimate
from scnn.report.summary import describe_setting

STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 9}
STYLE["pdf.fonttype"] = 42  # publishers refuse the default, Type 3
LEAST_POINTS = 25  # that an axis of accuracy spans, so that noise does not fill the plot


@contextmanager
def figure(path: Path, size: tuple[float, float] = (8, 5), pdf: bool = False) -> Iterator[Figure]:
    """Yield a figure to draw on, and then save it. Names are drawn as they are, never as TeX."""
    logging.getLogger("fontTools").setLevel(logging.ERROR)  # or Hydra's log gets a line for each table of each font
    with rc_context(STYLE), catch_warnings(action="ignore", category=UserWarning):  # of glyphs the font lacks
        drawn = Figure(size, dpi=130, layout="constrained")
        yield drawn
        for kind in ("png", "pdf")[: 1 + pdf]:
            with atomic(path.with_suffix(f".{kind}")) as scratch:
                drawn.savefig(scratch, format=kind)


def _speed_axis(axes: Any, accuracy: str, title: str) -> None:
    axes.set(xscale="log", xlabel="Frames/s", ylabel=accuracy, title=textwrap.fill(title, 110))
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.grid(alpha=0.25)
    slowest, fastest = axes.get_xlim()
    axes.set_xlim(slowest, max(fastest, 2.2 * slowest))
    if 0 <= axes.dataLim.ymin <= axes.dataLim.ymax <= 100:
        low, high = axes.get_ylim()
        span = min(100, max(high - low, LEAST_POINTS))
        bottom = np.clip((low + high - span) / 2, 0, 100 - span)
        axes.set_ylim(bottom, bottom + span)


def accuracy_against_speed(family: Family, path: Path) -> None:
    """Plot each backbone's per-frame network, its SCNNs, and frame skipping up to their speed."""
    with figure(path, pdf=True) as drawn:
        axes = drawn.subplots()
        for index, cells in enumerate(family.by_backbone()):
            backbone, colour, statistical = cells[0][0], f"C{index}", []
            for cell in cells:
                fps, score = family.fps(cell), family.score(cell)
                if (accuracy := family.accuracy(cell)) and accuracy.interval:
                    axes.vlines(fps, *accuracy.interval, colour, alpha=0.35)
                if cell[1] is None:
                    axes.plot(fps, score, "*", color=colour, markersize=13, label=f" {backbone} {family.label(None)}")
                else:
                    statistical.append((fps, score))
                    axes.annotate(str(cell[1]), (fps, score), (4, -11), textcoords="offset points", fontsize=8)
            if statistical:
                axes.plot(*np.transpose(statistical), "o-", color=colour, label=f" {backbone} SCNN")
            skipping = [
                (family.fps((backbone, None)) * speedup, estimate([(1, seeds)]).value)
                for speedup, seeds in family.skipping_curve(backbone)
            ]
            if skipping:
                fastest = max((fps for fps, _ in statistical), default=np.inf)
                shown = skipping[: max(2, 1 + sum(fps < fastest for fps, _ in skipping))]
                axes.plot(*np.transpose(shown), "s--", color=colour, markersize=4, label=f" {backbone} skipping")
        title = f"{describe_setting(family.example)} Numbers are m. {family.about_intervals}"
        _speed_axis(axes, f"{family.example['metric_name']} (%)", title)
        drawn.legend(frameon=False, loc="outside lower center", ncols=3, fontsize=8)


def category_bars(family: Family, path: Path) -> None:
    """Plot Table 2 as groups of bars."""
    cells = [cell for cell in table2_cells(family) if cell in family.cells]
    names = list(family.example["categories"])
    with figure(path, (min(30, max(8, len(names) * 0.7)), 4.5), pdf=True) as drawn:
        axes, width = drawn.subplots(), 0.8 / len(cells)
        for index, (backbone, m) in enumerate(cells):
            heights = [fmean(run["categories"][name] for run in family.cells[backbone, m]) for name in names]
            axes.bar(
                np.arange(len(names)) + (index + 0.5) * width - 0.4,
                heights,
                width,
                label=f" {backbone} {family.label(m)}",
            )
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        title = textwrap.fill(describe_setting(family.example), 90)
        axes.set(ylabel=f"{family.example['metric_name']} (%)", ylim=(0, 100), title=title)
        drawn.legend(frameon=False, loc="outside right center", fontsize=8)


def frontier_plot(frontier: Frontier, path: Path) -> None:
    """Plot a line for each method, over its rates of frame skipping. The reference is black."""
    with figure(path, (9.5, 5), pdf=True) as drawn:
        axes = drawn.subplots()
        for index, points in enumerate(grouped(frontier.points, lambda point: point.method)):
            speeds, scores = [point.fps for point in points], [point.accuracy("test") for point in points]
            is_reference = frontier.reference in points
            style = ("s--" if points[0].per_frame else "o-") if index < 10 else "^:"
            colour = "black" if is_reference else f"C{index}"
            axes.plot(speeds, scores, style, color=colour, markersize=4, linewidth=1.2, label=f" {points[0].method}")
            if is_reference:
                if intervals := [interval for point in points if (interval := point.on_test().interval)]:
                    axes.fill_between(speeds, *np.transpose(intervals), color="black", alpha=0.06)
                for point, speed, score in zip(points, speeds, scores, strict=True):
                    axes.annotate(
                        f"every {point.every}", (speed, score), (3, 8), textcoords="offset points", fontsize=7
                    )
        best = np.array([(point.fps, point.accuracy("test")) for point in frontier.best])
        axes.scatter(
            best[:, 0],
            best[:, 1],
            s=130,
            facecolors="none",
            edgecolors="goldenrod",
            label=" best at its speed\n on validation",
        )
        title = describe_setting(frontier.example)
        if frontier.reference.on_test().interval:
            title += f" The band is the 95% interval of {frontier.reference.method}."
        _speed_axis(axes, f"On test, {frontier.metric} (%)", title)
        drawn.legend(frameon=False, loc="outside right center", fontsize=8)


def score_plots(scores: dict[str, Any], title: str, folder: Path) -> None:
    """Draw success.png and precision_recall.png, where the task has those scores."""

    def draw(name: str, points: Any, mark: Sequence[float] = (), **labels: Any) -> None:
        with figure(folder / name, (6, 4.5)) as drawn:
            axes = drawn.subplots()
            axes.plot(*np.transpose(points), marker=".", clip_on=False)
            if mark:
                axes.plot(*mark, "o", clip_on=False, label=f"at the threshold, {scores['presence']['threshold']:.2f}")
                axes.legend(frameon=False, loc="lower left")
            axes.set(ylim=(0, 100), title=textwrap.fill(title, 80), **labels)
            axes.grid(alpha=0.25)

    if shares := scores.get("success"):
        points = np.c_[np.linspace(0, 1, len(shares)), shares]
        draw("success.png", points, xlabel="IoU threshold", ylabel="Frames above it (%)", xlim=(0, 1))
    if presence := scores.get("presence"):
        mark = () if presence["precision"] is None else (presence["recall"], presence["precision"])
        draw(
            "precision_recall.png", presence["curve"], mark, xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 100)
        )


def curves_plot(rows: Sequence[dict[str, float]], title: str, path: Path) -> None:
    """Plot a training's logged values against its steps."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    losses = [name for name in names if name.startswith("train/") or name == "val/loss"]
    scores = [name for name in names if name.startswith("val/") and name not in losses]
    with figure(path, (12, 3.8)) as drawn:
        drawn.suptitle(title, fontsize=9)
        panels = {"Loss, and its terms unweighted": losses, "Validation (%)": scores, "Learning rate": ["lr"]}
        for axes, (label, shown) in zip(drawn.subplots(1, 3), panels.items(), strict=True):
            for name in shown:
                logged = [row for row in rows if row.get(name) is not None]
                marker = "o" if name.startswith("val/") or len(logged) < 2 else ""
                axes.plot(
                    [row["step"] for row in logged], [row[name] for row in logged], marker=marker, label=f" {name}"
                )
            axes.set(xlabel="Step", title=label, ylim=(0, None))
            if shown:
                axes.legend(frameon=False, fontsize=7)
