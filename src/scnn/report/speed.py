"""The benchmark's rows as tables."""

from collections.abc import Sequence

from scnn.report.grouping import method_label
from scnn.report.results import Result
from scnn.report.table import Table


def _name(row: Result) -> str:
    method = method_label(row)
    if row["m"] is not None:
        method += f"/{row['N']} {row['rule']}"
    if "margin" in row:
        method += f" threshold={row['motion_threshold']} margin={row['margin']}"
    if row.get("detect_every", 1) > 1:
        method += f", every {row['detect_every']}"
    return f"{row['backbone']} {method}, {row['head']}, {row['pixels']}"


def _speed_cells(row: Result) -> dict[str, str]:
    cells = {
        "Model": _name(row),
        "Frames/s": f"{row['fps']:.0f} ± {row['fps'] * row['fps_spread'] / 2:.0f}",
        "Per-frame": f"{row['per_frame_fps']:.0f}",
        "Speed-up": f"{row['speedup']:.2f}",
        "Ceiling": f"{row['ceiling']:.2f}",
    }
    if "moving_cells" in row:
        cells["Moving cells %"] = f"{row['moving_cells']:.1f}"
    if "stages" in row:
        cells["Over one frame a call"] = f"{row['speedup_single_frame']:.2f}"
        cells["Baseline"] = f"{row['baseline']}, batch {row['per_frame_batch']}"
    if row.get("peer"):
        cells |= {"Peer frames/s": f"{row['peer_fps']:.0f}", "Peer": row["peer"]}
    return cells


def _cost_cells(row: Result) -> dict[str, str]:
    cells = {
        "Model": _name(row),
        "Batch": str(row["batch_frames"]),
        "Peak MB": f"{row['peak_memory_mb']:.0f}",
        "Per-frame MB": f"{row['per_frame_peak_memory_mb']:.0f}",
    }
    if "stages" in row:
        for title, share in zip(("Extraction %", "Backbone %", "Head %"), row["stages"].values(), strict=True):
            cells[title] = f"{100 * share:.1f}"
        cells |= {"Snippet ms": f"{row['compute_ms']:.1f}", "Latency ms": f"{row['latency_ms']:.0f}"}
    return cells


def _table(title: str, caption: str, rows: Sequence[dict[str, str]]) -> Table:
    header = list(dict.fromkeys(column for row in rows for column in row))
    return Table(title.lower(), title, caption, header, [[row.get(column, "") for column in header] for row in rows])


def speed_tables(rows: Sequence[Result]) -> list[Table]:
    """Build the table of speeds and the table of costs."""
    machine = f"{rows[0]['hardware']}, {rows[0]['precision']}."
    spread = "Medians; ± is half the interquartile range. The speed-up is over the fastest per-frame figure."
    latency = "Latency includes the wait for a snippet's frames." if "stages" in rows[0] else ""
    return [
        _table("Speed", f"{machine} {spread}", list(map(_speed_cells, rows))),
        _table("Cost", f"{machine} {latency}", list(map(_cost_cells, rows))),
    ]
