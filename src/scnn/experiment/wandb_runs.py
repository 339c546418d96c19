"""Weights & Biases: one run for each job, and one for each report."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scnn.experiment.config.schema import Wandb, flatten
from scnn.experiment.run import Run
from scnn.experiment.wandb_client import despite_a_lost_server, tracked
from scnn.files import read_json, write_json

if TYPE_CHECKING:
    from scnn.report.building import Report

HIDDEN_KEYS = ("sweep.", "wandb.", "logger.")  # a logger's arguments may hold its key


def _places_file(run: Run) -> Path:
    """The file that lists the W&B groups which have a run's result."""
    return run.folder / ".wandb-groups.json"


def _place(settings: Wandb) -> list[str | None]:
    return [settings.entity, settings.project, settings.group]


def is_missing_from_its_group(run: Run) -> bool:
    """Tell whether a sweep reuses a run that W&B has only elsewhere, or not at all."""
    settings = run.config.wandb
    return settings.group is not None and _place(settings) not in read_json(_places_file(run)).get("places", [])


def track(run: Run) -> Any:
    """Start a job's W&B run with its resolved config. A group's key holds its choice's name, as a W&B sweep sets it."""
    config = run.config
    values = {key: value for key, value in flatten(asdict(config)).items() if not key.startswith(HIDDEN_KEYS)}
    values |= run.names | {"variant": config.sweep.variant, "folder": run.folder.name}
    return tracked(
        config.wandb, config.cache.parent, name=run.name, group=config.wandb.group, job_type="train", config=values
    )


def log_result(wandb_run: Any, run: Run, result: dict[str, Any]) -> None:
    """Put a result's numbers in the W&B run's summary, and its best checkpoint among the artifacts."""
    test_keys = (result["metric_key"], *result["other_scores"], "frames")
    summary = {key: value for key, value in result.items() if key not in test_keys and isinstance(value, int | float)}
    test = {key: result[key] for key in (*test_keys, "categories", "presence", "tracknet", "blind") if key in result}
    test["motion"] = {name: scores["score"] for name, scores in result["motion"].items()}
    summary |= flatten({"val": result["validation"], "test": test}, separator="/")
    summary = {key: value for key, value in summary.items() if not isinstance(value, list)}
    wandb_run.summary.update(summary | {"hardware": result.get("hardware")})
    artifact_name = re.sub(r"[^a-zA-Z\d_.-]", "_", run.folder.name)[-128:]
    with despite_a_lost_server():
        wandb_run.log_artifact(str(run.best), name=artifact_name, type="model")
        places = read_json(_places_file(run)).get("places", [])
        write_json(_places_file(run), {"places": [*places, _place(run.config.wandb)]})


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

        logged: dict[str, Any] = {
            f"{path.stem}_figure": wandb.Image(str(path), caption=caption) for path, caption in report.figures.items()
        }
        logged["conclusions"] = wandb.Table(
            columns=["text"], data=[[text] for text in report.conclusions + report.notes]
        )
        logged["captions"] = wandb.Table(
            columns=["table", "caption"],
            data=[[table.name, f"{table.title}. {table.caption}"] for table in report.tables],
        )
        for table in report.tables:
            records = table.as_numbers()
            columns: list[Any] = list(dict.fromkeys(column for record in records for column in record))
            rows = [[record.get(column) for column in columns] for record in records]
            has_config_values = table.name.startswith(("runs", "methods"))  # a key may be a number or text
            logged[table.name] = wandb.Table(columns=columns, data=rows, allow_mixed_types=has_config_values)
        for chart in report.charts:
            draw = wandb.plot.scatter if chart.kind == "scatter" else wandb.plot.bar
            source = wandb.Table(columns=list(chart.header), data=chart.rows)
            logged[chart.name] = draw(source, chart.header[0], chart.header[1], title=chart.title)
        with despite_a_lost_server():
            wandb_run.log(logged)
