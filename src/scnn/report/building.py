"""The whole report: printed, and written to files."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from urllib.parse import quote

from scnn.files import write_text
from scnn.publishing import published
from scnn.report import comparisons, paper, plots
from scnn.report.conclusions import conclusions
from scnn.report.family import Family, families
from scnn.report.frontier import Frontier
from scnn.report.grouping import PAPER_SCHEME, footing_of, grouped, setting_of
from scnn.report.latex import to_latex
from scnn.report.methods import Methods
from scnn.report.motion import motion_table
from scnn.report.results import BOX_METRIC, Result, as_frame, read_results
from scnn.report.summary import describe_setting
from scnn.report.table import Table, markdown_text, one_line, show, to_csv, to_markdown


class Chart(NamedTuple):
    """Numbers for W&B to draw. The first two columns are the axes."""

    name: str
    kind: str
    title: str
    header: list[str]
    rows: list[list[Any]]


@dataclass
class Report:
    """Everything that a report holds, gathered while it is built."""

    folder: Path
    tables: list[Table] = field(default_factory=list)
    figures: dict[Path, str] = field(default_factory=dict)  # each with its caption
    charts: list[Chart] = field(default_factory=list)
    conclusions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def suffix(self, kind: str) -> str:
        """Return what tells the next table of this kind from the earlier ones: nothing, "-2", "-3" and so on."""
        return _next_suffix(kind, [table.name for table in self.tables])

    def add_figure(self, kind: str, caption: str) -> Path:
        """List a figure, and return the path to draw it to."""
        path = self.folder / f"{kind}{_next_suffix(kind, [path.stem for path in self.figures])}.png"
        self.figures[path] = caption
        return path


def _next_suffix(kind: str, names: list[str]) -> str:
    count = sum(name.split("-")[0] == kind for name in names)
    return f"-{count + 1}" if count else ""


def build_report(outputs: Path, folder: Path | None = None, tolerance: float = 2.0, overwrite: bool = False) -> Report:
    """Print the tables of all finished runs under `outputs`, and write them to a folder with their figures."""
    folder = folder or outputs / "report"
    results, problems = read_results(outputs)
    with published(folder, "report", overwrite=overwrite) as scratch:
        report = Report(scratch, notes=problems)
        for comparable in grouped(results, footing_of):
            _add_comparable(report, comparable, tolerance)
        has_table2 = any(table.name.startswith("table2") for table in report.tables)
        if has_table2 and any(run["data"] != paper.DATA and run["metric"] == BOX_METRIC for run in results):
            report.tables.append(comparisons.published_table2())
        report.tables.sort(key=lambda table: "_paper" in table.name)
        write_text(scratch / "report.md", _page(report))
        for table in report.tables:
            if "_paper" not in table.name:
                show(table)
        report.tables.append(_every_run(results))
        for table in report.tables:
            write_text(scratch / f"{table.name}.csv", to_csv(table))
            write_text(scratch / f"{table.name}.tex", to_latex(table))
        print("", *map(one_line, report.conclusions), *report.notes, sep="\n")
    print(f"Report: {folder / 'report.md'}, with CSV, LaTeX and figures beside it")
    figures = {folder / path.name: caption for path, caption in report.figures.items()}
    return replace(report, folder=folder, figures=figures)


def _page(report: Report) -> str:
    paragraphs = ["# Results", *map(markdown_text, report.conclusions), *map(to_markdown, report.tables)]
    paragraphs += map(markdown_text, report.notes)
    for path, caption in report.figures.items():
        paragraphs += [f"![{path.stem}]({quote(path.name)})", markdown_text(caption)]
    return "\n\n".join(paragraph.strip() for paragraph in paragraphs) + "\n"


def _every_run(results: list[Result]) -> Table:
    frame = as_frame(results)
    rows = frame.where(frame.notna(), None).to_numpy().tolist()
    return Table("runs", "Every run", "", list(frame.columns), rows)


def _add_comparable(report: Report, results: list[Result], tolerance: float) -> None:
    """Add runs that share their data and machine. Those that were scored at several rates make a frontier."""
    if plain_runs := [run for run in results if not run["points"]]:
        settings = [families(runs) for runs in grouped(plain_runs, setting_of)]
        for setting in settings:
            _add_families(report, setting)
        _add_methods(report, Methods(plain_runs), is_one_table1=len(settings[0][0].runs) == len(plain_runs))
    frontier_runs = [run for run in results if run["points"]]
    for runs in grouped(frontier_runs, lambda run: (setting_of(run), run["choices"]["scoring.noise"])):
        _add_frontier(report, Frontier(runs), tolerance)


def _add_methods(report: Report, methods: Methods, is_one_table1: bool) -> None:
    """Add a row for each method, and a plot for each key that was swept."""
    scores = [(method.label, method.runs) for method in methods.methods]
    if table := motion_table(scores, methods.setting, report.suffix("motion")):
        report.tables.append(table)
    if not is_one_table1:
        report.tables.append(methods.table(report.suffix("methods")))
    for key in methods.axes:
        path = report.add_figure("by_" + re.sub(r"\W", "_", key), f"{methods.setting} {methods.about_intervals}")
        plots.along_axis(methods, key, path)


def _add_frontier(report: Report, frontier: Frontier, tolerance: float) -> None:
    suffix, setting = report.suffix("frontier"), describe_setting(*frontier.results)
    report.tables.append(frontier.table(suffix))
    scores = [(point.label, [seed["test"] for seed in point.measured]) for point in frontier.points]
    if table := motion_table(scores, setting, report.suffix("motion")):
        report.tables.append(table)
    report.conclusions.append(frontier.recommendation(tolerance))
    caption = f"{setting} Accuracy is {frontier.metric}. Any bars are 95% intervals."
    plots.frontier(frontier, report.add_figure("frontier", caption))
    rows = [[point.fps, point.accuracy("test"), point.label] for point in frontier.points]
    report.charts.append(Chart(f"frontier{suffix}_chart", "scatter", setting, ["frames/s", "accuracy", "method"], rows))


def _add_families(report: Report, setting: list[Family]) -> None:
    """Add Tables 1 and 2 of each family, and figures that show them together."""
    for family in setting:
        _add_family(report, family)
    described = describe_setting(*(run for family in setting for run in family.runs))
    caption = f"{described} {setting[0].about_intervals}"
    plots.accuracy_against_speed(setting, report.add_figure("accuracy_speed", caption))
    if setting[0].example["categories"]:
        plots.category_bars(setting, report.add_figure("categories", caption))


def _add_family(report: Report, family: Family) -> None:
    example, suffix = family.example, report.suffix("table1")
    title, metric = f"{describe_setting(*family.runs)} {family.name}".strip(), example["metric_name"]
    report.conclusions += conclusions(family)
    if len(family.by_backbone()) > 1:
        report.tables.append(comparisons.backbone_grid(family, suffix))
    report.tables.append(comparisons.table1(family, suffix))
    points = [[family.fps(cell), family.score(cell), f"{cell[0]} {family.label(cell[1])}"] for cell in family.cells]
    report.charts.append(
        Chart(f"accuracy_speed{suffix}_chart", "scatter", title, ["frames/s", metric, "model"], points)
    )

    if example["categories"]:
        report.tables.append(comparisons.table2(family, suffix))
        bars = [
            [f"{category}, {backbone} {family.label(m)}", fmean(run["categories"][category] for run in runs)]
            for category in example["categories"]
            for backbone, m in comparisons.table2_cells(family)
            if (runs := family.cells.get((backbone, m)))
        ]
        report.charts.append(Chart(f"categories{suffix}_chart", "bar", title, ["category", metric], bars))

    paper_table = comparisons.published_table1(family, suffix)
    is_comparable = example["scheme"] == PAPER_SCHEME and example["metric"] == BOX_METRIC
    is_new = all(table.rows != paper_table.rows for table in report.tables)
    if is_comparable and is_new and example["data"] != paper.DATA and any(paper_table.rows[0][1:]):
        report.tables.append(paper_table)
