"""Frames/s, latency and memory, from resized frames on the device to boxes, beside the fastest per-frame network.

usage: scnn benchmark [key=value ...]

  backbone=, scnn=, scnn.m=, scnn.N=, scnn.rule=, scheme=, task=, head=, size=, input=, detect_every=
                    as for scnn train; lists such as scnn.m=4,8 give one row each. size defaults to paper
  checkpoint=       time this detector instead of one with random weights; trust=true allows your own parts
  source=           a video or a folder of frames to time on (default: a synthetic clip)
  mode=inference    or training, for one training step
  baseline=all      try torch's eager and compiled networks too; quick tries only the engine's own
  peers=auto        time ONNX Runtime and OpenVINO too; auto does under baseline=all, on a CPU that has them
  batch=            frames a call (default: the best of several; 16 for training)
  rounds=7          timed turns of each candidate
  frame_rate=30     of the camera, for the latency
  precision=auto    or float32, bfloat16, int8; the baselines get the same
  engine=compiled  device=auto  outputs=outputs
  json=false        print JSON only

example: scnn benchmark backbone=resnet18,vgg11 scnn.m=4,8 scnn.rule=moments,projection
"""

import json
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from scnn.cli.arguments import Arguments, Changes
from scnn.engine.runner import Engine
from scnn.errors import UserError, require_choice
from scnn.experiment import overrides as syntax
from scnn.experiment.composing import Composer, allow_imports
from scnn.experiment.parts import Parts
from scnn.experiment.schema import typed
from scnn.measuring.timing import Footage, Held, Peers
from scnn.model.checkpoint import Checkpoint
from scnn.model.detector import Detector

Setting = tuple[str, Detector, int]  # the backbone's name, the detector and detect_every
FOOTAGE_FRAMES = 64


@dataclass
class Options:
    checkpoint: str | None = None
    source: str | None = None
    mode: str = "inference"
    baseline: str = "all"
    peers: Any = "auto"
    batch: int | None = None
    rounds: int = 7
    frame_rate: float = 30.0
    engine: str = "compiled"
    device: str = "auto"
    precision: str = "auto"
    outputs: str = "outputs"
    trust: bool = False
    json: bool = False

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, ("inference", "training"))
        require_choice("baseline", self.baseline, ("all", "quick"))
        require_choice("peers", str(self.peers).lower(), ("auto", "true", "false"))
        if self.rounds < 2 or (self.batch is not None and self.batch < 1) or not self.frame_rate > 0:
            raise UserError("rounds must be at least 2, and batch and frame_rate positive")


def _from_configs(arguments: Arguments, overrides: list[str], outputs: str) -> list[Setting]:
    composer = Composer.of(arguments.config_dir)
    points = syntax.grid(syntax.merged(["size=paper", "task=box", f"outputs={syntax.quoted(outputs)}"], overrides))
    jobs = [composer.job(point) for point in points]
    return [(job.names["backbone"], Parts(job).detector(), job.config.detect_every) for job in jobs]


def _from_checkpoint(path: Path, overrides: list[str], trust: bool) -> list[Setting]:
    stored, settings = Checkpoint.read(path, trust), []
    for point in syntax.grid(overrides):
        values = {syntax.key_of(item): syntax.parse(item).value() for item in point}
        every = values.pop("detect_every", stored.run["detect_every"])
        if not all(key.startswith("scnn.") for key in values) or not isinstance(every, int) or every < 1:
            raise UserError("with checkpoint=, only scnn.m, scnn.N, scnn.rule and a positive detect_every can be set")
        changes = typed(Changes, {key.removeprefix("scnn."): value for key, value in values.items()})
        settings.append((stored.run["backbone"], stored.detector(**changes.given()), every))
    return settings


def _footage(source: str | None, detector: Detector) -> Footage:
    from scnn.data import demo
    from scnn.inference.sources import frames_of

    frames = frames_of(source or demo.render("car", 0, FOOTAGE_FRAMES)[0], 30)
    size = (detector.spec.height, detector.spec.width)
    clip = [
        Held(frame.time, torch.from_numpy(frame.scaled(*size)), frame.pixels if detector.views else None)
        for frame in islice(frames, FOOTAGE_FRAMES)
    ]
    return Footage(torch.stack([frame.pixels for frame in clip]), [clip])


def _peers(options: Options, engine: Engine) -> Peers | None:
    from scnn.data.progress import console
    from scnn.measuring import peers

    def fail(reason: str) -> None:
        if options.peers is True:
            raise UserError(reason)
        console.print(f"Note: {reason}")

    usual = (options.baseline, engine.device.type) == ("all", "cpu")
    if options.mode != "inference" or not (usual if options.peers == "auto" else options.peers):
        return None
    if engine.device.type == "cpu" and peers.are_installed():
        return partial(peers.contenders, precision=engine.precision, on_failure=fail)
    fail("ONNX Runtime and OpenVINO are timed on a CPU, and need the 'peers' extra: pip install '.[peers]'")
    return None


def main(arguments: Arguments) -> None:
    options, rest = arguments.options(
        Options, ["backbone", "scnn", "scheme", "head", "task", "size", "input", "detect_every"]
    )
    engine = Engine.choose(
        options.engine, options.device, options.precision, Path(options.outputs).expanduser() / "cache"
    )
    if options.trust:
        allow_imports(arguments.config_dir)
    if options.checkpoint:
        settings = _from_checkpoint(Path(options.checkpoint).expanduser(), rest, options.trust)
    else:
        settings = _from_configs(arguments, rest, options.outputs)

    from scnn.data.progress import console
    from scnn.measuring import benchmark
    from scnn.report.results import grouped
    from scnn.report.speed import speed_tables
    from scnn.report.table import show

    rows: list[dict[str, Any]] = []
    peers = _peers(options, engine)
    for group in grouped(settings, lambda setting: (setting[0], repr(setting[1].spec.twin))):
        name, first, _ = group[0]
        console.print(f"Timing {name} at {first.spec.width}x{first.spec.height} px")
        footage = _footage(options.source, max((item[1] for item in group), key=lambda own: len(own.views)))
        if options.mode == "training":
            found = [
                benchmark.training_row(
                    item[1], engine, footage.frames.to(engine.device), options.batch or 16, options.rounds
                )
                for item in group
            ]
        else:
            found = benchmark.inference_rows(
                [item[1:] for item in group],
                engine,
                footage,
                rounds=options.rounds,
                exhaustive=options.baseline == "all",
                frame_rate=options.frame_rate,
                batch_frames=options.batch,
                peers=peers,
            )
        rows += [{"backbone": name} | row for row in found]
    if options.json:
        print(json.dumps(rows, indent=1))
    else:
        for table in speed_tables(rows):
            show(table)
