"""Teaches einops about tensors. It finds a backend among the subclasses of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from einops._backends import AbstractBackend

import plugrad as pg
from plugrad.functions.tensor.tensor import Tensor


class EinopsBackend(AbstractBackend):
    framework_name = "plugrad"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, Tensor)

    def is_float_type(self, x: Tensor) -> bool:
        return x._spec.inexact

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return pg.permute_dims(x, axes)

    def add_axis(self, x: Tensor, new_position: int) -> Tensor:
        return pg.expand_dims(x, new_position)

    def tile(self, x: Tensor, repeats: Sequence[int]) -> Tensor:
        return pg.tile(x, repeats)

    def stack_on_zeroth_dimension(self, tensors: list[Any]) -> Tensor:
        return pg.stack(tensors)

    def concat(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        return pg.concat(tensors, axis)

    def einsum(self, pattern: str, *x: Tensor) -> Tensor:
        return pg.einsum(pattern, *x)
