"""The arguments of the sparse kernels."""

import ctypes

from torch import Tensor

# The fields of SparseArguments in kernels/sparse.h, in their order.
TENSORS = (
    "frames median total cells index places neighbours input zeros residual weights bias scale shift "
    "dequantisation output"
)
SIZES = "span rows channels height width input_channels input_height input_width cell_rows cell_columns margin"


class Arguments(ctypes.Structure):
    """What every sparse kernel takes."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in TENSORS.split()),
        *((name, ctypes.c_int) for name in SIZES.split()),
        ("threshold", ctypes.c_float),
        ("quantisations", ctypes.c_float * 4),  # the residual's step and zero, and then the output's
    ]


def pack(**fields: Tensor | int | tuple[float, ...] | None) -> Arguments:
    """Gather contiguous tensors and sizes by name. The tensors must outlive the call."""
    return Arguments(
        **{name: value.data_ptr() if isinstance(value, Tensor) else value for name, value in fields.items()}
    )
