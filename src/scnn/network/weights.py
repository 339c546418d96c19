"""Pretrained weights for a backbone, from a file or from Hugging Face."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from scnn.errors import UserError, first_line

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CLASSIFIER = ("fc.", "classifier.", "head.", "pre_logits.")
FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")


@dataclass(frozen=True)
class Pretrained:
    """A weights file, and the input normalisation that it expects."""

    path: Path
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD


def locate(name: str, cache: Path) -> Pretrained:
    """Find the weights that `backbone.weights` names: a file, or a Hugging Face model, which is downloaded."""
    path = Path(name).expanduser()
    if path.is_file():
        return Pretrained(path)
    if path.suffix in FILE_SUFFIXES or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise UserError(
            f"backbone.weights: {name} is neither a file nor a Hugging Face name like timm/resnet18.a1_in1k"
        )
    from huggingface_hub import hf_hub_download

    try:
        config = Path(hf_hub_download(name, "config.json", cache_dir=cache))
        path = Path(hf_hub_download(name, "model.safetensors", cache_dir=cache))
    except Exception as error:
        raise UserError(
            f"cannot fetch {name} from Hugging Face ({first_line(error)[:200]}). Copy its model.safetensors here and "
            "pass backbone.weights=FILE, or train from scratch with backbone.weights=null"
        ) from error
    expected = json.loads(config.read_bytes()).get("pretrained_cfg", {})
    return Pretrained(path, tuple(expected.get("mean", IMAGENET_MEAN)), tuple(expected.get("std", IMAGENET_STD)))


def read_tensors(path: Path) -> Any:
    """Read a file of tensors and plain containers. No code in it is run."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise UserError(f"{path} is damaged, or holds more than tensors and plain values") from error


def load_pretrained(network: nn.Module, path: Path) -> None:
    """Load a classifier's weights into a backbone, less the layers that classify."""
    stored = read_tensors(path)
    if not isinstance(stored, Mapping):
        raise UserError(f"{path} does not hold a state dict")
    expected = network.state_dict()
    state = {
        key: value
        for key, value in stored.get("state_dict", stored).items()
        if key in expected or not key.startswith(CLASSIFIER)
    }
    counters = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")}
    load_exactly(network, {**counters, **state}, path)


def load_exactly(network: nn.Module, state: Mapping[str, Tensor], origin: Path) -> None:
    """Load a state dict, or say which of its tensors do not fit."""
    expected = network.state_dict()
    faults = {
        "missing": [key for key in expected if key not in state],
        "unexpected": [key for key in state if key not in expected],
        "of another shape": [
            key for key in expected if key in state and expected[key].shape != getattr(state[key], "shape", 0)
        ],
    }
    described = [f"{len(keys)} {fault} (such as {keys[0]})" for fault, keys in faults.items() if keys]
    if described:
        raise UserError(f"the tensors in {origin} do not fit this network: {', '.join(described)}")
    network.load_state_dict(state)
