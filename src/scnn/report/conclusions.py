"""What a family of runs shows, in sentences computed from its results."""

from collections.abc import Iterator, Sequence

from scnn.report.family import Family
from scnn.report.grouping import PAPER_SCHEME
from scnn.report.intervals import describe_intervals, has_intervals
from scnn.report.summary import describe_setting


def _listed(items: Sequence[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def conclusions(family: Family) -> list[str]:
    """Write a paragraph for each backbone."""
    example = family.example
    has_verdicts = has_intervals(example["clips"])
    paragraphs = [describe_setting(*family.runs) + (f" With {family.name}:" if family.name else "")]
    for cells in family.by_backbone():
        backbone, sizes = cells[0][0], [m for _, m in cells if m is not None]
        sentences = list(_costs(family, backbone, sizes))
        if has_verdicts:
            sentences += [*_noise(family, backbone, sizes), *_skipping(family, backbone, sizes)]
        for m in sizes:
            ceiling = family.cells[backbone, m][0]["ceiling"]
            if family.speedup((backbone, m)) > ceiling:
                sentences.append(
                    f"At m={m} the speed-up is above its ceiling of {ceiling:.2f}, which counts only plain "
                    "multiplications: the per-frame network moves more memory and, in float32, saves fewer by "
                    "Winograd's convolution, and timings vary."
                )
        paragraphs.append(" ".join([f"{backbone}:", *sentences]))
    if example["clips"] and not has_verdicts:
        paragraphs.append(describe_intervals(example["clips"]))
    if example["engine"] == "eager" and example["m"] is not None:
        paragraphs.append("These speeds are those of the plain layers, which say little about the fast path's.")
    return paragraphs


def _costs(family: Family, backbone: str, sizes: list[int]) -> Iterator[str]:
    metric, baseline = family.example["metric_name"], (backbone, None)
    if baseline in family.cells:
        speed = f"{family.fps(baseline):,.0f} frames/s"
        if family.example["scheme"] != PAPER_SCHEME:
            speed += f", {family.speedup(baseline):.2f} times the per-frame speed"
        yield f"{family.reference} scores {family.score(baseline):.1f} {metric} at {speed}."
    for m in sizes:
        cell = (backbone, m)
        change = family.difference(cell, baseline)
        accuracy = f"a change of {change.text('+')} points" if change else f"{family.score(cell):.1f} {metric}"
        yield f"m={m} runs at {family.speedup(cell):.2f} times the per-frame speed, for {accuracy}."


def _noise(family: Family, backbone: str, sizes: list[int]) -> list[str]:
    sentences = []
    changes = {m: change for m in sizes if (change := family.difference((backbone, m), (backbone, None)))}
    if changes:
        clear = [m for m, change in changes.items() if change.is_clear]
        where = "no m"
        if clear:
            where = "every m" if len(clear) == len(sizes) else f"m={_listed(clear)} only"
        sentences.append(f"The gap to {family.reference} exceeds the noise between test videos at {where}.")
    if len(sizes) > 1 and (gap := family.difference((backbone, sizes[-1]), (backbone, sizes[0]))):
        metric, verdict = family.example["metric_name"], "more than" if gap.is_clear else "within"
        clause = f"the {metric} changes by {gap.text('+')}"
        sentences.append(f"From m={sizes[0]} to m={sizes[-1]} {clause}, {verdict} that noise.")
    if sentences and any(len(runs) == 1 for (name, _), runs in family.cells.items() if name == backbone):
        sentences.append("With one seed, the noise between trainings is unknown.")
    return sentences


def _skipping(family: Family, backbone: str, sizes: list[int]) -> list[str]:
    verdicts: dict[str, list[int]] = {}
    for m in sizes:
        if lead := family.lead_over_skipping((backbone, m)):
            clear_verdict = "loses to" if lead.value > 0 else "beats"
            verdicts.setdefault(clear_verdict if lead.is_clear else "ties with", []).append(m)
    clauses = [f"{verdict} SCNN at m={_listed(values)}" for verdict, values in verdicts.items()]
    return [f"At the same speed, skipping frames {_listed(clauses)}."] if clauses else []
