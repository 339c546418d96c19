"""What a dataset holds: counts, box sizes, a contact sheet, and the paper's Figure 1."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import torch

from scnn.canonical.extraction import extract
from scnn.data.clip import Clip, evenly_spaced
from scnn.data.progress import in_parallel
from scnn.data.splits import Split, count_frames, unbroken_runs
from scnn.report.figures import figure
from scnn.video.canvas import Canvas
from scnn.video.frames import resize

SHEET_CLIPS = 24
ZOOMED_SIDE = 600
COLOURS = ((255, 0, 255), (0, 255, 60), (255, 230, 0), (0, 220, 255))
CURVE_CLIPS = 48
CURVE_SIDE = 224


def counts(clips: Sequence[Clip], split: Split | None) -> dict[str, Any]:
    """Count a dataset's frames and labels, as summary.json holds them."""
    categories: Counter[str] = Counter()
    for clip in clips:
        categories[clip.entry.category] += len(clip)
    in_pixels = np.concatenate([np.empty((0, 2)), *(clip.labels.counted.box[:, 2:] for clip in clips)])
    in_fractions = np.concatenate([np.empty((0, 2)), *(clip.labels.counted.box[:, 2:] / clip.size for clip in clips)])
    widths, heights = in_pixels.T
    is_box = widths > 0
    measures = {"width": widths, "height": heights, "percent_of_frame": 100 * in_fractions.prod(1)}
    return {
        "sequences": len(clips),
        "frames": sum(map(len, clips)),
        "boxes": int(is_box.sum()),
        "points": int((widths == 0).sum()),
        "classes": int(np.isnan(widths).sum()),
        "absent": sum(int(clip.labels.labelled.sum()) - len(set(clip.labels.counted.frame)) for clip in clips),
        "unlabelled": sum(int((~clip.labels.labelled).sum()) for clip in clips),
        "categories": dict(sorted(categories.items())),
        "box_sizes": {name: _range(values[is_box]) for name, values in measures.items() if is_box.any()},
        "split": {name: count_frames(segments) for name, segments in (split or {}).items()},
        "clips": [
            {"name": clip.entry.name, "category": clip.entry.category, "frames": len(clip), "size": clip.size}
            for clip in clips
        ],
    }


def _range(values: np.ndarray) -> dict[str, float]:
    low, median, high = np.percentile(values, [0, 50, 100]).round(3).tolist()
    return {"min": low, "median": median, "max": high}


def labels_table(clips: Sequence[Clip]) -> Iterator[list[Any]]:
    """Yield the rows of labels.csv. Every frame has at least one, and one for each of its objects."""
    yield ["sequence", "frame", "state", "id", "label", "x", "y", "w", "h"]
    for clip in clips:
        labels = clip.labels.counted
        ends = np.searchsorted(labels.frame, np.arange(len(clip) + 1))
        for frame in range(len(clip)):
            for row in range(ends[frame], ends[frame + 1]):
                box = ("" if np.isnan(value) else f"{round(value, 2) + 0.0:.10g}" for value in labels.box[row])
                yield [clip.entry.name, frame, "visible", str(labels.id[row]), str(labels.label[row]), *box]
            if ends[frame] == ends[frame + 1]:
                yield [clip.entry.name, frame, "hidden" if clip.labelled[frame] else "unlabelled", *[""] * 6]


