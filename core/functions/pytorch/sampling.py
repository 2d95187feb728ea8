"""PyTorch's functions that draw random numbers."""

from __future__ import annotations

from typing import Any, Unpack

import plugrad as pg
from plugrad.engine.dtypes import DTypeLike
from plugrad.engine.operands import ArrayLike
from plugrad.functions.arguments import ShapeLike, as_tensor
from plugrad.functions.creation import DeviceLike
from plugrad.functions.pytorch.unused import Out, Storage, check_unused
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
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """Integers from [low, high): `randint(high, size)` or `randint(low, high, size)`."""
    if unused:
        check_unused("randint", unused, Storage)
    if size is None:
        if not isinstance(high, tuple | list):
            raise TypeError("randint: give the size as a tuple, as in randint(0, 10, (3,))")
        high, size = None, high
    drawn = (generator or Supplied.random).integers(low, high, size, device=device)
    return pg.asarray(drawn, dtype).requires_grad_(requires_grad)


def randperm(
    n: int,
    *,
    generator: Any = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """The integers below `n` in a random order."""
    if unused:
        check_unused("randperm", unused, Storage)
    drawn = (generator or Supplied.random).permutation(n, device=device)
    return pg.asarray(drawn, dtype).requires_grad_(requires_grad)


def multinomial(
    input: ArrayLike,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Any = None,
    **unused: Unpack[Out],
) -> Tensor:
    """Indices drawn in proportion to the last axis of `input`."""
    if unused:
        check_unused("multinomial", unused, Out)
    return (generator or Supplied.random).multinomial(input, num_samples, replacement)


def rand_like(
    input: ArrayLike,
    *,
    generator: Any = None,
    dtype: DTypeLike = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
    **unused: Unpack[Storage],
) -> Tensor:
    """Draws from [0, 1) with the shape, dtype and device of `input`."""
    if unused:
        check_unused("rand_like", unused, Storage)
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
    **unused: Unpack[Storage],
) -> Tensor:
    """Gaussian draws with the shape, dtype and device of `input`."""
    if unused:
        check_unused("randn_like", unused, Storage)
    x = as_tensor(input)
    drawn = (generator or Supplied.random).standard_normal(x.shape, **x._like(dtype, device))
    return drawn.requires_grad_(requires_grad)
