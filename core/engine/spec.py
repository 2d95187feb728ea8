"""Everything about an array except its elements: shape, dtype and device."""

from __future__ import annotations

import math
import operator
import weakref
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from plugrad.engine import dtypes
from plugrad.engine.dtypes import DType
from plugrad.engine.sizes.size import FreeNumber, FreeSize
from plugrad.engine.turns import in_turn

if TYPE_CHECKING:
    from plugrad.engine.plugins.backend import Backend
    from plugrad.engine.sizes.symbols import Symbols

Shape: TypeAlias = tuple[int, ...]


class Device:
    """One device of one backend. It compares equal to its name: `"cpu"`, `"gpu:0"`.

    >>> device = pg.ones(1, backend="numpy").device
    >>> device == "cpu", pg.zeros(2, device=device).backend
    (True, 'numpy')
    """

    __slots__ = ("backend", "name")

    def __init__(self, backend: Backend, name: str) -> None:
        self.backend = backend
        self.name = name

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"{self.backend.name}:{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        from plugrad.engine.plugins.selection import resolve_device

        return resolve_device, (self.backend.name, self.name)


class Spec:
    """The shape, dtype and device of a value.

    Specs are interned, so they hash and compare by identity. That is what lets dispatch find
    its checked, promoted plan with a single dict look-up.

    A `weak` spec stands for a Python scalar: it takes its width and device from other operands.

    >>> spec = pg.extend.Spec((2, 3), pg.float32, pg.ones(1).device)
    >>> spec, spec.like(shape=(6,)), spec.nbytes
    (float32[2,3], float32[6], 24)
    """

    __slots__ = (
        "__weakref__",
        "device",
        "dtype",
        "kind",
        "nbytes",
        "ndim",
        "shape",
        "size",
        "symbols",
        "weak",
    )
    shape: Shape
    dtype: DType
    device: Device
    weak: bool
    kind: str
    ndim: int
    size: int
    nbytes: int
    symbols: Symbols | None  # if a length is free

    _interned: ClassVar[weakref.WeakValueDictionary[Any, Spec]] = weakref.WeakValueDictionary()

    def __new__(cls, shape: Shape, dtype: DType, device: Device, weak: bool = False) -> Spec:
        key = (shape, dtype, id(device), weak)
        spec = cls._interned.get(key)
        if spec is not None:
            return spec
        if device is not NOWHERE:
            device.backend.require_dtype(dtype, device.name)
        symbols = None
        for length in shape:
            if type(length) is not int:
                lengths = tuple(map(_as_length, shape))
                if not all(map(operator.is_, lengths, shape)):
                    return cls(lengths, dtype, device, weak)
                symbols = length.symbols  # type: ignore[attr-defined]
                if (spec := symbols.specs.get(key)) is not None:
                    return spec
                break
        spec = super().__new__(cls if symbols is None else FreeSpec)
        spec.shape, spec.dtype, spec.symbols = tuple(shape), dtypes.CANONICAL[dtype], symbols
        spec.device, spec.weak, spec.kind = device, weak, dtypes.KINDS[dtype]
        spec.ndim, spec.size = len(shape), math.prod(spec.shape)
        spec.nbytes = spec.size * spec.dtype.itemsize
        if spec.symbols is not None:
            return spec.symbols.specs.setdefault(key, spec)
        return in_turn((Spec,), (), cls._interned.setdefault, key, spec)

    def like(self, shape: Shape | None = None, dtype: DType | None = None) -> Spec:
        """A spec on the same device with another shape or dtype. It is never weak."""
        return Spec(
            self.shape if shape is None else shape,
            self.dtype if dtype is None else dtype,
            self.device,
        )

    @property
    def inexact(self) -> bool:
        """Whether values of this spec can carry a derivative."""
        return self.kind in "fc"

    def __repr__(self) -> str:
        lengths = (n.spelled() if type(n) is FreeSize else str(n) for n in self.shape)
        return f"{self.dtype.name}[{','.join(lengths)}]"

    def _matches(self, other: Spec) -> bool:
        """`is`, except that free lengths may be equal and yet be spelled differently."""
        if self.symbols is None and other.symbols is None:
            return self is other
        is_alike = (self.dtype, self.weak) == (other.dtype, other.weak)
        return is_alike and self.device is other.device and self.shape == other.shape


class FreeSpec(Spec):
    """One with a free length. Each reader gets its own shape: `size.unhashed` says why."""

    __slots__ = ("_lengths",)

    @property
    def shape(self) -> Shape:
        return (*self._lengths,)

    @shape.setter
    def shape(self, lengths: Shape) -> None:
        self._lengths = lengths


def _as_length(length: Any) -> int:
    """A free length is above 1. So every test for broadcasting has a sure answer."""
    if not isinstance(length, FreeSize):
        return int(length)
    if length > 1 or length != length.example:
        size: int = length.symbols.size(length.terms)
        return size
    return int(length.example)


NOWHERE = Device(None, "nowhere")  # type: ignore[arg-type]
"""The device of a Python scalar that no op has placed yet."""

SCALAR_SPECS: dict[type, Spec] = {
    bool: Spec((), dtypes.bool_, NOWHERE, weak=True),
    int: Spec((), dtypes.int64, NOWHERE, weak=True),
    float: Spec((), dtypes.float64, NOWHERE, weak=True),
    complex: Spec((), dtypes.complex128, NOWHERE, weak=True),
}
SCALAR_SPECS[FreeSize], SCALAR_SPECS[FreeNumber] = SCALAR_SPECS[int], SCALAR_SPECS[float]


def common_dtype(*specs: Spec) -> DType:
    """The dtype that these operands promote to."""
    return dtypes.promote(
        (spec.dtype for spec in specs if not spec.weak), (spec.dtype for spec in specs if spec.weak)
    )


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to."""
    ndim = max(map(len, shapes), default=0)
    result = [1] * ndim
    for shape in shapes:
        for axis, size in enumerate(shape, ndim - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def has_negative(shape: Shape) -> bool:
    """Unlike `min`, it does not compare free lengths with each other."""
    return any(length < 0 for length in shape)


def number_dtype(dtype: DType, device: Device) -> DType:
    """`dtype` for a Python number. It has no width of its own, so it takes what the device has."""
    if dtype not in device.backend.missing_dtypes_on(device.name):
        return dtype
    return {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}.get(dtype, dtype)
