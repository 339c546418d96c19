"""Every method of some comparable runs, named by whatever was swept."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from scnn.report.axes import describe_values, sort_key, swept_axes, values_of
from scnn.report.grouping import differences, grouped, mean_and_spread, method_label, method_of, value_text
from scnn.report.intervals import Estimate, describe_intervals, estimate, scores_by_clip
from scnn.report.results import Result, headline
from scnn.report.summary import describe_setting
from scnn.report.table import Measured, Table, number

IN_THE_MODELS_NAME = ("backbone", "scheme", "scnn.m")


@dataclass(frozen=True)
class Method:
    """The seeds of one config, with its values of the swept keys."""

    runs: list[Result]
    values: dict[str, object]

    @property
    def model(self) -> str:
        """Its backbone, scheme and m."""
        return f"{self.runs[0]['backbone']} {method_label(self.runs[0])}"

    @property
    def label(self) -> str:
        """Its model, with the other swept values."""
        others = {key: value for key, value in self.values.items() if key not in IN_THE_MODELS_NAME}
        return f"{self.model} {describe_values(others)}".strip()

    @cached_property
    def accuracy(self) -> Estimate:
        """Its score on test, with an interval if the clips allow one."""
        seeds = scores_by_clip(self.runs)
        return estimate([(1, seeds)]) if seeds else Estimate(fmean(map(headline, self.runs)), None)

    @property
    def fps(self) -> float:
        """Its frames a second."""
        return fmean(run["fps"] for run in self.runs)


class Methods:
    """Runs on the same data and machine, sorted by the keys in which they differ."""

    def __init__(self, results: Sequence[Result]) -> None:
        seeds = grouped(results, method_of)
        self.axes = swept_axes([runs[0] for runs in seeds])
        self.methods = [Method(runs, values_of(runs[0], self.axes)) for runs in seeds]
        self.methods.sort(key=lambda method: [sort_key(method.values.get(key)) for key in self.axes])
        self.example, self.setting = results[0], describe_setting(*results)
        self.about_intervals = describe_intervals(results[0]["clips"]) if scores_by_clip(results) else ""

    def table(self, suffix: str) -> Table:
        """Build a table with a row for each method and a column for each swept key, as an ablation is read."""
        keys = [key for key in self.axes if key not in (*IN_THE_MODELS_NAME, "variant")]
        departures = differences([method.runs[0] for method in self.methods], self._is_unnamed)
        rows = []
        for method, differs_in in zip(self.methods, departures, strict=True):
            row = {"Model": method.model, "Variant": method.runs[0]["variant"] or "", "Differs in": differs_in}
            row |= {key: _value_cell(method.values[key]) if key in method.values else "" for key in keys}
            row[self.example["metric_name"]] = method.accuracy.text()
            for title, key, digits in (("Mean IoU", "mean_iou", 1), ("Frames/s", "fps", 0), ("Speed-up", "speedup", 2)):
                values = [run[key] for run in method.runs if key in run]
                row[title] = mean_and_spread(values, digits) if values else ""
            rows.append(row | {"Seeds": number(len(method.runs), 0)})
        header = [title for title in rows[0] if any(row[title] for row in rows)]
        caption = f"{self.setting} {self.about_intervals} ± is the standard deviation over seeds."
        cells = [[row[title] for title in header] for row in rows]
        return Table(f"methods{suffix}", "Every method", caption, header, cells)

    def _is_unnamed(self, key: str) -> bool:
        """Tell whether neither a column nor a group's name, such as `backbone`, accounts for a key."""
        return key not in (*self.axes, *IN_THE_MODELS_NAME) and key.partition(".")[0] not in self.axes


def _value_cell(value: object) -> str:
    return Measured(value_text(value), value) if isinstance(value, int | float) else value_text(value)
