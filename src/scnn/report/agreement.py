"""The table, the figure and the advice of `scnn compare`."""

from pathlib import Path

import pandas as pd
from matplotlib import ticker

from scnn.report.figures import figure
from scnn.report.plots import MARKERS, WIDTH
from scnn.report.table import Table, number

CAVEAT = (
    "Agreement is not accuracy. It undervalues skipping, whose interpolation smooths the model's jitter "
    "and can be nearer the truth than the model."
)


def _label(row: pd.Series) -> str:
    return row["method"] if row["detect_every"] == 1 else f"{row['method']}, every {row['detect_every']}"


def agreement_table(rows: pd.DataFrame) -> Table:
    """Build the printed table from what `scnn.compare` returns."""
    cells = [
        [
            _label(row),
            number(row["agreement"]),
            number(row["fps"]),
            number(row["speedup"], 2),
            "yes" if row["best"] else "",
        ]
        for _, row in rows.iterrows()
    ]
    header = ["Method", "Agreement", "Frames/s", "Speed-up", "Best"]
    return Table("comparison", "Agreement against speed", rows.attrs["caption"], header, cells)


def advice(rows: pd.DataFrame, least_agreement: float) -> str:
    """Name the fastest row whose agreement reaches `least_agreement`, and end with the line that runs it."""
    enough = rows[rows["agreement"] >= least_agreement]  # the reference is among them
    chosen = enough.loc[enough["fps"].idxmax()]
    return (
        f"The fastest with an agreement of at least {least_agreement:g} is: {_label(chosen)}. "
        f"Its agreement is {chosen['agreement']:.1f}, at {chosen['speedup']:.2f} times the speed. "
        f"Use:\n{chosen['usage']}"
    )


def agreement_plot(rows: pd.DataFrame, path: Path) -> None:
    """Plot a line for each method through its steps of skipping, over the frontier of the best rows."""
    with figure(path, (WIDTH, 5.0)) as drawn:
        axes = drawn.subplots()
        best = rows[rows["best"]].sort_values("speedup")
        axes.plot(
            best["speedup"], best["agreement"], color="0.88", linewidth=7, label="No faster method agrees as well"
        )
        for marker, (label, steps) in zip(MARKERS, rows.groupby("method", sort=False), strict=False):
            axes.plot(steps["speedup"], steps["agreement"], marker=marker, linewidth=1, label=label)
        axes.set(xscale="log", xlabel="Speed-up. Along a line, each point skips twice as far", ylabel="Agreement")
        axes.xaxis.set_major_locator(ticker.LogLocator(2))
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.grid()
        drawn.legend(loc="outside lower center", ncols=3)
