"""A path of which only the first and the last point are known."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import optree

from plugrad import Tensor
from plugrad.engine.dtypes import DType
from plugrad.transforms.jit.guards import Guarded
from plugrad.transforms.trees import NAMESPACE

_REFUSAL = (
    "solve_ivp: under jit, vmap or control flow the number of steps is not known, so without "
    "t_eval only the first and the last time can be read, as in y[:, -1]. Pass t_eval"
)


class Ends(Guarded):
    """It can be indexed and transposed, and gives a tensor once time 0 or -1 is chosen.

    `axis` is that of time in `values`. It counts from the last, so that `vmap` leaves it right.
    """

    def __init__(self, values: Tensor, axis: int = -1) -> None:
        self._values, self._axis = values, axis

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def ndim(self) -> int:
        return self._values.ndim

    @property
    def T(self) -> Ends:
        return Ends(self._values.T, -1 - self._axis - self.ndim)

    def __getitem__(self, index: Any) -> Tensor | Ends:
        parts = list(index) if isinstance(index, tuple) else [index]
        ellipsis = next((n for n, part in enumerate(parts) if part is ...), len(parts))
        unnamed = self.ndim - sum(part is not None and part is not ... for part in parts)
        parts[ellipsis : ellipsis + 1] = [slice(None)] * unnamed
        chosen = self._values[tuple(parts)]
        place = [n for n, part in enumerate(parts) if part is not None][self._axis]
        time, after = parts[place], parts[place + 1 :]
        if _is_an_end(time):
            return chosen
        if not isinstance(time, slice) or time != slice(None):
            self._refuse()
        if not all(part is None or isinstance(part, slice | int | np.integer) for part in after):
            self._refuse()
        return Ends(chosen, -1 - sum(not isinstance(part, int | np.integer) for part in after))

    def __iter__(self) -> Iterator[Tensor | Ends]:
        return (self[n] for n in range(len(self)))

    def __len__(self) -> int:
        return self._refuse() if self._axis == -self.ndim else self._values.shape[0]

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        self._refuse()

    def __repr__(self) -> str:
        return f"Ends({self._values!r})"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(_REFUSAL)


def _is_an_end(time: Any) -> bool:
    if isinstance(time, slice):
        return time in (slice(-1, None), slice(None, 1), slice(0, 1))
    if isinstance(time, list):
        return all(map(_is_an_end, time))
    return isinstance(time, int | np.integer) and time in (0, -1)


_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul".split()  # noqa: SIM905
_OTHER_USES = "abs neg pos lt le gt ge eq ne bool float array array_ufunc array_function"
for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_USES.split()):
    setattr(Ends, f"__{_name}__", Ends._refuse)

_kind: Any = Ends  # optree's types ask for a collection
optree.register_pytree_node(
    _kind,
    lambda ends: ([ends._values], ends._axis),  # type: ignore[attr-defined]
    lambda axis, leaves: _kind(*leaves, axis),
    namespace=NAMESPACE,
)
