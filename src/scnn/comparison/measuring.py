"""Timing each method on the same frames, and counting its agreement with the reference."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd
from rich.progress import Progress

from scnn.agreement.base import Agreement, Tally
from scnn.agreement.outputs import agreement_for
from scnn.comparison.samples import Samples
from scnn.comparison.subject import STEPS, Method, Subject
from scnn.data.progress import console
from scnn.errors import UserError
from scnn.evaluation.contest import FrameInMemory
from scnn.tasks import Detections


@dataclass
class Trial:
    """A method on every k-th frame, with what has been measured so far."""

    method: Method
    every: int
    key_frames: int  # of each stretch. They fill whole snippets, as they would in a long video
    seconds: float = 0.0
    tally: Tally = field(default_factory=Counter)

    @property
    def frames(self) -> int:
        """The frames of a stretch that it answers, from its first key frame to its last."""
        return (self.key_frames - 1) * self.every + 1

    def run(self, stretch: list[FrameInMemory]) -> list[Detections]:
        """Return each frame's detections, and add the time that they took."""
        start = time.perf_counter()
        answers = [detections for _, detections in self.method.stream(stretch[: self.frames], self.every)]
        self.seconds += time.perf_counter() - start
        return answers


class Comparison(NamedTuple):
    """The rows, of which the first is the reference, with what a caption must say of them."""

    rows: pd.DataFrame
    measure: str
    scored_frames: int


def _trials_of(method: Method, length: int) -> list[Trial]:
    """List a method's steps of skipping for stretches of this length. A step needs a whole snippet, and a gap."""
    trials = [Trial(method, every, len(range(0, length, every)) // method.span * method.span) for every in STEPS]
    return [trial for trial in trials if trial.key_frames > 1]


def _warmed_up(method: Method, stretch: list[FrameInMemory]) -> list[Trial]:
    """Compile a method's kernels, let the library prepare each size of batch, and return the method's trials."""
    if not (trials := _trials_of(method, len(stretch))):
        raise UserError(f"a snippet takes {method.span} frames, and the video has {len(stretch)}")
    for trial in trials:
        deque(method.stream(stretch[: trial.frames], trial.every), maxlen=0)
    return trials


def _trials_that_run(subject: Subject, stretch: list[FrameInMemory], progress: Progress) -> list[Trial]:
    """Return all methods' trials, the reference's first. Any other method that fails is left out with a note."""
    trials: list[Trial] = []
    for method in progress.track(subject.methods, description="Compiling"):
        try:
            trials += _warmed_up(method, stretch)
        except UserError as error:
            if not trials:
                raise
            subject.notes.append(f"{method.label} is left out: {error}.")
    return trials


def measure(subject: Subject, samples: Samples) -> Comparison:
    """Run all methods on one stretch after the other, so that a change in the machine's speed hits them alike."""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        for stretches, stretch in enumerate(samples.read(subject.size, subject.needs_originals), 1):
            if stretches == 1:
                trials = _trials_that_run(subject, stretch, progress)
                scored = min(trial.frames for trial in trials) - 1  # without the last key frame, which favours skipping
                bar = progress.add_task(
                    "Comparing", total=len(samples.starts) * sum(trial.key_frames for trial in trials)
                )
            for trial in trials:
                answers = trial.run(stretch)[:scored]
                if trial is trials[0]:
                    reference, agreement = answers, agreement_for(answers[0], subject.threshold)
                for found, wanted in zip(answers, reference, strict=True):
                    trial.tally.update(agreement.tally(found, wanted))
                progress.advance(bar, trial.key_frames)
            if not console.is_terminal:
                console.print(f"Compared sample {stretches} of {len(samples.starts)}")
    return Comparison(_rows(subject, trials, agreement, stretches), agreement.name, stretches * scored)


def _rows(subject: Subject, trials: list[Trial], agreement: Agreement, stretches: int) -> pd.DataFrame:
    if agreement.score(trials[0].tally) is None:
        raise UserError(
            "the model finds nothing in the sampled frames, so there is nothing to agree on. "
            "Check its preprocessing, lower conf=, or raise samples="
        )
    rows = pd.DataFrame(
        {
            "method": trial.method.label,
            "detect_every": trial.every,
            "agreement": agreement.score(trial.tally),
            "fps": stretches * trial.key_frames * trial.every / trial.seconds,
            "usage": subject.usage(trial.method, trial.every),
        }
        for trial in trials
    )
    rows.insert(4, "speedup", rows["fps"] / rows["fps"][0])
    fastest_first = rows.sort_values("fps", ascending=False)["agreement"]
    rows.insert(5, "best", fastest_first > fastest_first.cummax().shift(fill_value=-float("inf")))
    return rows
