"""Work on many items at once, with a progress bar."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from scnn.data.clip import problems_of
from scnn.engine.hardware import usable_cores
from scnn.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Standard output is kept for results, such as JSON. File names are text, never markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def in_parallel(
    work: Callable[[Item, Event], Result], items: Sequence[Item], description: str
) -> tuple[list[Result], list[str]]:
    """Return the results, and every item's problems. Long work should stop once its event is set, as on Ctrl-C.

    Threads suffice: decoding and resizing release the interpreter lock.
    """
    results, problems, cancelled = [], [], Event()
    if not items:
        return [], []
    pool = ThreadPoolExecutor(min(16, usable_cores()))
    try:
        futures = [pool.submit(work, item, cancelled) for item in items]
        for future in track(futures, description, console=console, transient=True, disable=not console.is_terminal):
            try:
                results.append(future.result())
            except UserError as error:
                problems.extend(problems_of(error))
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
    return results, problems


def stop_if(cancelled: Event) -> None:
    """End a piece of work whose event is set."""
    if cancelled.is_set():
        raise InterruptedError
