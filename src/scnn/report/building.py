"""The whole report: printed, and written to files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple
from urllib.parse import quote

from scnn.files import write_text
from scnn.publishing import published
from scnn.report import comparisons, figures, paper
from scnn.report.conclusions import conclusions
from scnn.report.family import Family, families
from scnn.report.frontier import Frontier
from scnn.report.grouping import PAPER_SCHEME, grouped, setting_of
from scnn.report.results import BOX_METRIC, Result, as_frame, read_results
from scnn.report.summary import describe_setting
from scnn.report.table import Table, markdown_text, one_line, show, to_csv, to_latex, to_markdown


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
    figures: list[Path] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    conclusions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def suffix(self, kind: str) -> str:
        """Return what tells the next table of this kind from the earlier ones: nothing, "-2", "-3" and so on."""
        count = sum(table.name.split("-")[0] == kind for table in self.tables)
        return f"-{count + 1}" if count else ""

    def add_figure(self, name: str) -> Path:
        """List a figure, and return the path to draw it to."""
        self.figures.append(self.folder / f"{name}.png")
        return self.figures[-1]


def build_report(outputs: Path, folder: Path | None = None, tolerance: float = 2.0, overwrite: bool = False) -> Report:
    """Print the tables of all finished runs under `outputs`, and write them to a folder with their figures."""
    folder = folder or outputs / "report"
    results, problems = read_results(outputs)
    with published(folder, "report", overwrite=overwrite) as scratch:
        report = Report(scratch, notes=problems)
        for setting in grouped(results, setting_of):
            _add_setting(report, setting, tolerance)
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
    return replace(report, folder=folder, figures=[folder / path.name for path in report.figures])


def _page(report: Report) -> str:
    paragraphs = ["# Results", *map(markdown_text, report.conclusions), *map(to_markdown, report.tables)]
    paragraphs += map(markdown_text, report.notes)
    paragraphs += [f"![{path.stem}]({quote(path.name)})" for path in report.figures]
    return "\n\n".join(paragraph.strip() for paragraph in paragraphs) + "\n"


def _every_run(results: list[Result]) -> Table:
    frame = as_frame(results)
    rows = frame.where(frame.notna(), None).to_numpy().tolist()
    return Table("runs", "Every run", "", list(frame.columns), rows)


def _add_setting(report: Report, results: list[Result], tolerance: float) -> None:
    """Add the runs that share data, size and machine. Those that were scored at several rates make a frontier."""
    if plain_runs := [run for run in results if not run["points"]]:
        plain_families = families(plain_runs)
        for family in plain_families:
            _add_family(report, family)
        if len(plain_families) > 1 or sum(map(len, plain_families[0].cells.values())) < len(plain_runs):
            report.tables.append(comparisons.methods(plain_runs, report.suffix("methods")))
    for runs in grouped((run for run in results if run["points"]), lambda run: run["choices"]["scoring.noise"]):
        frontier, suffix = Frontier(runs), report.suffix("frontier")
        report.tables.append(frontier.table(suffix))
        report.conclusions.append(frontier.recommendation(tolerance))
        figures.frontier_plot(frontier, report.add_figure(f"frontier{suffix}"))
        rows = [[point.fps, point.accuracy("test"), point.label] for point in frontier.points]
        header = ["frames/s", "accuracy", "method"]
        report.charts.append(Chart(f"frontier{suffix}_chart", "scatter", describe_setting(runs[0]), header, rows))


def _add_family(report: Report, family: Family) -> None:
    example, suffix = family.example, report.suffix("table1")
    title, metric = describe_setting(example), example["metric_name"]
    report.conclusions += conclusions(family)
    report.tables.append(comparisons.table1(family, suffix))
    figures.accuracy_against_speed(family, report.add_figure(f"accuracy_speed{suffix}"))
    points = [[family.fps(cell), family.score(cell), f"{cell[0]} {family.label(cell[1])}"] for cell in family.cells]
    report.charts.append(
        Chart(f"accuracy_speed{suffix}_chart", "scatter", title, ["frames/s", metric, "model"], points)
    )

    if example["categories"]:
        report.tables.append(comparisons.table2(family, suffix))
        figures.category_bars(family, report.add_figure(f"categories{suffix}"))
        bars = [
            [f"{category}, {backbone} {family.label(m)}", fmean(run["categories"][category] for run in runs)]
            for category in example["categories"]
            for backbone, m in comparisons.table2_cells(family)
            if (runs := family.cells.get((backbone, m)))
        ]
        report.charts.append(Chart(f"categories{suffix}_chart", "bar", title, ["category", metric], bars))

    paper_table = comparisons.published_table1(family, suffix)
    is_comparable = example["scheme"] == PAPER_SCHEME and example["metric"] == BOX_METRIC
    if is_comparable and example["data"] != paper.DATA and any(paper_table.rows[0][1:]):
        report.tables.append(paper_table)
