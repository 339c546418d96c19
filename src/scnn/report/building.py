"""The whole report: printed, and written to files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from urllib.parse import quote

from scnn.files import write_text
from scnn.publishing import published
from scnn.report import comparisons, figures
from scnn.report.comparisons import Family
from scnn.report.conclusions import conclusions
from scnn.report.frontier import Frontier
from scnn.report.results import BOX_METRIC, Result, grouped, read_results, setting_of
from scnn.report.table import Table, markdown_text, one_line, show, to_csv, to_latex, to_markdown

RUN_COLUMNS = (
    "folder backbone task scheme input m N rule norm head detect_every variant seed data synthetic size recipe "
    "hardware engine map map_fitted hit_rate mean_iou frames fps speedup speedup_single_frame ceiling "
    "train_frames train_seconds"
)


class Chart(NamedTuple):
    """Numbers for W&B to draw. The first two columns are the axes."""

    name: str
    kind: str
    title: str
    header: list[str]
    rows: list[list[Any]]


@dataclass
class Report:
    folder: Path
    tables: list[Table] = field(default_factory=list)
    figures: list[Path] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    conclusions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def suffix(self, kind: str) -> str:
        count = sum(table.name.split("-")[0] == kind for table in self.tables)
        return f"-{count + 1}" if count else ""

    def figure(self, name: str) -> Path:
        self.figures.append(self.folder / f"{name}.png")
        return self.figures[-1]


def build_report(outputs: Path, folder: Path | None = None, tolerance: float = 2.0, overwrite: bool = False) -> Report:
    folder = folder or outputs / "report"
    results, problems = read_results(outputs)
    with published(folder, "report", overwrite=overwrite) as scratch:
        report = Report(scratch, notes=problems)
        for setting in grouped(results, setting_of):
            _add_setting(report, setting, tolerance)
        if any(table.name.startswith("table2") for table in report.tables) and {r["data"] for r in results} != {"dac"}:
            report.tables.append(comparisons.published_table2())
        report.tables.sort(key=lambda table: "_paper" in table.name)
        page = ["# Results", *map(markdown_text, report.conclusions), *map(to_markdown, report.tables)]
        page += [*map(markdown_text, report.notes), *(f"![{path.stem}]({quote(path.name)})" for path in report.figures)]
        for table in report.tables:
            if "_paper" not in table.name:
                show(table)
        columns = RUN_COLUMNS.split()
        report.tables.append(
            Table("runs", "Every run", "", columns, [[run.get(key) for key in columns] for run in results])
        )
        texts = {"report.md": "\n\n".join(part.strip() for part in page) + "\n"}
        for table in report.tables:
            texts |= {f"{table.name}.csv": to_csv(table), f"{table.name}.tex": to_latex(table)}
        for name, text in texts.items():
            write_text(scratch / name, text)
        print("", *(one_line(text) for text in report.conclusions), *report.notes, sep="\n")
    print(f"Report: {folder / 'report.md'}, with CSV, LaTeX and figures beside it")
    return replace(report, folder=folder, figures=[folder / path.name for path in report.figures])


def _add_setting(report: Report, results: list[Result], tolerance: float) -> None:
    if plain := [run for run in results if not run["points"]]:
        found = comparisons.families(plain)
        for family in found:
            _add_family(report, family)
        if len(found) > 1 or sum(map(len, found[0].cells.values())) < len(plain):
            report.tables.append(comparisons.methods(plain, report.suffix("methods")))
    for runs in grouped((run for run in results if run["points"]), lambda run: run["choices"]["scoring.noise"]):
        frontier, suffix = Frontier(runs), report.suffix("frontier")
        report.tables.append(frontier.table(suffix))
        report.conclusions.append(frontier.recommendation(tolerance))
        figures.frontier_plot(frontier, report.figure(f"frontier{suffix}"))
        rows = [[point.fps, point.accuracy("test"), point.label] for point in frontier.points]
        title = comparisons.describe_setting(runs[0])
        report.charts.append(
            Chart(f"frontier{suffix}_chart", "scatter", title, ["frames/s", "accuracy", "method"], rows)
        )


def _add_family(report: Report, family: Family) -> None:
    suffix, title = report.suffix("table1"), comparisons.describe_setting(family.model)
    report.tables += [comparisons.table1(family, suffix), comparisons.table2(family, suffix)]
    published = comparisons.published_table1(family, suffix)
    is_comparable = family.model["scheme"] == "snippet" and family.model["metric"] == BOX_METRIC
    if is_comparable and family.model["data"] != "dac" and any(published.rows[0][1:]):
        report.tables.append(published)
    report.conclusions += conclusions(family)
    figures.accuracy_against_speed(family, report.figure(f"accuracy_speed{suffix}"))
    figures.category_bars(family, report.figure(f"categories{suffix}"))
    places = [
        [family.fps((name, m)), fmean(run["map"] for run in runs), f"{name} {family.label(m)}"]
        for (name, m), runs in family.cells.items()
    ]
    bars = [
        [f"{category}, {name} {family.label(m)}", fmean(run["categories"][category] for run in family.cells[name, m])]
        for category in family.model["categories"]
        for name, m in comparisons.table2_cells(family)
        if (name, m) in family.cells
    ]
    report.charts += [
        Chart(f"accuracy_speed{suffix}_chart", "scatter", title, ["frames/s", "mAP", "model"], places),
        Chart(f"categories{suffix}_chart", "bar", title, ["category", "mAP"], bars),
    ]
