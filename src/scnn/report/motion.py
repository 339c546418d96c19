"""The table of accuracy by the target's motion."""

from collections.abc import Sequence

from scnn.report.grouping import mean_and_spread
from scnn.report.results import Result
from scnn.report.table import Table


def motion_table(models: Sequence[tuple[str, Sequence[Result]]], setting: str, suffix: str) -> Table | None:
    """Build a row for each model, given as its name and its seeds' scores. Without scores by motion there is none."""
    scored = [(name, seeds) for name, seeds in models if all(seed.get("motion") for seed in seeds)]
    if not scored:
        return None
    bins = scored[0][1][0]["motion"]
    rows = []
    for name, seeds in scored:
        scores = [[seed["motion"][key]["score"] for seed in seeds if key in seed["motion"]] for key in bins]
        rows.append([name, *map(mean_and_spread, scores)])
    counts = ", ".join(f"{scores['frames']:,} {name}" for name, scores in bins.items())
    caption = (
        f"{setting} Scores are hit rates, or the metric of a task that has none. In 16 frames a slow target travels "
        f"less than 0.7 of its own size, and a fast one at least 1.5. Of the test frames, there are {counts}."
    )
    return Table(f"motion{suffix}", "Accuracy by the target's motion", caption, ["Model", *map(str.title, bins)], rows)
