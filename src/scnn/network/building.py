"""A backbone from its description: a `_target_` and that target's arguments."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from scnn.errors import UserError, first_line
from scnn.network import backbones
from scnn.network.tracing import trace

HYDRA_KEYS = ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")
# timm's other arguments can name files, addresses and code to load.
TIMM_ARGUMENTS = {
    "_target_",
    "model_name",
    "pretrained",
    "features_only",
    "out_indices",
    "output_stride",
    "num_classes",
}
TIMM_ARGUMENTS |= {"global_pool", "drop_rate", "drop_path_rate"}


def instantiate(description: Any, *, trust: bool) -> Any:
    """Hydra's convention for targets, without Hydra. Unless trusted, only the supported model libraries are called."""
    if isinstance(description, list | tuple):
        return [instantiate(item, trust=trust) for item in description]
    if not isinstance(description, Mapping):
        return description
    name = description.get("_target_")
    if name is not None and not trust and not is_supported(description):
        raise UserError(
            f"the checkpoint's backbone calls {name!r}, which is not a known model constructor with safe arguments. "
            "If you trust the checkpoint, pass trust=true (trust=True in Python)"
        )
    kwargs = {key: instantiate(value, trust=trust) for key, value in description.items() if key not in HYDRA_KEYS}
    if name is None:
        return kwargs
    args = instantiate(description.get("_args_", []), trust=trust)
    try:
        target = pkgutil.resolve_name(name)
    except Exception as error:
        raise UserError(
            f"cannot import the backbone's _target_ {name}: {first_line(error)}. Put its module in the working folder, "
            "in --config-dir or on PYTHONPATH; torchvision and timm come with the 'zoo' extra"
        ) from error
    try:
        return partial(target, *args, **kwargs) if description.get("_partial_") else target(*args, **kwargs)
    except Exception as error:
        raise UserError(f"cannot build the backbone with {name}: {first_line(error)}") from error


def is_supported(description: Mapping[str, Any]) -> bool:
    # Whole names only: a prefix would let `torchvision.models.resnet.torch.load` through.
    module, _, name = str(description["_target_"]).rpartition(".")
    if module == backbones.__name__:
        return name in backbones.__all__
    if module == "torch.nn":
        return isinstance(layer := getattr(nn, name, None), type) and issubclass(layer, nn.Module)
    if module == "torchvision.models":
        return name in _library("torchvision").models.list_models() and "_args_" not in description
    if (module, name) == ("timm", "create_model"):
        return set(description) <= TIMM_ARGUMENTS and not set(":/") & set(str(description.get("model_name")))
    return False


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError) as error:
        raise UserError(f"this backbone needs {name} (the 'zoo' extra): {first_line(error)}") from error


def build_network(description: Mapping[str, Any], *, trust: bool) -> nn.Module:
    if "_target_" not in description:
        raise UserError("the backbone's YAML file needs a _target_: the class or function that builds the network")
    network = instantiate(description, trust=trust)
    if not isinstance(network, nn.Module):
        raise UserError(f"{description['_target_']} gave a {type(network).__name__}, not a torch.nn.Module")
    return network


class FeatureMap(nn.Module):
    """A network cut short at one of its feature maps. Its layers keep their names."""

    def __init__(self, network: nn.Module, shape: torch.Size, example: Tensor) -> None:
        super().__init__()
        graphs = {mode: trace(network, training=mode) for mode in (False, True)}
        for traced in graphs.values():
            last = [node for node, found in _map_shapes(traced, network, example).items() if found == shape][-1]
            *nodes, output = traced.graph.nodes
            output.args = (last,)
            for node in reversed(nodes[nodes.index(last) + 1 :]):
                traced.graph.erase_node(node)
            traced.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output") or "add_" in node.name)
            traced.delete_all_unused_submodules()
        self.network = graphs[True].network
        self._graphs = {mode: traced.graph for mode, traced in graphs.items()}
        # Constants that the network makes as it runs.
        for name, value in graphs[True].named_buffers(recurse=False):
            self.register_buffer(name, value, persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        return fx.Interpreter(self, graph=self._graphs[self.training]).run(frames)


def _map_shapes(traced: fx.GraphModule, network: nn.Module, example: Tensor) -> dict[fx.Node, torch.Size]:
    """The shape of each feature map in the graph, found by running it."""
    state = {name: value.clone() for name, value in network.named_buffers()}
    interpreter = fx.Interpreter(traced, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(example)
        for name, value in network.named_buffers():
            value.copy_(state[name])
    return {
        node: value.shape
        for node, value in interpreter.env.items()
        if node.op != "output" and isinstance(value, Tensor) and value.dim() == 4 and len(value) == len(example)
    }


def feature_extractor(network: nn.Module, size: tuple[int, int], stride: int | None) -> tuple[nn.Module, torch.Size]:
    """The network up to its last feature map, or its last one at `stride`, and that map's [C, H, W]."""
    example = torch.zeros(2, 3, *size)
    network.eval()
    try:
        with torch.no_grad():
            output = network(example)
    except Exception as error:
        raise UserError(f"the backbone cannot run on {size[1]}x{size[0]} frames: {first_line(error)}") from error
    if stride is None and isinstance(output, Tensor) and output.dim() == 4:
        return network, output.shape[1:]
    shapes = [
        shape
        for shape in _map_shapes(trace(network, training=False), network, example).values()
        if shape[2:].numel() > 1
        and (stride is None or round(size[0] / shape[2]) == round(size[1] / shape[3]) == stride)
    ]
    if not shapes:
        raise UserError(f"the backbone has no feature map{f' at head.stride={stride}' if stride else ''}")
    return FeatureMap(network, shapes[-1], example), shapes[-1][1:]
