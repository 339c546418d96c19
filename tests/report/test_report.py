import csv
import itertools
import json

import pytest
from commands import call, refusal

import scnn
from scnn.report.building import build_report
from scnn.report.frontier import Frontier
from scnn.report.intervals import estimate
from scnn.report.latex import to_latex
from scnn.report.table import Table, to_csv, to_markdown

STATISTICAL = {"scnn.N": 16, "scnn.rule": "moments", "scnn.norm": "batch"}


@pytest.fixture
def add(tmp_path, trained):
    """Write a copy of a real result with other figures and choices."""

    def write(m=8, choices=(), **changes):
        result = (
            json.loads((trained["folder"] / "result.json").read_text()) | {"m": m, "rule": m and "moments"} | changes
        )
        if "clips" not in changes:
            result["clips"] = clips(result["map"])
        result["choices"] |= {"scnn.m": m, "backbone": result["backbone"]} | (STATISTICAL if m else {}) | dict(choices)
        folder = tmp_path / "runs" / f"run{len(list(tmp_path.glob('runs/*')))}"
        folder.mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(result))
        return result | {"folder": folder.name, "path": str(folder)}

    return write


def report(folder, name="table1"):
    call("report", f"outputs={folder}", "wandb.mode=disabled")
    return table(folder, name)


def table(folder, name):
    header, *rows = csv.reader((folder / f"report/{name}.csv").read_text("utf-8-sig").splitlines())
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def clips(*hits, name="video{}"):
    """Three clips for each of these scores."""
    return {
        name.format(number): {"score": count, "frames": 100, "category": "car", "frame_rate": 30}
        for number, count in enumerate(hits * 3)
    }


@pytest.mark.parametrize("hits,name", [((60,), "video{}"), ((60, 50, 70), "car16_{}")], ids=["few", "parts of one"])
def test_too_few_videos_give_no_interval_and_no_verdict(tmp_path, add, hits, name):
    skipping = [{"every": 2, "speedup": 2.0, "test": {"clips": clips(*hits, name=name)}}]
    add(None, clips=clips(*hits, name=name), skipping=skipping)
    add(8, clips=clips(*(count - 7 for count in hits), name=name), speedup=1.5)
    cells = report(tmp_path)
    assert list(cells["mAP"].values()) == ["60.0", "53.0"] and cells["Change"]["resnet18 m=8"] == "-7.0"
    page = (tmp_path / "report/report.md").read_text()
    assert "too few to tell a gap from noise" in page and "exceeds" not in page and "beats" not in page


def test_parts_of_a_video_are_drawn_together():
    whole = clips(40, 80)
    halves = {f"{name}-{half}": clip | {"frames": 50, "video": name} for name, clip in whole.items() for half in "ab"}
    assert estimate([(1, [halves])]).text() == estimate([(1, [whole])]).text()


def test_cells_hold_intervals_and_the_report_concludes(tmp_path, add):
    skipping = [{"every": 2, "speedup": 2.0, "test": {"clips": clips(56, 76)}}]
    add(None, clips=clips(60, 80), skipping=skipping)
    add(2, clips=clips(40, 50), speedup=2.0, ceiling=1.9)
    add(8, clips=clips(61, 77), speedup=4 / 3, ceiling=1.6, seed=0, map=69.0)
    add(8, clips=clips(63, 75), speedup=4 / 3, ceiling=1.6, seed=1, map=71.0)
    cells = report(tmp_path)
    assert list(cells["mAP"].values()) == ["70.0 [63.3, 76.7]", "45.0 [41.7, 48.3]", "69.0 [64.3, 73.7]"]
    column = {name: row["resnet18 m=8"] for name, row in cells.items()}
    assert (column["Change"], column["Deviation over seeds"]) == ("-1.0 [-3.0, +1.0]", "1.4")
    assert column["Frame skipping at equal speed"] == "68.0 [61.3, 74.7]"  # half of the footage at every second frame
    assert not any("paper" in name for name in cells)
    assert table(tmp_path, "table1_paper")["The paper's mAP, on DAC"]["resnet18 m=8"] == "57.4"
    opening = (tmp_path / "report/report.md").read_text().partition("###")[0]
    for sentence in (
        "exceeds the noise between test videos at m=2 only",
        "skipping frames beats SCNN at m=2 and ties with SCNN at m=8",
        "At m=2 the speed-up is above its ceiling",
    ):
        assert sentence in opening
    assert {"table1.tex", "table2.csv", "accuracy_speed.pdf", "categories.png"} <= {
        p.name for p in (tmp_path / "report").iterdir()
    }