def _tile(clip: Clip, _: Event) -> tuple[str, np.ndarray, np.ndarray | None]:
    """Return a title, the clip's first frame that has an object, and the place of that object enlarged."""
    labels = clip.labels.counted
    frame = int(labels.frame[0]) if len(labels.frame) else 0
    pixels = next(islice(clip.entry.frames(), frame, None)).pixels
    height, width = pixels.shape[:2]
    zoom = 400 / max(height, width)
    whole = resize(pixels, max(1, round(height * zoom)), max(1, round(width * zoom)))
    title = f"{clip.entry.name[-36:]}, frame {frame}"
    if not len(labels.frame):
        return title, whole, None
    if labels.has_classes:
        return f"{title}: {labels.label[0]}", whole, None
    box = labels.box[0]
    side = int(min(max(24, 3 * box[2:].max()), height, width))
    left, top = np.clip(box[:2] + box[2:] / 2 - side / 2, 0, (width - side, height - side)).astype(int)
    near = resize(pixels[top : top + side, left : left + side], ZOOMED_SIDE, ZOOMED_SIDE)
    colour = max(COLOURS, key=lambda rgb: np.quantile(np.abs(near.astype(int) - rgb).sum(2), 0.1))  # stands out most
    marked = box if box[2:].any() else box + np.array([-4, -4, 8, 8])
    shown = labels.box[labels.frame == frame] if box[2:].any() else [marked]
    Canvas.of_rgb(whole).boxes((other * zoom, colour, "") for other in shown)
    Canvas.of_rgb(near).boxes([((marked - (left, top, 0, 0)) * ZOOMED_SIDE / side, colour, "")])
    return title, whole, near


def contact_sheet(clips: Sequence[Clip], path: Path) -> None:
    """Draw a labelled frame of some clips, so that a wrong reading of the labels is seen at once."""
    tiles = in_parallel(_tile, evenly_spaced(clips, SHEET_CLIPS), "Drawing")[0]
    columns = max(1, min(3, len(tiles)))
    rows = max(1, -(-len(tiles) // columns))
    with figure(path, (4.6 * columns, 2 * rows)) as drawn:
        places = drawn.subplots(rows, 2 * columns, width_ratios=[16, 9] * columns, squeeze=False).ravel()
        for axes in places:
            axes.axis("off")
        for (title, whole, near), left, right in zip(tiles, places[0::2], places[1::2], strict=False):
            left.imshow(whole)
            left.set_title(title)
            if near is not None:
                right.imshow(near)


def reconstruction_errors(clips: Sequence[Clip], span: int) -> dict[int, float]:
    """Return, by m, the mean absolute error of a snippet rebuilt from m sources, in percent of full scale.

    It takes the first whole snippet of up to 48 clips, at 224 px or the clip's own size if that is smaller.
    """

    def errors(item: tuple[Clip, int], _: Event) -> list[float]:
        clip, start = item
        width, height = (min(CURVE_SIDE, side) for side in clip.size)
        images = [frame.scaled(height, width) for frame in islice(clip.entry.frames(), start, start + span)]
        frames = torch.from_numpy(np.stack(images))[None].float()
        form = extract(frames, span - 1)  # principal sources are nested, so one extraction serves every m
        residual, by_m = frames[0] - form.mean, []
        for source, sens in zip(form.require_sources()[0].T, form.sens[0], strict=True):
            residual -= source.view(-1, 1, 1, 1) * sens
            by_m.append(residual.abs().mean().item() / 2.55)
        return by_m

    starts = [(clip, next((a for a, b in unbroken_runs(clip) if b - a >= span), None)) for clip in clips]
    usable = [(clip, start) for clip, start in starts if start is not None]
    curves = in_parallel(errors, evenly_spaced(usable, CURVE_CLIPS), "Reconstructing")[0]
    return dict(enumerate(np.mean(curves, 0).round(3).tolist(), 1)) if curves else {}


def reconstruction_plot(errors: dict[int, float], span: int, title: str, path: Path) -> None:
    """Plot the errors against m / N, as the paper's Figure 1 does."""
    with figure(path, (6, 4)) as drawn:
        axes = drawn.subplots()
        axes.plot([m / span for m in errors], list(errors.values()), marker="o")
        axes.set(xlabel=f"m / N, at N = {span}", ylabel="Mean absolute error (% of full scale)", title=title)
        axes.set(xlim=(0, 1), ylim=(0, None))
        axes.grid(alpha=0.25)
