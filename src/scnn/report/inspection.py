"""What a dataset holds: counts, box sizes, a contact sheet, and the paper's Figure 1."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import numpy as np
import torch

from scnn.canonical.extraction import extract
from scnn.data.clip import Clip
from scnn.data.footage import resize
from scnn.data.progress import in_parallel
from scnn.data.splits import Split, unbroken_runs
from scnn.report.figures import figure
from scnn.tasks.box.drawing import LABELLED, with_box

SHEET_CLIPS = 24
CURVE_CLIPS = 48
CURVE_SIDE = 224
Item = TypeVar("Item")


def counts(clips: Sequence[Clip], split: Split | None) -> dict[str, Any]:
    categories: Counter[str] = Counter()
    for clip in clips:
        categories[clip.entry.category] += len(clip)
    sizes = np.concatenate([np.empty((0, 4)), *(np.c_[clip.boxes[:, 2:], clip.targets()[:, 2:]] for clip in clips)])
    shown = sizes[~np.isnan(sizes[:, 0])]
    measures = {"width": shown[:, 0], "height": shown[:, 1], "percent_of_frame": 100 * shown[:, 2] * shown[:, 3]}
    return {
        "sequences": len(clips),
        "frames": len(sizes),
        "absent": len(sizes) - len(shown),
        "categories": dict(sorted(categories.items())),
        "box_sizes": {
            name: dict(
                zip(("min", "median", "max"), np.percentile(values, [0, 50, 100]).round(3).tolist(), strict=True)
            )
            for name, values in measures.items()
            if len(values)
        },
        "split": {part: sum(stop - start for _, start, stop in segments) for part, segments in (split or {}).items()},
        "clips": [
            {"name": clip.entry.name, "category": clip.entry.category, "frames": len(clip), "size": clip.size}
            for clip in clips
        ],
    }


def _spread_over(items: Sequence[Item], count: int) -> list[Item]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int)) if items]


def contact_sheet(clips: Sequence[Clip], path: Path) -> None:
    def tile(clip: Clip, _: Event) -> tuple[str, np.ndarray]:
        frame = int(np.isnan(clip.boxes[:100, 0]).argmin())
        pixels = next(islice(clip.entry.frames(), frame, None)).pixels
        zoom = 400 / max(clip.size)
        small = resize(pixels, max(1, round(clip.size[1] * zoom)), max(1, round(clip.size[0] * zoom)))
        return f"{clip.entry.name[-40:]}, frame {frame}", with_box(small, clip.boxes[frame] * zoom, LABELLED)

    tiles = in_parallel(tile, _spread_over(clips, SHEET_CLIPS), "Drawing")[0]
    columns = max(1, min(4, len(tiles)))
    rows = max(1, -(-len(tiles) // columns))
    with figure(path, (3.2 * columns, 2.2 * rows)) as drawn:
        for place, (title, pixels) in enumerate(tiles, 1):
            axes = drawn.add_subplot(rows, columns, place, title=title)
            axes.imshow(pixels)
            axes.axis("off")


def reconstruction_errors(clips: Sequence[Clip], span: int) -> dict[int, float]:
    """By m: the mean absolute error of a snippet rebuilt from m sources, in percent of full scale.

    It takes the first whole snippet of up to 48 clips, at 224 px or the clip's own size if that is smaller.
    """

    def errors(item: tuple[Clip, int], _: Event) -> list[float]:
        clip, start = item
        width, height = (min(CURVE_SIDE, side) for side in clip.size)
        images = [resize(frame.pixels, height, width) for frame in islice(clip.entry.frames(), start, start + span)]
        frames = torch.from_numpy(np.stack(images))[None].float()
        form = extract(frames, span - 1)  # principal sources are nested, so one extraction serves every m
        residual, found = frames[0] - form.mean, []
        for source, sens in zip(form.require_sources()[0].T, form.sens[0], strict=True):
            residual -= source.view(-1, 1, 1, 1) * sens
            found.append(residual.abs().mean().item() / 2.55)
        return found

    starts = [(clip, next((a for a, b in unbroken_runs(clip) if b - a >= span), None)) for clip in clips]
    usable = [(clip, start) for clip, start in starts if start is not None]
    curves = in_parallel(errors, _spread_over(usable, CURVE_CLIPS), "Reconstructing")[0]
    return dict(enumerate(np.mean(curves, 0).round(3).tolist(), 1)) if curves else {}


def reconstruction_plot(errors: dict[int, float], span: int, title: str, path: Path) -> None:
    with figure(path, (6, 4)) as drawn:
        axes = drawn.subplots()
        axes.plot([m / span for m in errors], list(errors.values()), marker="o")
        axes.set(xlabel=f"m / N, at N = {span}", ylabel="Mean absolute error (% of full scale)", title=title)
        axes.set(xlim=(0, 1), ylim=(0, None))
        axes.grid(alpha=0.25)
