"""How figures are saved, and the plots of one run."""

import logging
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from scnn.files import atomic

STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 9}
STYLE |= {"font.size": 9, "legend.fontsize": 8, "legend.frameon": False, "grid.alpha": 0.25}
STYLE["pdf.fonttype"] = 42  # publishers refuse the default, Type 3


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


def score_plots(scores: dict[str, Any], title: str, folder: Path) -> None:
    """Draw success.png and precision_recall.png, where the task has those scores."""

    def draw(name: str, points: Any, mark: Sequence[float] = (), **labels: Any) -> None:
        with figure(folder / name, (6, 4.5)) as drawn:
            axes = drawn.subplots()
            axes.plot(*np.transpose(points), marker=".", clip_on=False)
            if mark:
                axes.plot(*mark, "o", clip_on=False, label=f"at the threshold, {scores['presence']['threshold']:.2f}")
                axes.legend(loc="lower left")
            axes.set(ylim=(0, 100), title=textwrap.fill(title, 80), **labels)
            axes.grid()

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
    pretraining_steps = [row["step"] for row in rows if row.get("pretraining")]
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
            if pretraining_steps:
                axes.axvline(max(pretraining_steps), color="grey", linestyle=":", label=" end of the pretraining")
            if shown:
                axes.legend(fontsize=7)
