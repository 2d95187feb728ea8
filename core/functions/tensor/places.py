"""Where a tensor lies in the one that it was cut from, had they shared memory as in NumPy."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from plugrad.engine.cell import Cell, read
from plugrad.ops import arithmetic, shape as shape_ops
from plugrad.ops.slicing import as_slices, update_slice

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Params

Steps: TypeAlias = "tuple[tuple[Op, Params], ...]"
"""The ops that cut one tensor from another."""

MAX_RELATIVES = 16  # of the live tensors cut from one base, a write looks at the newest so many


class Cut(NamedTuple):
    """The two further rules of an op whose result can be a view."""

    put: Callable[..., Tensor]  # (whole, part, **params) -> the whole with that part replaced
    locate: Callable[..., np.ndarray]  # (array, **params) -> NumPy's own view


def _locate_reshape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    try:
        return array.reshape(shape, copy=False)
    except ValueError:  # NumPy would copy here, so the result lies in memory of its own
        return np.empty(shape, array.dtype)


def _put_transposed(whole: Tensor, part: Tensor, axes: tuple[int, ...]) -> Tensor:
    return shape_ops.transpose(part, axes=tuple(map(axes.index, range(len(axes)))))


_WHOLE = Cut(lambda whole, part: part, lambda array: array)
CUTS = {
    "identity": _WHOLE,
    "stop_gradient": _WHOLE,
    "slice": Cut(update_slice, lambda array, window: array[(*as_slices(window), ...)]),
    "reshape": Cut(
        lambda whole, part, shape: shape_ops.reshape(part, shape=whole.shape), _locate_reshape
    ),
    "transpose": Cut(_put_transposed, np.transpose),
    "real": Cut(lambda whole, part: arithmetic.make_complex(part, arithmetic.imag(whole)), np.real),
    "imag": Cut(lambda whole, part: arithmetic.make_complex(arithmetic.real(whole), part), np.imag),
}


class Place:
    """One tensor's link to the place that it was cut from. It keeps no tensor alive.

    `only_in_torch` marks the two cuts that NumPy copies and PyTorch does not: a single element,
    and `flatten()`. Of the writes to those, only PyTorch's own, like `zero_()`, go further.
    """

    __slots__ = (
        "_layout",
        "_shadowed",
        "heir",
        "holder",
        "only_in_torch",
        "parent",
        "relatives",
        "spec",
        "steps",
    )

    relatives: list[weakref.ref[Cell]]  # one list for all that were cut from one base

    def __init__(
        self, holder: Cell, parent: Place | None, steps: Steps = (), only_in_torch: bool = False
    ) -> None:
        self.holder, self.spec = weakref.ref(holder), holder._value.spec
        self.parent, self.steps, self.only_in_torch = parent, steps, only_in_torch
        self.heir: Tensor | None = None  # who has the elements, once the holder has taken others
        self._layout: np.ndarray | None = None
        self._shadowed: Place | None = None
        relatives = [] if parent is None else parent.relatives
        if len(relatives) > 2 * MAX_RELATIVES:
            relatives[:] = [other for other in relatives if other() is not None][-MAX_RELATIVES:]
        relatives.append(self.holder)
        self.relatives = relatives

    def shadow(self, other: Place) -> None:
        """Lie where `other` does. Writes there meet this place, but not the other way round."""
        self._shadowed = other
        other.relatives[:] = [*other.relatives[-2 * MAX_RELATIVES :], self.holder]

    def lineage(self) -> Iterator[Place]:
        """This place, then each that it was cut from."""
        place: Place | None = self
        while place is not None:
            yield place
            place = place.parent

    def skip_the_dead(self) -> None:
        """Link past tensors that are gone, or `x = x[1:]` would make each write slower."""
        while (gone := self.parent) and gone.parent and gone.holder() is None:
            if gone.only_in_torch or not gone.is_in_parent:
                return
            self._layout, self.parent = self.layout, gone.parent

    @property
    def layout(self) -> np.ndarray:
        """An array laid out as NumPy's would be. Its memory is never touched, so it costs none."""
        unknown = []
        for place in self.lineage():
            if place._layout is not None:
                break
            unknown.append(place)
        for place in reversed(unknown):
            place._layout = place._locate()
        assert self._layout is not None
        return self._layout

    def _locate(self) -> np.ndarray:
        if self._shadowed is not None:
            return self._shadowed.layout
        if self.parent is None or self.only_in_torch:
            return np.empty(self.spec.shape, np.complex64 if self.spec.kind == "c" else np.uint8)
        array = self.parent.layout
        for op, params in self.steps:
            array = CUTS[op.name].locate(array, **dict(params))
        return array

    @property
    def is_in_parent(self) -> bool:
        """Whether NumPy would give a view here. It cannot for `x.T.reshape(-1)`, for instance."""
        return self.parent is not None and np.may_share_memory(self.layout, self.parent.layout)


def place_of(tensor: Any) -> Place:
    """The tensor's place. One that was not cut from another gets its own when it is first cut."""
    place: Place | None = tensor._place
    if place is None or (place.spec is not tensor._value.spec and place.spec.shape != tensor.shape):
        place = tensor._place = Place(tensor, None)
        place.spec = read(tensor).spec
    return place
