"""What a family of runs shows, in sentences computed from its results."""

from collections.abc import Sequence
from statistics import fmean

from scnn.report.comparisons import Family, describe_setting
from scnn.report.intervals import describe_intervals, has_intervals
from scnn.report.results import Result, grouped


def _speedup(runs: Sequence[Result]) -> float:
    return fmean(run["speedup"] for run in runs)


def _listed(items: Sequence[object]) -> str:
    return " and ".join(filter(None, (", ".join(map(str, items[:-1])), str(items[-1]))))


def conclusions(family: Family) -> list[str]:
    """A paragraph for each backbone."""
    has_verdicts = has_intervals(family.model["clips"])
    paragraphs = []
    for cells in grouped(sorted(family.cells, key=lambda cell: (cell[0], cell[1] or 0)), lambda cell: cell[0]):
        name, sizes = cells[0][0], [m for _, m in cells if m is not None]
        sentences = _costs(family, name, sizes)
        if has_verdicts:
            sentences += [*_noise(family, name, sizes), *_skipping(family, name, sizes)]
        for m in sizes:
            runs = family.cells[name, m]
            if _speedup(runs) > runs[0]["ceiling"]:
                sentences.append(
                    f"At m={m} the speed-up is above its ceiling of {runs[0]['ceiling']:.2f}, which counts only "
                    "plain multiplications: the per-frame network moves more memory and, in float32, saves fewer by "
                    "Winograd's convolution, and timings vary."
                )
        paragraphs.append(" ".join([f"{name}:", *sentences]))
    if not has_verdicts:
        paragraphs.append(describe_intervals(family.model["clips"]))
    if family.model["engine"] == "eager" and family.model["m"] is not None:
        paragraphs.append("These speeds are those of the plain layers, which say little about the fast path's.")
    return [describe_setting(family.model), *paragraphs]


def _costs(family: Family, name: str, sizes: list[int]) -> list[str]:
    found = []
    if base := family.cells.get((name, None)):
        score, fps = fmean(run["map"] for run in base), family.fps((name, None))
        gain = f", {_speedup(base):.2f} times the per-frame speed" * (family.model["scheme"] != "snippet")
        found.append(f"{family.reference} scores a mAP of {score:.1f} at {fps:,.0f} frames/s{gain}.")
    for m in sizes:
        change, runs = family.difference((name, m), (name, None)), family.cells[name, m]
        accuracy = (
            f"a change of {change.text('+')} points" if change else f"a mAP of {fmean(r['map'] for r in runs):.1f}"
        )
        found.append(f"m={m} runs at {_speedup(runs):.2f} times the per-frame speed, for {accuracy}.")
    return found


def _noise(family: Family, name: str, sizes: list[int]) -> list[str]:
    found = []
    changes = {m: change for m in sizes if (change := family.difference((name, m), (name, None)))}
    if changes:
        clear = [m for m, change in changes.items() if change.is_clear]
        where = "no m" if not clear else "every m" if len(clear) == len(sizes) else f"m={_listed(clear)} only"
        found.append(f"The gap to {family.reference} exceeds the noise between test videos at {where}.")
    if len(sizes) > 1 and (gap := family.difference((name, sizes[-1]), (name, sizes[0]))):
        verdict = "more than" if gap.is_clear else "within"
        found.append(f"From m={sizes[0]} to m={sizes[-1]} the mAP changes by {gap.text('+')}, {verdict} that noise.")
    if found and min(len(runs) for (own, _), runs in family.cells.items() if own == name) == 1:
        found.append("With one seed, the noise between trainings is unknown.")
    return found


def _skipping(family: Family, name: str, sizes: list[int]) -> list[str]:
    verdicts: dict[str, list[int]] = {}
    for m in sizes:
        if lead := family.lead_over_skipping((name, m)):
            verdict = "ties with" if not lead.is_clear else "loses to" if lead.value > 0 else "beats"
            verdicts.setdefault(verdict, []).append(m)
    parts = [f"{verdict} SCNN at m={_listed(own)}" for verdict, own in verdicts.items()]
    return [f"At the same speed, skipping frames {_listed(parts)}."] if parts else []
