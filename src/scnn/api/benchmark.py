"""Timing detectors beside the fastest per-frame network."""

from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from scnn.api.arguments import Arguments, EngineOptions, RunningOptions
from scnn.comparison.samples import in_memory
from scnn.data import demo
from scnn.data.progress import console
from scnn.engine.engine import Engine
from scnn.errors import UserError, require_choice
from scnn.evaluation import benchmark, peers
from scnn.evaluation.contest import FrameInMemory, Peers, Setting
from scnn.experiment.config import overrides as syntax
from scnn.experiment.config.compose import Composer, allow_imports
from scnn.experiment.config.facts import Facts
from scnn.experiment.config.resolve import detector_spec, resolve_model
from scnn.experiment.run import starting_detector
from scnn.inference.sources import frames_of
from scnn.model.checkpoint import Checkpoint
from scnn.report.grouping import grouped

CONFIG_KEYS = ("backbone", "scnn", "scheme", "head", "task", "size", "input", "detect_every")
CHECKPOINT_KEYS = ("scnn", "scheme", "detect_every")
FOOTAGE_FRAMES = 64
MOST_FOOTAGE_FRAMES = 256  # of a source, for a scheme whose speed depends on what it shows


@dataclass
class Options(EngineOptions):
    """The options of `scnn benchmark`."""

    checkpoint: str | None = None
    source: str | None = None
    mode: str = "inference"
    baseline: str = "all"
    peers: Any = "auto"
    batch: int | None = None
    rounds: int = 7
    frame_rate: float = 30.0
    trust: bool = False
    json: bool = False

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, ("inference", "training"))
        require_choice("baseline", self.baseline, ("all", "quick"))
        require_choice("peers", str(self.peers).lower(), ("auto", "true", "false"))
        if self.rounds < 2 or (self.batch is not None and self.batch < 1) or not self.frame_rate > 0:
            raise UserError("rounds must be at least 2, and batch and frame_rate positive")


def run_benchmark(options: Options, overrides: list[str], config_dir: Path | None) -> list[dict[str, Any]]:
    """Return a row for each combination of the overrides, as `json=true` prints them."""
    engine = options.make_engine("compiled")
    if options.trust:
        allow_imports(config_dir)
    if options.checkpoint:
        named = _from_checkpoint(Checkpoint.read(Path(options.checkpoint).expanduser(), options.trust), overrides)
    else:
        named = _from_configs(Composer.of(config_dir), overrides, options.outputs)
    rows, other_runtimes = [], _peers(options, engine)
    for group in grouped(named, lambda item: (item[0], repr(item[1].detector.spec.baseline))):
        backbone, settings = group[0][0], [setting for _, setting in group]
        spec = settings[0].detector.spec
        console.print(f"Timing {backbone} at {spec.width}x{spec.height} px")
        clip = _clip(options.source, settings)
        frames = torch.stack([frame.pixels for frame in clip[:FOOTAGE_FRAMES]])
        if options.mode == "training":
            measured = [
                benchmark.training_row(setting.detector, engine, frames, options.batch or 16, options.rounds)
                for setting in settings
            ]
        else:
            measured = benchmark.inference_rows(
                [setting._replace(clips=[clip]) for setting in settings],
                engine,
                frames,
                rounds=options.rounds,
                exhaustive=options.baseline == "all",
                frame_rate=options.frame_rate,
                batch_frames=options.batch,
                peers=other_runtimes,
            )
        rows += [{"backbone": backbone} | row for row in measured]
    return rows


def _from_configs(composer: Composer, overrides: list[str], outputs: str) -> list[tuple[str, Setting]]:
    defaults, named = ["size=paper", "task=box", syntax.path_override("outputs", outputs)], []
    for job in map(composer.job, syntax.grid(syntax.merged(defaults, overrides))):
        facts = Facts(job)
        detector = starting_detector(detector_spec(resolve_model(job.config, facts)), facts)
        named.append((job.names["backbone"], Setting(detector, job.config.detect_every)))
    return named


def _from_checkpoint(stored: Checkpoint, overrides: list[str]) -> list[tuple[str, Setting]]:
    named = []
    for point in syntax.grid(overrides):
        if not all(syntax.key_of(override).partition(".")[0] in CHECKPOINT_KEYS for override in point):
            raise UserError("with checkpoint=, only scnn.m, scnn.N, scnn.rule, scheme and detect_every can be set")
        changes, _ = Arguments([*point, syntax.path_override("checkpoint", str(stored.path))]).options(RunningOptions)
        named.append((stored.run["backbone"], Setting(changes.detector_of(stored), changes.frame_step(stored))))
    return named


def _clip(source: str | None, settings: list[Setting]) -> list[FrameInMemory]:
    detectors = [setting.detector for setting in settings]
    spec, keeps_originals = detectors[0].spec, any(detector.needs_originals for detector in detectors)
    is_long = not keeps_originals and any(detector.scheme.depends_on_footage for detector in detectors)
    frames = frames_of(source or demo.render("car", 0, FOOTAGE_FRAMES)[0], 30)
    frames = islice(frames, MOST_FOOTAGE_FRAMES if is_long else FOOTAGE_FRAMES)
    return [in_memory(frame, (spec.height, spec.width), keeps_originals) for frame in frames]


def _peers(options: Options, engine: Engine) -> Peers | None:
    def fail(reason: str) -> None:
        if options.peers is True:
            raise UserError(reason)
        console.print(f"Note: {reason}")

    on_cpu = engine.device.type == "cpu"
    is_wanted = (options.baseline == "all" and on_cpu) if options.peers == "auto" else options.peers
    if options.mode != "inference" or not is_wanted:
        return None
    if on_cpu and peers.are_installed():
        return partial(peers.contenders, precision=engine.precision, on_failure=fail)
    fail("ONNX Runtime and OpenVINO are timed on a CPU, and need the 'peers' extra: pip install '.[peers]'")
    return None
