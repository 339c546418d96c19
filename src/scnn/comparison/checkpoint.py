"""The ways to run the weights of one of our checkpoints."""

import shlex

import torch
from typing_extensions import override

from scnn.comparison.subject import SHARING, WHOLE_FRAMES, Method, Settings, Subject, label_of
from scnn.engine.engine import Engine
from scnn.engine.hardware import describe
from scnn.engine.runner import Runner
from scnn.errors import UserError
from scnn.model.checkpoint import Checkpoint

COMMAND_KEYS = {"threshold": "scheme.threshold", "margin": "scheme.margin", "m": "scnn.m", "rule": "scnn.rule"}


class CheckpointSubject(Subject):
    """The reference is the per-frame network. Weights that have none are run by their own scheme.

    `options` are the arguments of `scnn predict` that all methods share.
    """

    def __init__(self, stored: Checkpoint, engine: Engine, conf: float | None, options: list[str]) -> None:
        self.stored, self.engine, self.conf, self.options = stored, engine, conf, options
        self.methods, self.notes = [], []
        self.setting = f"{describe(engine.device)}, in {engine.precision}"
        trained = stored.detector(conf=conf)
        self.size, self.threshold = (trained.spec.height, trained.spec.width), trained.threshold
        self.needs_originals = trained.needs_originals

        self._try(label_of(WHOLE_FRAMES), WHOLE_FRAMES)
        has_per_frame_network = bool(self.methods)
        if not (has_per_frame_network and trained.scheme.is_baseline):
            self._try("As trained", {})
        for settings in SHARING if has_per_frame_network else ():
            self._try(label_of(settings), settings | ({"rule": "projection"} if "m" in settings else {}))
        if not self.methods:
            raise UserError(self.notes[-1])

    def _try(self, label: str, settings: Settings) -> None:
        try:
            detector = self.stored.detector(conf=self.conf, **settings)
            runner, span = Runner(detector, self.engine), detector.scheme.span
            if detector.scheme.motion is not None:
                # Its pass on whole frames is built at the first pan or cut, which must not fall into a timing.
                runner(torch.randint(256, (1, span, 3, *self.size), dtype=torch.uint8, generator=torch.Generator()))
            self.methods.append(Method(label, settings, span, runner.stream))
        except UserError as error:
            self.notes.append(f"{label} is left out: {error}.")

    @override
    def usage(self, method: Method, every: int) -> str:
        keys = [
            f"{COMMAND_KEYS.get(name, name)}={'null' if value is None else value}"
            for name, value in method.settings.items()
        ]
        return shlex.join(["scnn", "predict", *self.options, *keys, f"detect_every={every}"])
