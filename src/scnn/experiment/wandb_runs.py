"""Weights & Biases: one run for each job, and one for each report."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from netrc import NetrcParseError, netrc
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from scnn.errors import UserError, first_line
from scnn.experiment.config.schema import Wandb, flatten
from scnn.experiment.run import Run

if TYPE_CHECKING:
    from scnn.report.building import Report

HIDDEN_KEYS = ("sweep.", "wandb.", "logger.")  # a logger's arguments may hold its key


@contextmanager
def tracked(settings: Wandb, outputs: Path, **run: Any) -> Iterator[Any]:
    """Yield a W&B run, which is marked as failed if the block raises, or None if W&B is disabled."""
    if (os.environ.get("WANDB_MODE") if settings.mode == "auto" else settings.mode) == "disabled":
        yield None
        return
    outputs = outputs.expanduser().resolve()
    outputs.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    for name in ("DATA", "CACHE", "ARTIFACT"):
        os.environ.setdefault(f"WANDB_{name}_DIR", str(outputs / "cache" / "wandb"))
    import wandb

    mode: Any = _automatic_mode() if settings.mode == "auto" else settings.mode
    # W&B's defaults would upload the console, the machine's details and the state of the git checkout.
    private = wandb.Settings(silent=True, console="off", disable_git=True, save_code=False, x_disable_meta=True)
    try:
        wandb_run = wandb.init(
            project=settings.project, entity=settings.entity, dir=outputs, mode=mode, settings=private, **run
        )
    except wandb.Error as error:
        raise UserError(f"W&B: {first_line(error)}. Use wandb.mode=offline, or log in") from error
    upload = shlex.join(["wandb", "sync", str(Path(wandb_run.dir).parent)])
    place = f"offline; upload with: {upload}" if wandb_run.offline else wandb_run.url
    print(f"W&B: {place}", flush=True)
    exit_code = 1
    try:  # the run's `with` would print a traceback for a user's mistake
        yield wandb_run
        exit_code = 0
    finally:
        wandb_run.finish(exit_code)


def _automatic_mode() -> str:
    import wandb

    settings = wandb.setup().settings
    logged_in = settings.api_key or settings.identity_token_file or _has_stored_key(settings.base_url)
    return "online" if logged_in and settings.mode == "online" else "offline"


def _has_stored_key(address: str) -> bool:
    """Look where `wandb login` files its key, which is under the host with its port."""
    path = Path(os.environ.get("NETRC", "~/.netrc")).expanduser()
    try:
        return netrc(path).authenticators(urlsplit(address).netloc) is not None
    except (OSError, NetrcParseError):
        return False


def track(run: Run) -> Any:
    """Start a job's W&B run with its resolved config. A group's key holds its choice's name, as a W&B sweep sets it."""
    config = run.config
    values = {key: value for key, value in flatten(asdict(config)).items() if not key.startswith(HIDDEN_KEYS)}
    values |= run.names | {"variant": config.sweep.variant, "folder": run.folder.name}
    return tracked(
        config.wandb, config.cache.parent, name=run.name, group=config.wandb.group, job_type="train", config=values
    )


def log_result(wandb_run: Any, result: dict[str, Any]) -> None:
    """Put a result's numbers in the run's summary."""
    shown = {key: value for key, value in result.items() if isinstance(value, int | float) or key == "hardware"}
    for group in ("categories", "validation", "presence", "tracknet"):
        shown |= {f"{group}/{name}": value for name, value in result.get(group, {}).items() if name != "curve"}
    wandb_run.summary.update(shown | flatten(result["blind"], "blind/"))


def log_images(wandb_run: Any, key: str, images: list[tuple[Any, str]]) -> None:
    """Log images, each given as its pixels and its caption."""
    import wandb

    wandb_run.log({key: [wandb.Image(pixels, caption=caption) for pixels, caption in images]})


def log_report(settings: Wandb, outputs: Path, report: "Report", group: str | None) -> None:
    """Log a report's tables, figures and conclusions as one more run of the group."""
    with tracked(settings, outputs, name="report", job_type="report", group=group) as wandb_run:
        if wandb_run is None:
            return
        import wandb

        logged: dict[str, Any] = {path.stem + "_figure": wandb.Image(str(path)) for path in report.figures}
        logged["conclusions"] = wandb.Table(
            columns=["text"], data=[[text] for text in report.conclusions + report.notes]
        )
        logged["captions"] = wandb.Table(
            columns=["table", "caption"], data=[[table.name, table.caption] for table in report.tables]
        )
        for table in report.tables:
            logged[table.name] = wandb.Table(columns=list(table.header), data=table.rows, allow_mixed_types=True)
        for chart in report.charts:
            draw = wandb.plot.scatter if chart.kind == "scatter" else wandb.plot.bar
            source = wandb.Table(columns=list(chart.header), data=chart.rows)
            logged[chart.name] = draw(source, chart.header[0], chart.header[1], title=chart.title)
        wandb_run.log(logged)
