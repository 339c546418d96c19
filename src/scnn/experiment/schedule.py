"""Which of a sweep's runs can start, which are done, and which failed."""

from collections.abc import Sequence
from pathlib import Path

from scnn.experiment.job import Run
from scnn.experiment.preflight import parent_of


class Schedule:
    """With `timed` off, a run counts as done once it is trained and tested."""

    def __init__(self, runs: Sequence[Run], timed: bool = True) -> None:
        self.timed, self.total = timed, len(runs)
        self.waiting = {run: parent_of(run, runs) if run.job.needs else None for run in runs}
        self.located: dict[Run, Run] = {}  # each run with its real starting checkpoint, which its folder depends on
        self.ready: list[Run] = []
        self.failures: dict[Path | str, str] = {}
        self.trained = 0

    def is_done(self, run: Run) -> bool:
        return run.result.exists() or (not self.timed and run.untimed.exists())

    def advance(self) -> None:
        """Move the runs whose parent has ended to `ready`, and drop those that are done."""
        for run, parent in list(self.waiting.items()):
            start = self.located.get(parent) if parent else None
            if parent is not None and (start is None or not self.is_done(start)):
                if parent not in self.waiting and (start is None or start.folder in self.failures):
                    self.failures[f"{run.job.name} {run.job.point}"] = (
                        f"{run.job.name}: {run.job.needs} failed before it"
                    )
                    del self.waiting[run]
                continue
            del self.waiting[run]
            located = run if start is None else Run(run.job.starting_from(start.best))
            if any(located.folder == other.folder for other in self.located.values()):
                self.total -= 1  # as the per-frame column is, under two rules
            else:
                self.ready.append(located)
            self.located[run] = located
        for run in [run for run in self.ready if self.is_done(run)]:
            print(f"{run.job.name}: already finished, skipped", flush=True)
            self.ready.remove(run)

    def ended(self, run: Run, failure: str | None) -> None:
        if self.is_done(run):
            self.trained += 1
        else:
            self.failures[run.folder] = f"{run.job.name}: {failure or 'it left no result'} ({run.folder})"
            print(f"FAILED {self.failures[run.folder]}", flush=True)
