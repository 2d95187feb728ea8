"""Layers that only rearrange or resample their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.nn import functional as F
from plugrad.nn.functional.arguments import Ints
from plugrad.nn.module import Module


class Identity(Module):
    """Returns its input. It accepts any arguments, so it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges a range of axes: by default, all but the batch axis."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return pg.asarray(input).flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits one axis into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        x = pg.asarray(input)
        if not -x.ndim <= self.dim < x.ndim:
            raise ValueError(f"Unflatten: shape {x.shape} has no axis {self.dim}")
        axis = self.dim % x.ndim
        return x.reshape((*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :]))


class Upsample(Module):
    """Resamples the spatial axes of (N, C, ...). See `functional.interpolate`."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = (self.mode, self.align_corners, self.recompute_scale_factor)
        return F.interpolate(input, self.size, self.scale_factor, *options)
