"""The ways to run a user's own model."""

import timeit
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from scnn.acceleration.accelerated import Accelerated, sharing_of
from scnn.acceleration.checking import require_faithful_copy
from scnn.acceleration.layers import Sharing
from scnn.acceleration.shared_part import EngineChoice
from scnn.agreement.outputs import agreement_for, as_detections
from scnn.comparison.subject import SHARING, WHOLE_FRAMES, Method, Settings, Subject, label_of
from scnn.engine.folding import frozen_copy
from scnn.engine.hardware import describe
from scnn.errors import UserError, first_line
from scnn.evaluation.contest import FrameInMemory
from scnn.schemes.skipping import skipping
from scnn.schemes.streaming import Passes, Snippets, in_snippets, stacked
from scnn.tasks import Detections
from scnn.tasks.base import Stream

BATCHES = (1, 4, 16)

Network = Callable[[Tensor], Any]


@dataclass(frozen=True)
class UsersModel:
    """A model, with the functions that lead to it from uint8 frames [n, 3, H, W], and from it to answers."""

    network: nn.Module
    preprocess: Callable[[Tensor], Tensor] | None = None  # by default the pixels run from 0 to 1
    postprocess: Callable[[Any], Any] | None = None


class ModelSubject(Subject):
    """The reference is the model as it is. `example` is a frame of the video, scaled as all of them will be."""

    def __init__(
        self,
        model: UsersModel,
        example: FrameInMemory,
        threshold: float,
        device: torch.device,
        choice: EngineChoice,
        part: str | None,
    ) -> None:
        self.model, self.threshold, self.device = model, threshold, device
        self.size = (example.pixels.shape[0], example.pixels.shape[1])
        self.arguments = {
            "part": part,
            "precision": choice.precision,
            "engine": None if choice.name == "auto" else choice.name,
        }
        plain = frozen_copy(model.network).to(device)
        try:
            frames, detections = self._prepared([[example] * 2]), self._detect(plain, [[example] * 2])
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"the model, or a function around it, fails on the video: {first_line(error)}") from error
        home = next(model.network.parameters(), frames).device
        with torch.no_grad():  # the reference is a copy too
            require_faithful_copy(model.network, frozen_copy(model.network), frames.to(home))
        self.tracker = agreement_for(detections, threshold).tracker
        self.setting = f"{describe(device)}, with the shared layers in {choice.for_frames(frames).precision}"
        self.methods = [self._per_frame("The original model", {}, plain, example)]

        try:
            fast = Accelerated(plain, frames, sharing_of(**WHOLE_FRAMES), part, choice)
        except UserError as error:
            if part is not None:
                raise
            self.notes = [f"Only frame skipping is tried: {error}"]
            return
        self.notes = [fast.summary]
        whole_frames = partial(_with_sharing, fast, sharing_of(**WHOLE_FRAMES))
        self.methods.append(self._per_frame(label_of(WHOLE_FRAMES), WHOLE_FRAMES, whole_frames, example))
        for settings in SHARING:
            sharing = sharing_of(**settings)
            stream = partial(self._stream, partial(_with_sharing, fast, sharing), sharing.N, 1)
            self.methods.append(Method(label_of(settings), settings, sharing.N, stream))

    def _per_frame(self, label: str, settings: Settings, network: Network, example: FrameInMemory) -> Method:
        """Make a method that shares nothing. It gets the size of batch at which it is fastest."""

        def seconds_for_a_frame(batch: int) -> float:
            return min(timeit.repeat(partial(self._detect, network, [[example] * batch]), number=1, repeat=2)) / batch

        batches = BATCHES[1:] if settings else BATCHES  # an accelerated model runs a lone frame on its original layers
        return Method(label, settings, 1, partial(self._stream, network, 1, min(batches, key=seconds_for_a_frame)))

    def _prepared(self, snippets: Snippets) -> Tensor:
        pixels = stacked(snippets).flatten(0, 1).to(self.device).contiguous()
        return pixels / 255 if self.model.preprocess is None else self.model.preprocess(pixels)

    @torch.no_grad()
    def _detect(self, network: Network, snippets: Snippets) -> Detections:
        outputs = network(self._prepared(snippets))
        if self.model.postprocess is not None:
            outputs = self.model.postprocess(outputs)
        return as_detections(outputs, sum(map(len, snippets)))

    def _stream(self, network: Network, span: int, batch: int, frames: Sequence[FrameInMemory], every: int) -> Stream:
        passes = Passes(partial(self._detect, network), batch)

        def detect(keys: Iterable[FrameInMemory]) -> Stream:
            detected = in_snippets(keys, passes, span)
            return self.tracker.link(detected, self.threshold) if every > 1 else detected

        interpolate = partial(self.tracker.interpolate, threshold=self.threshold)
        return skipping(frames, detect, interpolate, every, batch=max(BATCHES))

    @override
    def usage(self, method: Method, every: int) -> str:
        given = method.settings | {name: value for name, value in self.arguments.items() if value is not None}
        arguments = ", ".join(f"{name}={value!r}" for name, value in given.items())
        line = f"fast = scnn.accelerate(model, example, {arguments})" if method.settings else "fast = model.eval()"
        return line if every == 1 else f"{line}  # call fast(frames[::{every}]), and interpolate between its answers"


def _with_sharing(fast: Accelerated, sharing: Sharing, frames: Tensor) -> Any:
    """One copy of the model serves all methods."""
    fast.shared.sharing = sharing
    return fast(frames)
