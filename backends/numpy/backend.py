"""The default backend."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad.backends.numpy.kernels import KERNELS
from plugrad.extend import Backend, Plan, as_slices

# NumPy keeps its error state in a context variable. Entering a ready-made context silences
# its warnings, as on every other backend, for a tenth of the cost of `np.errstate`.
_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")


class NumpyBackend(Backend):
    """Arrays are ndarrays or, for some 0-d results, NumPy scalars."""

    name = "numpy"
    kernels = KERNELS

    def from_numpy(self, array: np.ndarray, device: str) -> np.ndarray:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def prepare(self, function: Callable[..., Any], device: str) -> Callable[..., Any]:
        quiet = _quiet.copy  # one context cannot be entered twice at once
        return lambda *arrays: quiet().run(function, *arrays)

    def overwrite(self, plan: Plan, array: Any, *operands: Any) -> bool:
        if not isinstance(array, np.ndarray) or array.base is not None:
            return False
        *indices, update = operands
        array[tuple(indices) or as_slices(plan.params["window"])] = update
        return True