def test_the_results_as_a_dataframe_and_as_runs_csv(tmp_path, add):
    add(None, map=70.0)
    add(8, {"recipe.lr": 0.5}, map=60.0)
    frame = scnn.load_results(tmp_path)
    assert frame["map"].tolist() == [70, 60] and frame["scnn.m"].isna().tolist() == [True, False]
    assert frame.query("`recipe.lr` == 0.5")["folder"].tolist() == ["run1"] and frame["presence.f1"].dtype == float
    written = report(tmp_path, "runs")
    assert ["folder", *written["run0"]] == list(frame.columns) and [row["m"] for row in written.values()] == ["", "8"]


def test_a_metric_with_neither_clips_nor_categories_is_reported(tmp_path, add):
    bare = {"metric_key": "fit", "metric_name": "Fit", "clips": {}, "categories": {}, "metric": "the negative error"}
    add(None, fit=-3.0, **bare)
    add(8, fit=-4.0, **bare)
    scores = {split: {"clips": {}, "fit": -5.0} for split in ("val", "test")}
    add(4, fit=-5.0, points=[{"every": 1, "speedup": 2.0} | scores], **bare)
    assert list(report(tmp_path)["Fit"].values()) == ["-3.0", "-4.0"]
    assert table(tmp_path, "frontier")["resnet18 m=4"]["Test"] == "-5.0"


def test_a_gap_in_the_grid_is_marked(tmp_path, add):
    add(None)
    add(8, backbone="vgg11")
    assert report(tmp_path)["mAP"]["resnet18 m=8"] == "missing"


@pytest.mark.parametrize(
    "change",
    [
        {"hardware": "another"},
        {"categories": {"renamed": 1.0}},
        *({"choices": {key: "other"}} for key in ("data.fingerprint", "size.height", "recipe.lr", "trainer.max_steps")),
    ],
    ids=str,
)
def test_unlike_runs_never_share_a_cell(tmp_path, add, change):
    for score, own in ((10.0, {}), (20.0, change)):
        add(None, map=score + 1, **own)
        add(8, map=score, **own)
    tables = [report(tmp_path), table(tmp_path, "table1-2")]
    assert sorted([cell[:4] for cell in own["mAP"].values()] for own in tables) == [["11.0", "10.0"], ["21.0", "20.0"]]


def test_one_per_frame_run_serves_both_rules(tmp_path, add):
    add(None, map=70.0)
    add(8, map=50.0)
    add(8, {"scnn.rule": "projection"}, map=60.0, rule="projection")
    assert (
        report(tmp_path)["mAP"]["resnet18 per-frame"]
        == table(tmp_path, "table1-2")["mAP"]["resnet18 per-frame"]
        == "70.0"
    )


def test_whatever_was_swept_names_the_tables_and_rows_and_gets_a_plot(tmp_path, add):
    for backbone, span, weight in itertools.product(("resnet18", "vgg11"), (8, 16), (0, 1)):
        scores = {"map": span + weight, "clips": clips(span + weight, span + weight)}
        add(4, {"scnn.N": span, "loss.iou": weight}, backbone=backbone, N=span, **scores)
    built = build_report(tmp_path)
    titles = {table.title for table in built.tables if table.name.split("-")[0] == "table1"}
    assert titles == {
        f"Table 1: accuracy and speed, scnn.N={span} loss.iou={weight}" for span in (8, 16) for weight in (0, 1)
    }
    tables = {table.name: table.as_numbers() for table in built.tables}
    assert len(tables["methods"]) == 8 and len(tables["motion"]) == 8
    assert all(
        row["mAP"] == row["scnn.N"] + row["loss.iou"] == pytest.approx(row["mAP low"]) for row in tables["methods"]
    )
    assert [row["Backbone"] for row in tables["backbones"] if row["Parameters (M)"] > 0] == ["vgg11", "resnet18"]
    assert {"by_backbone", "by_scnn_N", "by_loss_iou"} == {path.stem for path in tmp_path.glob("report/by_*.pdf")}


