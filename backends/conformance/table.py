"""The table that drives the suite: one row of samples for each op.

Each module in `samples/` is a family, and lists its rows in `ROWS`. A plugin lists the rows for
its own ops in the `plugrad_samples` hook.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from plugrad._internal import plugin_samples
from plugrad.extend import get_op

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.5])
EMPTY = np.zeros((0, 3))
LARGE = (131, 521)  # over 2 ** 16 elements, and prime, so that every tiling leaves a remainder


class Case:
    """The operands of one call, as NumPy arrays, and its keyword parameters."""

    def __init__(self, *operands: Any, **params: Any) -> None:
        self.operands = [np.asarray(operand) for operand in operands]
        self.params = params


@dataclass
class Row:
    """What the suite needs to check one op.

    Args:
        op: The op's name.
        reference: `(*arrays, **params)` to an array, or a tuple of them, computed without
            plugrad. It sets the expected shapes and dtypes too, and derivatives are compared
            with its finite differences.
        cases: Small float64 or complex128 inputs away from any kink. Each is checked for values,
            both modes of derivative to second order, `vmap` and `jit`. The first is also run
            non-contiguous, and in the `narrow` dtypes.
        edges: Inputs that are checked for values only: 0-d, empty, NaN, integers, ties.
        large: Inputs past the sizes at which a kernel might tile, thread or be swapped for another.
            They are checked for values, in float32 too. An elementwise op gets one unasked.
        call: `(*tensors, **params)`, if the op is not to be applied directly. Use it to go
            through a public function, or to remove a freedom such as an eigenvector's sign.
        narrow: The other floating dtypes that the op takes.
        order: How many times the op can be differentiated, up to 2.
        maps: False for an op that refuses `vmap`.
        jits: False for an op that refuses `jit`, because its result's shape depends on data.
        signed_zeros: Whether -0.0 in a result differs from 0.0.
    """

    op: str
    reference: Callable[..., Any]
    cases: Sequence[Case] = ()
    edges: Sequence[Case] = ()
    _: KW_ONLY
    large: Sequence[Case] = ()
    call: Callable[..., Any] | None = None
    narrow: Sequence[str] = ("float32", "float16", "bfloat16")
    order: int = 2
    maps: bool = True
    jits: bool = True
    signed_zeros: bool = False

    def apply(self, *tensors: Any, **params: Any) -> list[Any]:
        """The op's results."""
        return as_list((self.call or get_op(self.op).apply)(*tensors, **params))

    def expect(self, *arrays: np.ndarray, **params: Any) -> list[np.ndarray]:
        """The reference's results."""
        with np.errstate(all="ignore"):
            return [np.array(result) for result in as_list(self.reference(*arrays, **params))]


class Draw:
    """Arbitrary arrays that are the same in every run."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)

    def normal(self, *shape: int) -> np.ndarray:
        return self._rng.standard_normal(shape)

    def complex(self, *shape: int) -> np.ndarray:
        return np.asarray(self.normal(*shape) + 1j * self.normal(*shape))

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        return self._rng.uniform(low, high, shape)

    def integers(self, low: int, high: int, *shape: int) -> np.ndarray:
        return self._rng.integers(low, high, shape)


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple | list) else [results]


def sample_families() -> list[str]:
    """The names of the families of rows. Those that plugins list make up the last."""
    samples = importlib.import_module(f"{__package__}.samples")
    return [*(module.name for module in pkgutil.iter_modules(samples.__path__)), "plugins"]


def rows_of(family: str) -> list[Row]:
    if family == "plugins":
        return plugin_samples(Row)
    return list(importlib.import_module(f"{__package__}.samples.{family}").ROWS)
