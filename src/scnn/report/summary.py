"""One run's result in words."""

from pathlib import Path

from scnn.report.results import Result
from scnn.report.table import one_line

GUESSES = {"mean_box": "the mean training box", "last_box": "each clip's last training box"}
GUESSES["mean_point"] = "the mean training point"
SCORES = {
    "ap": "AP {:.1f}",
    "hit_rate": "hit rate {:.1f}",
    "mean_iou": "mean IoU {:.1f}",
    "map_fitted": "mAP of fitted boxes {:.1f}",
    "median_error": "median error {:.1f} px",
}


def describe_size(result: Result) -> str:
    return f"size={result['size']} ({result['pixels']} px, width x{result['channels']:g})"


def describe_data(result: Result) -> str:
    place = f" at {Path(result['data_root']).name}" if result["data_root"] else ""
    if result.get("labels_are_predictions"):
        place += " with a detector's output as labels"
    return f"data={result['data']}{place}{' (synthetic)' * result['synthetic']}, {result['split']}"


def _precision_and_recall(scores: Result) -> str:
    names = {"precision": "precision", "recall": "recall", "f1": "F1"}
    return ", ".join(f"{name} {scores[key]:.1f}" for key, name in names.items() if scores[key] is not None)


def accuracy_lines(result: Result) -> list[str]:
    others = [wording.format(result[key]) for key, wording in SCORES.items() if key in result]
    lines = [
        f"mAP {result['map']:.1f}, {', '.join(others)}; on {result['frames']} frames. mAP is {result['metric']}",
        "by category: " + ", ".join(f"{one_line(name)} {value:.1f}" for name, value in result["categories"].items()),
    ]
    if presence := result.get("presence"):
        lines.append(f"from confidence {presence['threshold']:.2f}: {_precision_and_recall(presence)}")
        if absent := presence["absent_frames"]:
            lines[-1] += f"; false alarms in {presence['false_alarms']:.1f}% of {absent} frames without a target"
    if tracknet := result.get("tracknet"):
        lines.append(f"as TrackNet counts, where a wrong point is no miss: {_precision_and_recall(tracknet)}")
    for name, scores in result["blind"].items():
        others = [wording.format(scores[key]) for key, wording in SCORES.items() if key in scores]
        lines.append(f"blind guess, {GUESSES.get(name, name)}: mAP {scores['map']:.1f}, {', '.join(others)}")
    return lines


def shortening(asked: Result, result: Result) -> list[str]:
    ran = {"scnn.N": result["N"], "detect_every": result["detect_every"]}
    return [
        f"the clips are too short for {key}={asked[key]}; every figure here is for {key}={value}"
        for key, value in ran.items()
        if asked.get(key, value) != value and (key != "scnn.N" or result["m"] is not None)
    ]


def doubts(result: Result) -> list[str]:
    """Says so if the detector is no better than a guess that never sees a pixel."""
    if not result["blind"] or all(result["hit_rate"] > own["hit_rate"] for own in result["blind"].values()):
        return []
    choices = result["choices"]
    causes = {
        f"the target is only {result['target_pixels']:.0f} px at the input; raise size.height and size.width": (
            0 < result["target_pixels"] < 6
        ),
        "the single-cell head seldom finds small targets; try head=grid": result["head"] == "single_cell",
        "it had little training; raise recipe.epochs": result["train_frames"] + result["init_frames"] < 10_000,
        "it started from random weights; try backbone.weights=": not (choices["backbone.weights"] or choices["init"]),
    }
    cause = next((text for text, holds in causes.items() if holds), "the test frames differ from the training frames")
    return [f"WARNING: this is no better than a blind guess. Likely cause: {cause}"]


def summary(result: Result, checkpoint: Path) -> str:
    lines = accuracy_lines(result) + shortening(result["choices"], result) + doubts(result)
    if "fps" in result:
        lines += [
            f"{result['fps']:.0f} frames/s on {result['hardware']} ({result['engine']}, {result['precision']})",
            f"{result['speedup']:.2f}x the batched per-frame network, against a ceiling of {result['ceiling']:.2f}x"
            + " for its multiplications alone" * (result["speedup"] > result["ceiling"]),
            f"an answer waits for at most {result['delay']} later frames",
        ]
        if result["engine"] == "eager" and result["m"] is not None:
            lines.append(
                "that is the speed of the plain layers; the fast path, which needs a C++ compiler, gains far more"
            )
    lines += [
        f"trained on {result['train_frames']:,} frames in {result['train_seconds']:.0f} s, "
        f"{result['data_wait']:.0f}% of it waiting for data",
        f"checkpoint: {checkpoint}",
    ]
    return "\n  ".join([f"Test on {describe_data(result)}, {describe_size(result)}", *lines])
