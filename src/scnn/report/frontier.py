"""Accuracy against speed, with frame skipping on it. Whatever is chosen here is chosen on validation."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np

from scnn.report.comparisons import describe_setting
from scnn.report.intervals import Estimate, describe_intervals, estimate, mixed
from scnn.report.results import Result, differences, grouped, method_label, method_of
from scnn.report.table import Table

LEAST_REFERENCE = 30.0  # below this the per-frame network is too weak for a comparison to mean much


@dataclass(frozen=True, eq=False)
class Point:
    """One method at one `detect_every`, over its seeds."""

    method: str
    runs: list[Result]
    every: int
    twin_fps: float  # of its network run per frame, averaged over all runs that timed that network

    @cached_property
    def measured(self) -> list[Result]:
        return [next(point for point in run["points"] if point["every"] == self.every) for run in self.runs]

    @property
    def label(self) -> str:
        return self.method + (f", every {self.every}" if self.every > 1 else "")

    @property
    def per_frame(self) -> bool:
        return self.runs[0]["m"] is None and self.runs[0]["scheme"] == "snippet"

    @property
    def fps(self) -> float:
        """From ratios within one process, so that a machine's drift between jobs cancels."""
        return self.twin_fps * fmean(point["speedup"] for point in self.measured)

    def counts(self, part: str, rate: int | None = None) -> np.ndarray:
        """[clips, 2]: hits, averaged over the seeds, and frames."""
        clips = [point[part]["clips"] for point in self.measured]
        names = [name for name, clip in sorted(clips[0].items()) if rate in (None, round(clip["frame_rate"]))]
        return np.array([(fmean(own[name]["hits"] for own in clips), clips[0][name]["frames"]) for name in names])

    def accuracy(self, part: str, rate: int | None = None) -> float:
        hits, frames = self.counts(part, rate).sum(0)
        return float(100 * hits / frames)

    def on_test(self, against: "Point | None" = None) -> Estimate:
        """Estimate its accuracy on the test frames, or its lead over another point."""
        sides = [(1.0, self), *([(-1.0, against)] if against else [])]
        return estimate(mixed([(sign, [at["test"]["clips"] for at in side.measured]) for sign, side in sides]), False)


def _twin(result: Result) -> dict[str, object]:
    return {
        key: value
        for key, value in result["choices"].items()
        if key.startswith(("backbone", "head.", "size.", "input"))
    }


class Frontier:
    def __init__(self, results: Sequence[Result]) -> None:
        cells = grouped(results, method_of)
        names = [runs[0]["variant"] or f"{runs[0]['backbone']} {method_label(runs[0])}" for runs in cells]
        self.points: list[Point] = []
        for same in grouped(zip(names, cells, strict=True), lambda item: item[0]):
            for (name, runs), own in zip(same, differences([runs[0] for _, runs in same]), strict=True):
                method = name + (f" ({own})" if own else "")
                twin_fps = fmean(run["per_frame_fps"] for run in results if _twin(run) == _twin(runs[0]))
                self.points += [Point(method, runs, point["every"], twin_fps) for point in runs[0]["points"]]
        self.points.sort(key=lambda point: (not point.per_frame, point.method, point.every))
        self.model = results[0]
        self.metric = self.model.get("clip_metric", self.model["metric"])
        dense = [point for point in self.points if point.per_frame and point.every == 1]
        self.reference = max(dense or self.points, key=lambda point: point.accuracy("val"))
        rates = sorted({round(clip["frame_rate"]) for clip in self.model["clips"].values()})
        self.rates = rates if 1 < len(rates) <= 4 else []
        self.noise: float = self.model["choices"]["scoring.noise"]

    @cached_property
    def best(self) -> list[Point]:
        """From fast to slow, the points that no faster one matches on validation."""
        front: list[Point] = []
        for point in sorted(self.points, key=lambda point: (-point.fps, -point.accuracy("val"))):
            if not front or point.accuracy("val") > front[-1].accuracy("val"):
                front.append(point)
        return front

    def recommendation(self, tolerance: float) -> str:
        reference = self.reference
        chosen = next(point for point in self.best if point.accuracy("val") >= reference.accuracy("val") - tolerance)
        run = min(chosen.runs, key=lambda run: run["seed"])
        val, test = (f"{chosen.accuracy(part):.1f} against {reference.accuracy(part):.1f}" for part in ("val", "test"))
        checkpoint = f"checkpoint={Path(run['path'], 'checkpoints', 'best.ckpt')}"
        weak = " The reference scores under 30, too little for this to mean much."
        return (
            f"For a loss of at most {tolerance:g} points on validation, use {chosen.label}: "
            f"{chosen.fps / reference.fps:.2f}x the speed of {reference.label}, with {val} on validation "
            f"and {test} on test.{weak * (reference.accuracy('test') < LEAST_REFERENCE)} Run it with: "
        ) + shlex.join(["scnn", "predict", checkpoint, f"detect_every={chosen.every}", "source=VIDEO"])

    def table(self, suffix: str) -> Table:
        reference, rows = self.reference, []
        for point in self.points:
            rows.append(
                [
                    point.label,
                    "yes" if point in self.best else "",
                    f"{point.fps:.0f}",
                    f"{point.fps / reference.fps:.2f}",
                    f"{point.accuracy('val'):.1f}",
                    point.on_test().text(),
                    point.on_test(reference).text("+"),
                    *(f"{point.accuracy('test', rate):.1f}" for rate in self.rates),
                    *([f"{point.accuracy('noisy'):.1f}"] if self.noise else []),
                    str(len(point.runs)),
                ]
            )
        header = ["Method", "Best", "Frames/s", "Speed-up", "Validation", "Test", "Change"]
        header += [f"{rate} frames/s clips" for rate in self.rates] + [f"Noise {self.noise:g}"] * bool(self.noise)
        caption = (
            f"{describe_setting(self.model)} Accuracy is {self.metric}, "
            f"averaged over seeds. {describe_intervals(self.model['clips'])} "
            f"Speed-up and change are against {reference.label}. "
            "Best: no faster method matches it on validation."
        )
        return Table(f"frontier{suffix}", "Accuracy against speed", caption, [*header, "Seeds"], rows)
