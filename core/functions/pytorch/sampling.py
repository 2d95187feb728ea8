"""PyTorch's functions that draw random numbers."""

from __future__ import annotations

from typing import Any

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.operands import ArrayLike
from plugrad.functions.arguments import ShapeLike, as_tensor
from plugrad.functions.creation import DeviceLike
from plugrad.functions.supplied import Supplied
from plugrad.functions.tensor.tensor import Tensor


def manual_seed(seed: int) -> Any:
    """Seed the default generator, and return it. The draws are not PyTorch's."""
    Supplied.random.seed(seed)
    return Supplied.random.default_generator()


def randint(
    low: int = 0,
    high: int | ShapeLike | None = None,
    size: ShapeLike | None = None,
    *,
    generator: Any = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
) -> Tensor:
    """Integers from [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        if not isinstance(high, tuple | list):
            raise TypeError("randint: give the size as a tuple, as in randint(0, 10, (3,))")
        high, size = None, high
    return pg.asarray(
        (generator or Supplied.random).integers(low, high, size, device=device), dtype
    )


def randperm(
    n: int, *, generator: Any = None, dtype: DTypeLike = None, device: DeviceLike = None
) -> Tensor:
    """The integers below `n` in a random order."""
    return pg.asarray((generator or Supplied.random).permutation(n, device=device), dtype)


def multinomial(
    input: ArrayLike, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Tensor:
    """Indices drawn in proportion to the last axis of `input`."""
    return (generator or Supplied.random).multinomial(input, num_samples, replacement)


def rand_like(
    input: ArrayLike,
    *,
    generator: Any = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draws from [0, 1) with the shape, dtype and device of `input`."""
    x = as_tensor(input)
    drawn = (generator or Supplied.random).random(x.shape, **x._like(dtype, device))
    return drawn.requires_grad_(requires_grad)


def randn_like(
    input: ArrayLike,
    *,
    generator: Any = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Gaussian draws with the shape, dtype and device of `input`."""
    x = as_tensor(input)
    drawn = (generator or Supplied.random).standard_normal(x.shape, **x._like(dtype, device))
    return drawn.requires_grad_(requires_grad)
