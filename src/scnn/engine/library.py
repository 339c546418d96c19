"""A frozen convolution by the device's own library."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from scnn.engine.operations import channels_last

KEPT_LAYOUTS = 6  # of each weight: a stream's batches vary, as its tails and its candidates do


class Convolution(nn.Module):
    """A layer's convolution with these weights, by cuDNN or oneDNN. The latter gets them in its blocked layout."""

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
        """Convolve images [B, C, H, W]. The result is channels-last."""
        images = channels_last(images)
        if self.has_onednn:
            return torch.ops.mkldnn._convolution_pointwise(images, *self._onednn_arguments(images), "none", [], "")
        return channels_last(F.conv2d(images, self.weight, self.bias, *self.geometry))

    def activated(self, images: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
        """Convolve, add the residual and apply the ReLU, all in one call of the library."""
        if self.has_onednn:
            fused, arguments = torch.ops.mkldnn._convolution_pointwise, self._onednn_arguments(images)
            if residual is None:
                return fused(images, *arguments, "relu" if relu else "none", [], "")
            return fused.binary(images, residual, *arguments, "add", None, "relu" if relu else None, [], "")
        if not (images.is_cuda and relu):
            summed = self(images) if residual is None else self(images).add_(residual)
            return summed.relu_() if relu else summed
        if residual is None:
            return torch.cudnn_convolution_relu(images, self.weight, self.bias, *self.geometry)
        return torch.cudnn_convolution_add_relu(images, self.weight, residual, 1, self.bias, *self.geometry)
