"""One run's result in words."""

from pathlib import Path

from scnn.report.results import Result, headline
from scnn.report.table import one_line

BASELINES = {
    "mean_box": "the mean training box",
    "last_box": "each clip's last training box",
    "mean_point": "the mean training point",
}
WORDINGS = {
    "ap": "AP {:.1f}",
    "hit_rate": "hit rate {:.1f}",
    "mean_iou": "mean IoU {:.1f}",
    "map_fitted": "mAP of fitted boxes {:.1f}",
    "median_error": "median error {:.1f} px",
}


def describe_size(result: Result) -> str:
    """Name a run's input size, and its backbone's width if `size.channels` sets that."""
    width = "" if result["channels"] is None else f", width x{result['channels']:g}"
    return f"size={result['size']} ({result['pixels']} px{width})"


def describe_data(result: Result) -> str:
    """Name a run's data and its split."""
    text = f"data={result['data']}"
    if result["data_root"] and Path(result["data_root"]).name != result["data"]:
        text += f" at {Path(result['data_root']).name}"
    if result.get("labels_are_predictions"):
        text += " with a detector's output as labels"
    if result["synthetic"]:
        text += " (synthetic)"
    return f"{text}, {result['split']}"


def describe_setting(*results: Result) -> str:
    """Name the data and the machine of some runs, and as much of their size and precision as they share."""
    values = {key: {run[key] for run in results} for key in ("size", "pixels", "channels", "hardware", "precision")}
    shared = {key: found.pop() if len(found) == 1 else None for key, found in values.items()}
    parts = [describe_data(results[0])]
    if shared["size"] and shared["pixels"]:
        parts.append(describe_size(shared))
    parts.append(", ".join(filter(None, [shared["hardware"], shared["precision"]])))
    return "; ".join(parts) + "."


def plain_title(result: Result) -> str:
    """Name a run's data in words, for a figure."""
    data = f"the synthetic {result['data']} data" if result["synthetic"] else f"the {result['data']} data"
    return f"Test on {data}: {result['split']}"


def _scores(result: Result, scores: Result) -> str:
    """Write the headline and the further scores of a result, or of one of its trivial baselines."""
    words = [f"{result['metric_name']} {scores[result['metric_key']]:.1f}"]
    for key in result["other_scores"]:
        if key in scores:
            words.append(WORDINGS[key].format(scores[key]) if key in WORDINGS else f"{key} {scores[key]:.1f}")
    return ", ".join(words)


def _precision_and_recall(scores: Result) -> str:
    names = {"precision": "precision", "recall": "recall", "f1": "F1"}
    return ", ".join(f"{name} {scores[key]:.1f}" for key, name in names.items() if scores[key] is not None)


def accuracy_lines(result: Result) -> list[str]:
    """Write a result's scores, and those of the trivial baselines."""
    lines = [f"{_scores(result, result)}; on {result['frames']} frames. {result['metric_name']} is {result['metric']}"]
    if categories := [f"{one_line(name)} {score:.1f}" for name, score in result["categories"].items()]:
        lines.append(f"by category: {', '.join(categories)}")
    if by_motion := result.get("motion"):
        bins = [f"{name} {scores['score']:.1f} ({scores['frames']} frames)" for name, scores in by_motion.items()]
        lines.append(f"by the target's motion: {', '.join(bins)}")
    if presence := result.get("presence"):
        lines.append(f"from confidence {presence['threshold']:.2f}: {_precision_and_recall(presence)}")
        if absent := presence["absent_frames"]:
            lines[-1] += f"; false alarms in {presence['false_alarms']:.1f}% of {absent} frames without a target"
    if tracknet := result.get("tracknet"):
        lines.append(f"as TrackNet counts, where a wrong point is no miss: {_precision_and_recall(tracknet)}")
    if "moving_cells" in result:
        lines.append(
            f"at scheme.threshold={result['motion_threshold']} scheme.margin={result['margin']}, "
            f"{result['moving_cells']:.1f}% of the cells were computed, "
            f"counting the {result['dense_snippets']:.0f}% of snippets that took the dense path"
        )
    for name, scores in result["blind"].items():
        lines.append(f"trivial baseline, {BASELINES.get(name, name)}: {_scores(result, scores)}")
    return lines


def shortening(asked: Result, result: Result) -> list[str]:
    """Say so if short clips lowered `scnn.N` or `detect_every` below what was asked for."""
    ran = {"detect_every": result["detect_every"]}
    if result["m"] is not None:
        ran = {"scnn.N": result["N"]} | ran
    return [
        f"the clips are too short for {key}={asked[key]}; every figure here is for {key}={value}"
        for key, value in ran.items()
        if asked.get(key, value) != value
    ]


def doubts(result: Result) -> list[str]:
    """Warn if the detector is no better than a baseline that never sees a pixel, and name the likeliest cause."""
    if all(headline(result) > scores[result["metric_key"]] for scores in result["blind"].values()):
        return []
    choices, pixels = result["choices"], result["target_pixels"] or 0
    if 0 < pixels < 6:
        cause = f"the target is only {pixels:.0f} px at the input; raise size.height and size.width"
    elif result["head"] == "single_cell":
        cause = "the single-cell head seldom finds small targets; try head=grid"
    elif result["train_frames"] + result["init_frames"] < 10_000:
        cause = "it had little training; raise recipe.epochs"
    elif not (choices["backbone.weights"] or choices["init"]):
        cause = "it started from random weights; try backbone.weights="
    else:
        cause = "the test frames differ from the training frames"
    return [f"WARNING: this is no better than a trivial baseline. Likely cause: {cause}"]


def _speed_lines(result: Result) -> list[str]:
    speedup = f"{result['speedup']:.2f}x the batched per-frame network, against a ceiling of {result['ceiling']:.2f}x"
    if result["speedup"] > result["ceiling"]:
        speedup += " for its multiplications alone"
    lines = [
        f"{result['fps']:.0f} frames/s on {result['hardware']} ({result['engine']}, {result['precision']})",
        speedup,
        f"the latency is at most {result['delay']} frames",
    ]
    if result["engine"] == "eager" and result["m"] is not None and result["norm"] == "batch":
        lines.append("that is the speed of the plain layers; the fast path, which needs a C++ compiler, gains far more")
    return lines


def summary(result: Result, checkpoint: Path) -> str:
    """Write what a finished run prints."""
    lines = accuracy_lines(result) + shortening(result["choices"], result) + doubts(result)
    if "fps" in result:
        lines += _speed_lines(result)
    lines += [
        f"trained on {result['train_frames']:,} frames in {result['train_seconds']:.0f} s, "
        f"{result['data_wait']:.0f}% of it waiting for data",
        f"checkpoint: {checkpoint}",
    ]
    return "\n  ".join([f"Test on {describe_data(result)}, {describe_size(result)}", *lines])