def test_a_sweep_over_the_size_is_compared_too(tmp_path, add):
    for channels in (0.25, 0.5):
        add(8, {"size.channels": channels, "backbone.channel_factor": channels}, channels=channels)
    (methods,) = (table for table in build_report(tmp_path).tables if table.name == "methods")
    assert [row["size.channels"] for row in methods.as_numbers()] == [0.25, 0.5] and "width x" not in methods.caption


def test_a_wide_and_long_table_is_cut_to_fit_latexs_page():
    cell = estimate([(1, [clips(40, 80)])]).text("+")
    text = to_latex(Table("t", "T", "", ["Model", *map(str, range(9))], [[f"row {n}", *[cell] * 9] for n in range(40)]))
    assert text.count(r"\begin{table*}") == 4 and text.count("+60.0") == 9 * 40


def test_dacs_group_is_shown_apart(tmp_path, add):
    add(14, backbone="vgg16", data="dac", categories={"boat": 80.0, "car": 60.0, "group": 10.0})
    rows = report(tmp_path, "table2")
    assert [rows["vgg16 m=14"][key] for key in ("Mean of categories", "group", "whale")] == ["70.0", "10.0", "missing"]
    assert rows["vgg16 per-frame"]["boat"] == "missing"
    assert rows["The paper's vgg16 m=14, on DAC"]["Mean of categories"] == "58.3"


def test_names_stay_text(tmp_path, add):
    hostile = Table("t", "T", "50% & more", ["=cmd()", "a|b_c $x$"], [["<b>\\input{x}\n#", "-1.5"]])
    assert to_csv(hostile).lstrip("\ufeff").startswith("'=cmd(),") and to_csv(hostile).endswith(",-1.5\n")
    assert r"a\|b_c \$x\$" in to_markdown(hostile) and r"| \<b\>\\input{x} \# |" in to_markdown(hostile)
    assert r"\textbackslash{}input\{x\} \#" in to_latex(hostile) and r"50\% \& more" in to_latex(hostile)
    add(categories={"$\\oops$ [red]": 1.0})
    assert "$\\oops$ [red]" in report(tmp_path, "table2")["resnet18 m=8"]


def test_an_unreadable_result_is_named_and_no_results_is_an_error(tmp_path, add, capsys):
    assert "no finished runs" in refusal("report", f"outputs={tmp_path}")
    add()
    add(format=99)
    report(tmp_path)
    assert "run1/result.json: left out" in capsys.readouterr().out


def test_the_frontier_chooses_on_validation(add):
    def point(every, fps, val, test):
        scores = {part: {"clips": clips(hits + 5, hits - 5)} for part, hits in (("val", val), ("test", test))}
        return {"every": every, "speedup": fps / 100} | scores

    frontier = Frontier(
        [
            add(None, variant="plain", points=[point(1, 100, 60, 60), point(4, 400, 50, 70)]),
            add(8, variant="statistical", points=[point(1, 150, 59, 40), point(2, 300, 45, 80)]),
        ]
    )
    assert [point.label for point in frontier.best] == ["plain, every 4", "statistical", "plain"]
    assert "use statistical: 1.50x" in frontier.recommendation(2)
    assert "use plain, every 4" in frontier.recommendation(10)
    assert frontier.recommendation(10).endswith("/run0/checkpoints/best.ckpt detect_every=4 source=VIDEO")
    assert frontier.reference.on_test().interval == pytest.approx((56.7, 63.3), abs=0.1)
    assert frontier.best[1].on_test(frontier.reference).interval == pytest.approx((-20, -20))
