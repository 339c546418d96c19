"""Runs that differ only in backbone, m and seed, which make one Table 1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from scnn.files import digest
from scnn.report import paper
from scnn.report.axes import describe_values, swept_axes, values_of
from scnn.report.grouping import PAPER_SCHEME, differences, grouped, method_label, method_of
from scnn.report.intervals import Clips, Estimate, WeightedSeeds, describe_intervals, estimate, scores_by_clip
from scnn.report.results import Result, headline

Cell = tuple[str, int | None]  # backbone and m


@dataclass(frozen=True)
class Family:
    """The runs of one Table 1. Each cell holds the seeds of one backbone at one m."""

    cells: dict[Cell, list[Result]]
    choices: dict[str, object]  # its values of the keys that tell it from the setting's other families

    @property
    def runs(self) -> list[Result]:
        """The runs of all its cells."""
        return [run for seeds in self.cells.values() for run in seeds]

    @property
    def example(self) -> Result:
        """A run that stands for all of them in captions. It is an SCNN if there is one."""
        return next((run for run in self.runs if run["m"] is not None), self.runs[0])

    @property
    def name(self) -> str:
        """Its choices as `key=value` words. It is empty if it is the setting's only family."""
        return describe_values(self.choices)

    @property
    def reference(self) -> str:
        """The name of its cells that have no SCNN."""
        scheme = self.example["scheme"]
        if scheme == PAPER_SCHEME:
            return "the per-frame network"
        return f"scheme={scheme}" if self.example["m"] is None else f"scheme={scheme} without an SCNN"

    @property
    def about_intervals(self) -> str:
        """What its intervals are, or why it has none. It is empty for a metric that cannot be summed over clips."""
        seeds = self._clips(next(iter(self.cells)))
        return describe_intervals(seeds[0]) if seeds else ""

    def label(self, m: int | None) -> str:
        """Name the column of this m."""
        return method_label(self.example | {"m": m})

    def by_backbone(self) -> list[list[Cell]]:
        """Return each backbone's cells, the per-frame one first and then by m."""
        return grouped(in_paper_order(self.cells), lambda cell: cell[0])

    def score(self, cell: Cell) -> float:
        """Return a cell's headline score, averaged over its seeds."""
        return fmean(map(headline, self.cells[cell]))

    def speedup(self, cell: Cell) -> float:
        """Return a cell's speed-up over the per-frame network, averaged over its seeds."""
        return fmean(run["speedup"] for run in self.cells[cell])

    def fps(self, cell: Cell) -> float:
        """Return a cell's speed. It comes from ratios within one process, so that drift between jobs cancels."""
        same_backbone = [run for (backbone, _), runs in self.cells.items() if backbone == cell[0] for run in runs]
        return fmean(run["per_frame_fps"] for run in same_backbone) * self.speedup(cell)

    def accuracy(self, cell: Cell) -> Estimate | None:
        """Estimate a cell's score with its interval, if the clips' scores add up to it."""
        seeds = self._clips(cell)
        return estimate([(1, seeds)]) if seeds else None

    def difference(self, cell: Cell, other: Cell) -> Estimate | None:
        """Estimate by how much a cell scores more than another."""
        seeds, other_seeds = self._clips(cell), self._clips(other)
        return estimate([(1, seeds), (-1, other_seeds)]) if cell != other and seeds and other_seeds else None

    def skipping_curve(self, backbone: str) -> list[tuple[float, list[Clips]]]:
        """Return the per-frame network's speed-up and scores at each rate of frame skipping, the slowest first."""
        runs = [run for run in self.cells.get((backbone, None), []) if run.get("skipping")]
        if not runs or not self._clips((backbone, None)):
            return []
        curve = [(1.0, [run["clips"] for run in runs])]
        for seeds in zip(*(run["skipping"] for run in runs), strict=False):
            curve.append((fmean(seed["speedup"] for seed in seeds), [seed["test"]["clips"] for seed in seeds]))
        return sorted(curve, key=lambda point: point[0])

    def skipping(self, cell: Cell) -> Estimate | None:
        """Estimate the score of frame skipping at this cell's speed."""
        rates = self._skipping_at_equal_speed(cell)
        return estimate(rates) if rates else None

    def lead_over_skipping(self, cell: Cell) -> Estimate | None:
        """Estimate by how much a cell scores more than frame skipping at equal speed."""
        rates = [(-share, seeds) for share, seeds in self._skipping_at_equal_speed(cell)]
        return estimate([(1, self._clips(cell)), *rates]) if rates else None

    def _clips(self, cell: Cell) -> list[Clips]:
        return scores_by_clip(self.cells.get(cell, []))

    def _skipping_at_equal_speed(self, cell: Cell) -> WeightedSeeds:
        """Find the two rates of skipping that together take this cell's time, with each one's share of the footage."""
        backbone, m = cell
        if m is None or not self._clips(cell):
            return []
        speed = self.speedup(cell)
        for (slow, slow_seeds), (fast, fast_seeds) in pairwise(self.skipping_curve(backbone)):
            if speed <= fast:
                fast_share = max(0, (1 / slow - 1 / speed) / max(1 / slow - 1 / fast, 1e-9))
                return [(1 - fast_share, slow_seeds), (fast_share, fast_seeds)]
        return []


