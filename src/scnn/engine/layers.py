"""The fast path's layers, for forms and, optimised alike, for ordinary frames."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.canonical.form import Canonical
from scnn.canonical.pooling import Window
from scnn.engine.operations import NO_POOLING, Kernels, Packed, channels_last

KEPT_LAYOUTS = 6  # of each weight: a stream's batches vary, as its tails and its candidates do


class Convolution(nn.Module):
    """A frozen convolution by the device's own library. oneDNN gets weights already in its blocked layout."""

    def __init__(self, layer: nn.Conv2d, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = channels_last(weight.detach().to(dtype))
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.geometry: tuple[Any, ...] = (layer.stride, layer.padding, layer.dilation, layer.groups)
        self.blocked: dict[torch.Size, Tensor] = {}
        self.has_onednn = weight.device.type == "cpu" and torch.backends.mkldnn.is_available()

    def _onednn_arguments(self, images: Tensor) -> tuple[Any, ...]:
        stride, padding, dilation, groups = self.geometry
        geometry = (padding, stride, dilation, groups)
        if images.shape not in self.blocked:  # the best layout depends on the batch
            if len(self.blocked) >= KEPT_LAYOUTS:
                self.blocked.popitem()
            self.blocked[images.shape] = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight, *geometry, images.shape
            )
        return self.blocked[images.shape], self.bias, *geometry

    def forward(self, images: Tensor) -> Tensor:
        images = channels_last(images)
        if self.has_onednn:
            return torch.ops.mkldnn._convolution_pointwise(images, *self._onednn_arguments(images), "none", [], "")
        return channels_last(F.conv2d(images, self.weight, self.bias, *self.geometry))

    def rectified(self, images: Tensor, residual: Tensor | None) -> Tensor:
        """With the sum and the ReLU inside the library's convolution."""
        images = channels_last(images)
        if self.has_onednn:
            fused, arguments = torch.ops.mkldnn._convolution_pointwise, self._onednn_arguments(images)
            if residual is None:
                return fused(images, *arguments, "relu", [], "")
            return fused.binary(images, channels_last(residual), *arguments, "add", None, "relu", [], "")
        if not images.is_cuda:
            return (self(images) if residual is None else self(images) + residual).relu_()
        if residual is None:
            return torch.cudnn_convolution_relu(images, self.weight, self.bias, *self.geometry)
        return torch.cudnn_convolution_add_relu(
            images, self.weight, channels_last(residual), 1, self.bias, *self.geometry
        )


class FormConvolution(nn.Module):
    """A convolution of all the planes, without its bias. The noise's squared weights are computed once."""

    takes_forms = True

    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype, noise: bool) -> None:
        super().__init__()
        self.planes = Convolution(layer, layer.weight, None, dtype)
        self.noise = Convolution(layer, layer.weight.square(), None, dtype) if noise else None

    def forward(self, form: Canonical) -> Packed:
        packed = Packed.of(form)
        noise = None if self.noise is None else self.noise(packed.noise_var)
        return Packed(self.planes(packed.planes), noise, packed.require_sources())


class FormBlock(nn.Module):
    """Convolution, then bias, residual, ReLU and pooling in one kernel."""

    takes_forms = True

    def __init__(self, layer: nn.Conv2d, bias: Tensor, window: Window, kernels: Kernels) -> None:
        super().__init__()
        self.convolution = FormConvolution(layer, kernels.dtype, kernels.moments)
        self.bias, self.window, self.kernels = bias, window, kernels

    def forward(self, form: Canonical, residual: Canonical | None = None) -> Packed:
        raw = self.convolution(form)
        added = None if residual is None else Packed.of(residual)
        planes, noise = self.kernels.rectify(
            (raw.planes, raw.noise_var),
            (None, None) if added is None else (added.planes, added.noise_var),
            raw.sources,
            self.bias,
            self.window,
        )
        return Packed(planes, noise, raw.sources)


class FrameBlock(nn.Module):
    """The same block for the per-frame network. It ends inside the library's convolution where that is asked for."""

    def __init__(self, layer: nn.Conv2d, bias: Tensor, window: Window, kernels: Kernels, in_library: bool) -> None:
        super().__init__()
        self.in_library = in_library and window == NO_POOLING
        self.convolution = Convolution(layer, layer.weight, bias if self.in_library else None, kernels.dtype)
        self.bias, self.window, self.kernels = bias, window, kernels

    def forward(self, frames: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.in_library:
            return self.convolution.rectified(frames, residual)
        added = None if residual is None else channels_last(residual)
        return self.kernels.rectify((self.convolution(frames), None), (added, None), None, self.bias, self.window)[0]
