"""Padding layers. `padding` is one width, or a (before, after) pair per axis, from the last."""

from __future__ import annotations

from typing import ClassVar

from plugrad import Tensor
from plugrad.nn import functional as F
from plugrad.nn.functional.arguments import Ints
from plugrad.nn.module import Module


class _Pad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = (padding,) * 2 * self._rank if isinstance(padding, int) else tuple(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _rank = 3


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis by mirroring about the ends."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes by mirroring about the ends."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes by mirroring about the ends."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis by repeating the ends."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes by repeating the ends."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes by repeating the ends."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis by wrapping around."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes by wrapping around."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes by wrapping around."""

    _rank, _mode = 3, "circular"