def in_paper_order(cells: Iterable[Cell]) -> list[Cell]:
    """Sort cells by their backbone, with the paper's four first, and then by m."""
    rank = {backbone: index for index, backbone in enumerate(paper.MAP)}
    return sorted(cells, key=lambda cell: (rank.get(cell[0], len(rank)), cell[0], cell[1] or 0))


def is_axis(key: str) -> bool:
    """Tell whether a config key varies within a family."""
    return key == "scnn.m" or key.partition(".")[0] == "backbone"


def _shared_choices(result: Result) -> dict[str, object]:
    return {key: value for key, value in result["choices"].items() if not is_axis(key)}


def backbone_labels(results: Sequence[Result]) -> dict[str, str]:
    """Name the backbone of each method. Two configs under one backbone's name get two labels."""
    labels = {}
    for runs in grouped(results, lambda run: run["backbone"]):
        for run, departures in zip(runs, differences(runs, lambda key: key.startswith("backbone.")), strict=True):
            labels[method_of(run)] = f"{run['backbone']} ({departures})" if departures else run["backbone"]
    return labels


def families(results: Sequence[Result]) -> list[Family]:
    """Sort one setting's runs into families. A per-frame run joins each that agrees with it on the keys it has."""
    alike = grouped(results, lambda run: digest([run["m"] is None, _shared_choices(run)]))
    statistical = [runs for runs in alike if runs[0]["m"] is not None]
    groups = list(statistical)
    for baselines in (runs for runs in alike if runs[0]["m"] is None):
        matching = [group for group in statistical if _is_baseline_of(baselines[0], group[0])]
        for group in matching:
            group.extend(baselines)
        if not matching:
            groups.append(baselines)
    groups.sort(key=len, reverse=True)
    labels = backbone_labels(results)
    axes = swept_axes([group[0] for group in groups], lambda key: not is_axis(key))
    all_families = [
        Family(
            {(labels[method_of(runs[0])], runs[0]["m"]): runs for runs in grouped(group, method_of)},
            values_of(group[0], axes),
        )
        for group in groups
    ]
    # A family of one cell is no table; the list of methods shows it.
    return [family for family in all_families if len(family.cells) > 1] or all_families[:1]


def _is_baseline_of(per_frame: Result, statistical: Result) -> bool:
    fewer, more = _shared_choices(per_frame), _shared_choices(statistical)
    return fewer.items() <= more.items() and all(key in fewer for key in more if key.startswith("trainer."))
