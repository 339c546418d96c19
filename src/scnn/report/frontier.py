"""Accuracy against speed, with frame skipping on it. Whatever is chosen here is chosen on validation."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

from scnn.report.grouping import PAPER_SCHEME, differences, grouped, method_label, method_of
from scnn.report.intervals import Clips, Estimate, describe_intervals, estimate
from scnn.report.results import Result
from scnn.report.summary import describe_setting
from scnn.report.table import Table, number

LEAST_REFERENCE = 30.0  # below this the per-frame network is too weak for a comparison to mean much


@dataclass(frozen=True, eq=False)
class Point:
    """One method at one `detect_every`, over its seeds."""

    method: str
    runs: list[Result]
    every: int
    per_frame_fps: float  # of its network run on every frame, averaged over all runs that timed that network

    @cached_property
    def measured(self) -> list[Result]:
        """Each seed's entry in `points` for this `detect_every`."""
        return [next(point for point in run["points"] if point["every"] == self.every) for run in self.runs]

    @property
    def label(self) -> str:
        """Its name in tables and legends."""
        return f"{self.method}, every {self.every}" if self.every > 1 else self.method

    @property
    def per_frame(self) -> bool:
        """Whether its network takes one frame at a time."""
        return self.runs[0]["m"] is None and self.runs[0]["scheme"] == PAPER_SCHEME

    @property
    def fps(self) -> float:
        """Its speed. It comes from ratios within one process, so that drift between jobs cancels."""
        return self.per_frame_fps * fmean(point["speedup"] for point in self.measured)

    def _clips(self, split: str) -> list[Clips]:
        return [point[split]["clips"] for point in self.measured]

    def accuracy(self, split: str, frame_rate: int | None = None) -> float:
        """Average the score over seeds and frames, perhaps in the clips of one frame rate alone."""
        clips = [clip for seed in self._clips(split) for clip in seed.values()]
        if not clips:  # the task does not score by clip
            return fmean(point[split][self.runs[0]["metric_key"]] for point in self.measured)
        clips = [clip for clip in clips if frame_rate in (None, round(clip["frame_rate"]))]
        return fmean([clip["score"] for clip in clips], weights=[clip["frames"] for clip in clips])

    def on_test(self, against: "Point | None" = None) -> Estimate:
        """Estimate its accuracy on the test frames, or its lead over another point."""
        sides = [(1, self), (-1, against)] if against else [(1, self)]
        if not self.runs[0]["clips"]:
            return Estimate(sum(sign * side.accuracy("test") for sign, side in sides), None)
        return estimate([(sign, side._clips("test")) for sign, side in sides], by_category=False)


def _network_of(result: Result) -> dict[str, object]:
    prefixes = ("backbone", "head.", "size.", "input")
    return {key: value for key, value in result["choices"].items() if key.startswith(prefixes)}


def _method_name(run: Result) -> str:
    return run["variant"] or f"{run['backbone']} {method_label(run)}"


class Frontier:
    """The points of one setting. Its reference is the per-frame network that validates best."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.points: list[Point] = []
        for namesakes in grouped(grouped(results, method_of), lambda runs: _method_name(runs[0])):
            for runs, departures in zip(namesakes, differences([runs[0] for runs in namesakes]), strict=True):
                first = runs[0]
                method = f"{_method_name(first)} ({departures})" if departures else _method_name(first)
                per_frame_fps = fmean(run["per_frame_fps"] for run in results if _network_of(run) == _network_of(first))
                self.points += [Point(method, runs, point["every"], per_frame_fps) for point in first["points"]]
        self.points.sort(key=lambda point: (not point.per_frame, point.method, point.every))
        self.results, self.example = results, results[0]
        self.metric = self.example.get("clip_metric", self.example["metric"])
        dense = [point for point in self.points if point.per_frame and point.every == 1]
        self.reference = max(dense or self.points, key=lambda point: point.accuracy("val"))
        frame_rates = sorted({round(clip["frame_rate"]) for clip in self.example["clips"].values()})
        self.frame_rates = frame_rates if 1 < len(frame_rates) <= 4 else []  # those that get a column
        self.noise: float = self.example["choices"]["scoring.noise"]

    @cached_property
    def best(self) -> list[Point]:
        """From fast to slow, the points that no faster one matches on validation."""
        front: list[Point] = []
        for point in sorted(self.points, key=lambda point: (-point.fps, -point.accuracy("val"))):
            if not front or point.accuracy("val") > front[-1].accuracy("val"):
                front.append(point)
        return front

    def recommendation(self, tolerance: float) -> str:
        """Name the fastest point that loses at most `tolerance` points on validation, and the command that runs it."""
        reference = self.reference
        chosen = next(point for point in self.best if point.accuracy("val") >= reference.accuracy("val") - tolerance)
        val, test = (f"{chosen.accuracy(on):.1f} against {reference.accuracy(on):.1f}" for on in ("val", "test"))
        advice = (
            f"For a loss of at most {tolerance:g} points on validation, use {chosen.label}: "
            f"{chosen.fps / reference.fps:.2f}x the speed of {reference.label}, "
            f"with {val} on validation and {test} on test."
        )
        if reference.accuracy("test") < LEAST_REFERENCE:
            advice += f" The reference scores under {LEAST_REFERENCE:g}, too little for this to mean much."
        first_seed = min(chosen.runs, key=lambda run: run["seed"])
        checkpoint = Path(first_seed["path"], "checkpoints", "best.ckpt")
        command = ["scnn", "predict", f"checkpoint={checkpoint}", f"detect_every={chosen.every}", "source=VIDEO"]
        return f"{advice} Run it with: {shlex.join(command)}"

    def table(self, suffix: str) -> Table:
        """Build the table, with a row for each point."""
        reference, rows = self.reference, []
        for point in self.points:
            row = {
                "Method": point.label,
                "Best": "yes" if point in self.best else "",
                "Frames/s": number(point.fps, 0),
                "Speed-up": number(point.fps / reference.fps, 2),
                "Validation": number(point.accuracy("val")),
                "Test": point.on_test().text(),
                "Change": point.on_test(reference).text("+"),
            }
            for frame_rate in self.frame_rates:
                row[f"{frame_rate} frames/s clips"] = number(point.accuracy("test", frame_rate))
            if self.noise:
                row[f"Noise {self.noise:g}"] = number(point.accuracy("noisy"))
            rows.append(row | {"Seeds": number(len(point.runs), 0)})
        intervals = describe_intervals(self.example["clips"]) if self.example["clips"] else "There are no intervals."
        caption = (
            f"{describe_setting(*self.results)} Accuracy is {self.metric}, averaged over seeds. {intervals} "
            f"Speed-up and change are against {reference.label}. Best: no faster method matches it on validation."
        )
        cells = [list(row.values()) for row in rows]
        return Table(f"frontier{suffix}", "Accuracy against speed", caption, list(rows[0]), cells)
