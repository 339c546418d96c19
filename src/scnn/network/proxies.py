"""The stand-ins for tensors during tracing. Given an example, they can answer a network's questions about sizes."""

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, fx, nn

from scnn.errors import UserError
from scnn.network.shapes import Shapes, Unknown

IN_PLACE_OPERATORS = (operator.iadd, operator.isub, operator.imul, operator.itruediv)
QUESTIONS: dict[str, Callable[[Any], Any]] = {"bool": bool, "int": int, "float": float, "len": len}


def require_same_answer(value: Any, question: str, answer: Any) -> None:
    """Refuse frames for which the network would take another branch than it did for the example."""
    if QUESTIONS[question](value) != answer:
        raise UserError("the network was traced for frames of another size, and takes another branch for these")


def _recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.tracer.create_proxy("call_function", function, (self, other), {})


class _Proxy(fx.Proxy):
    """Records `+=` as such: fx's own proxy turns it into `+`, and other names for the tensor miss the change."""

    tracer: "ExampleTracer"
    __iadd__, __isub__, __imul__, __itruediv__ = map(_recorded, IN_PLACE_OPERATORS)

    def __getattr__(self, name: str) -> "_Attribute":
        return _Attribute(self, name)

    def __int__(self) -> int:
        return self.tracer.answer(self, "int")

    def __float__(self) -> float:
        return self.tracer.answer(self, "float")

    def __len__(self) -> int:
        return self.tracer.answer(self, "len")


class _Attribute(fx.proxy.Attribute, _Proxy):
    """An attribute of a proxy, such as its shape."""


class ExampleTracer(fx.Tracer):
    """Follows each branch that depends on sizes as the example [B, C, H, W] does. Other sizes stay symbolic."""

    proxy_buffer_attributes = True  # or tracing would step a norm layer's counters

    def __init__(self, example: Tensor | None, **settings: Any) -> None:
        super().__init__(**settings)
        self.example, self.is_paused = example, False
        self.shapes: Shapes | None = None

    def proxy(self, node: fx.Node) -> fx.Proxy:
        """Wrap a node in our own kind of proxy."""
        return _Proxy(node, self)

    def to_bool(self, obj: fx.Proxy) -> bool:
        """Decide a branch."""
        return self.answer(obj, "bool")

    def iter(self, obj: fx.Proxy) -> Iterator[fx.Proxy]:
        """Iterate over a shape, or over the pieces of a split."""
        if isinstance(self._values(obj)[0], Tensor):
            raise TypeError("it loops over the frames")  # code that only asks whether it can loop expects this type
        return (obj[index] for index in range(self.answer(obj, "len")))  # type: ignore[index]

    def answer(self, proxy: fx.Proxy, question: str) -> Any:
        """Return `bool(proxy)` or the like for the example, and add a node that checks it for later frames."""
        values = self._values(proxy)
        if any(value is Unknown or (question != "len" and getattr(value, "is_meta", False)) for value in values):
            raise UserError("its control flow depends on the values of the pixels")
        answer, other_answer = map(QUESTIONS[question], values)
        if answer != other_answer:
            raise UserError("its control flow depends on the number of frames")
        if question != "len":
            self.create_proxy("call_function", require_same_answer, (proxy, question, answer), {})
        return answer

    @contextmanager
    def recording_len(self, network: nn.Module) -> Iterator[None]:
        """Let `len(tensor)` stay symbolic in the files of the network's modules. Python's own must give a number."""

        def length(value: Any) -> Any:
            is_tensor = isinstance(value, _Proxy) and isinstance(self._values(value)[0], Tensor)
            return value.size(0) if is_tensor else len(value)

        files = {sys.modules.get(type(module).__module__) for module in network.modules()}
        patched = [
            vars(file) for file in files if file and not file.__name__.startswith("torch.") and "len" not in vars(file)
        ]
        for names in patched:
            names["len"] = length
        try:
            yield
        finally:
            for names in patched:
                del names["len"]

    def _values(self, proxy: fx.Proxy) -> list[Any]:
        if self.example is None:
            raise UserError("its control flow depends on a tensor; if only the size matters, pass example=frames")
        self.shapes = self.shapes or Shapes(self.root, self.graph, self.example)
        node = proxy.node  # an attribute joins the graph only now
        with self._paused():
            return self.shapes.values(node)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """While it traces, fx intercepts every module's calls and attributes. Let them through."""
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Record a call of a module, unless tracing is paused."""
        return forward(*args, **kwargs) if self.is_paused else super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: dict[str, Any]) -> Any:
        """Record the use of a parameter or a buffer, unless tracing is paused."""
        return attr_val if self.is_paused else super().getattr(attr, attr_val, parameter_proxy_cache)
