"""The benchmark's rows as tables."""

from collections.abc import Sequence

from scnn.report.results import Result, method_label
from scnn.report.table import Table


def _name(row: Result) -> str:
    method = "" if row["m"] is None else f"/{row['N']} {row['rule']}"
    skipping = f", every {row['detect_every']}" if row.get("detect_every", 1) > 1 else ""
    return f"{row['backbone']} {method_label(row)}{method}{skipping}, {row['head']}, {row['pixels']}"


def speed_tables(rows: Sequence[Result]) -> list[Table]:
    machine, speeds, costs = f"{rows[0]['hardware']}, {rows[0]['precision']}.", [], []
    has_peers = any(row.get("peer") for row in rows)
    for row in rows:
        fps = f"{row['fps']:.0f} ± {row['fps'] * row['fps_spread'] / 2:.0f}"
        speeds.append(
            [_name(row), fps, f"{row['per_frame_fps']:.0f}", f"{row['speedup']:.2f}", f"{row['ceiling']:.2f}"]
        )
        costs.append(
            [_name(row), row["batch_frames"], f"{row['peak_memory_mb']:.0f}", f"{row['per_frame_peak_memory_mb']:.0f}"]
        )
        if "stages" in row:
            speeds[-1] += [f"{row['speedup_single_frame']:.2f}", f"{row['baseline']}, batch {row['per_frame_batch']}"]
            speeds[-1] += [f"{row['peer_fps']:.0f}", row["peer"]] if row["peer"] else ["", ""] * has_peers
            costs[-1] += [f"{100 * share:.1f}" for share in row["stages"].values()]
            costs[-1] += [f"{row['compute_ms']:.1f}", f"{row['latency_ms']:.0f}"]
    speed_header = ["Model", "Frames/s", "Per-frame", "Speed-up", "Ceiling", "Over one frame a call", "Baseline"]
    speed_header += ["Peer frames/s", "Peer"]
    cost_header = [
        "Model",
        "Batch",
        "Peak MB",
        "Per-frame MB",
        "Extraction %",
        "Backbone %",
        "Head %",
        "Snippet ms",
        "Latency ms",
    ]
    spread = "Medians; ± is half the interquartile range. The speed-up is over the fastest per-frame figure."
    latency = "Latency includes the wait for a snippet's frames." if "stages" in rows[0] else ""
    return [
        Table("speed", "Speed", f"{machine} {spread}", speed_header[: len(speeds[0])], speeds),
        Table("cost", "Cost", f"{machine} {latency}", cost_header[: len(costs[0])], costs),
    ]
