"""PyTorch's Tensor methods that convert, or make a tensor like this one."""

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any, Unpack

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.cell import read
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.operands import ArrayLike
from plugrad.engine.plugins.selection import resolve_device
from plugrad.engine.spec import Device
from plugrad.functions.arguments import (
    ShapeLike,
    gather_ints,
)
from plugrad.functions.pytorch.unused import Format, Storage, check_unused
from plugrad.functions.tensor.hints import Absent
from plugrad.functions.tensor.protocols import Protocols
from plugrad.ops.conversion import stop_gradient

if TYPE_CHECKING:
    from plugrad import Tensor


class TorchTypes(Protocols):
    """The part of Tensor that has PyTorch's names for dtypes and devices."""

    __slots__ = ()

    if not TYPE_CHECKING:
        at, block_until_ready = Absent(), Absent()

    def _like(self, dtype: DTypeLike, device: Device | str | None) -> dict[str, Any]:
        spec = read(self).spec
        return {
            "dtype": spec.dtype if dtype is None else dtype,
            "device": resolve_device(None, device, spec.device),
        }

    def new_zeros(
        self,
        *size: ShapeLike,
        dtype: DTypeLike = None,
        device: Device | str | None = None,
        requires_grad: builtins.bool = False,
        **unused: Unpack[Storage],
    ) -> Tensor:
        """Zeros with this tensor's dtype and device."""
        if unused:
            check_unused("new_zeros", unused, Storage)
        return pg.zeros(gather_ints(size), **self._like(dtype, device), requires_grad=requires_grad)

    def new_ones(
        self,
        *size: ShapeLike,
        dtype: DTypeLike = None,
        device: Device | str | None = None,
        requires_grad: builtins.bool = False,
        **unused: Unpack[Storage],
    ) -> Tensor:
        """Ones with this tensor's dtype and device."""
        if unused:
            check_unused("new_ones", unused, Storage)
        return pg.ones(gather_ints(size), **self._like(dtype, device), requires_grad=requires_grad)

    new_empty = new_zeros

    def new_full(
        self,
        size: ShapeLike,
        fill_value: ArrayLike,
        *,
        dtype: DTypeLike = None,
        device: Device | str | None = None,
        requires_grad: builtins.bool = False,
        **unused: Unpack[Storage],
    ) -> Tensor:
        """`fill_value` throughout, with this tensor's dtype and device."""
        if unused:
            check_unused("new_full", unused, Storage)
        return pg.full(size, fill_value, **self._like(dtype, device), requires_grad=requires_grad)

    def new_tensor(
        self,
        data: ArrayLike,
        *,
        dtype: DTypeLike = None,
        device: Device | str | None = None,
        requires_grad: builtins.bool = False,
        **unused: Unpack[Storage],
    ) -> Tensor:
        """A copy of `data` without its history, with this tensor's dtype and device."""
        if unused:
            check_unused("new_tensor", unused, Storage)
        return stop_gradient(pg.asarray(data, **self._like(dtype, device))).requires_grad_(
            requires_grad
        )

    def is_floating_point(self) -> builtins.bool:
        """Whether the dtype is a real floating one."""
        return read(self).spec.kind == "f"

    def type_as(self, other: Tensor) -> Tensor:
        """This tensor with the dtype and device of `other`."""
        return pg.asarray(self, other.dtype, device=other.device)

    def type(
        self, dtype: DTypeLike, non_blocking: builtins.bool = False, **unused: Unpack[Format]
    ) -> Tensor:
        """This tensor in `dtype`, which may be a type such as `FloatTensor`."""
        if unused:
            check_unused("type", unused, Format)
        return pg.asarray(self, dtype)

    def cuda(
        self,
        device: builtins.int | None = None,
        non_blocking: builtins.bool = False,
        **unused: Unpack[Format],
    ) -> Tensor:
        """The same as `gpu`."""
        if unused:
            check_unused("cuda", unused, Format)
        return pg.asarray(self).gpu(device or 0)

    def float(self, **unused: Unpack[Format]) -> Tensor:
        """This tensor in float32."""
        if unused:
            check_unused("float", unused, Format)
        return pg.asarray(self, dtypes.float32)

    def double(self, **unused: Unpack[Format]) -> Tensor:
        """This tensor in float64."""
        if unused:
            check_unused("double", unused, Format)
        return pg.asarray(self, dtypes.float64)

    def half(self, **unused: Unpack[Format]) -> Tensor:
        """This tensor in float16."""
        if unused:
            check_unused("half", unused, Format)
        return pg.asarray(self, dtypes.float16)

    def int(self, **unused: Unpack[Format]) -> Tensor:
        """This tensor in int32."""
        if unused:
            check_unused("int", unused, Format)
        return pg.asarray(self, dtypes.int32)

    def long(self, **unused: Unpack[Format]) -> Tensor:
        """This tensor in int64."""
        if unused:
            check_unused("long", unused, Format)
        return pg.asarray(self, dtypes.int64)

    def bool(self, **unused: Unpack[Format]) -> Tensor:
        """Where this tensor is non-zero."""
        if unused:
            check_unused("bool", unused, Format)
        return pg.asarray(self, dtypes.bool_)
