"""Comparing derivatives with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.op import Tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.differentiate import jvp, vjp

Flat = Callable[..., list[Tensor]]
_MODES = {"fwd": "forward", "rev": "reverse"}


def gradcheck(
    fun: Callable[..., Any],
    inputs: Any,
    *,
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-4,
) -> bool:
    """Check the derivatives of `fun(*inputs)` against central differences, in double precision.

    Each floating leaf of `inputs` is moved along a random direction of its own. Returns True, or
    raises an AssertionError that names the mode and the leaf.

    Args:
        inputs: A tuple of arguments, or the only argument.
        order: Check the derivatives of the derivatives too, up to this order.
        modes: "fwd", "rev" or both. Higher orders try every combination.

    >>> pg.gradcheck(lambda a, b: pg.tanh(a @ b), (np.ones((2, 3)) / 3, np.eye(3)), order=2)
    True
    """
    if order < 1 or not modes or not set(modes) <= _MODES.keys():
        raise ValueError("gradcheck: order must be at least 1, and modes a tuple of 'fwd', 'rev'")
    leaves, structure = trees.flatten(trees.adopt(inputs if type(inputs) is tuple else (inputs,)))
    positions = [i for i, x in enumerate(leaves) if isinstance(x, Tensor) and x._spec.inexact]
    if not positions:
        raise TypeError("gradcheck: none of the inputs is floating; write 3.0 for 3")

    def flat(*tensors: Tensor) -> list[Tensor]:
        replaced = {position: x.clone() for position, x in zip(positions, tensors, strict=True)}
        result = fun(*structure.unflatten(replaced.get(i, x) for i, x in enumerate(leaves)))
        outputs = trees.to_tensors(trees.tree_leaves(result), "gradcheck: the function's results")
        return [y for y in outputs if y._spec.inexact]

    point = [leaves[position].detach().astype(_double(leaves[position])) for position in positions]
    with pg.no_grad():
        first, second = _arrays(flat(*point)), _arrays(flat(*point))
        if not first or any(y.dtype not in (np.float64, np.complex128) for y in first):
            raise TypeError("gradcheck: finite differences need float64 or complex128 results")
        if not all(np.isfinite(y).all() for y in first):
            raise ValueError("gradcheck: the function is not finite at these inputs")
        if not all(np.allclose(a, b, 1e-12, 0) for a, b in zip(first, second, strict=True)):
            raise ValueError("gradcheck: two calls gave different results; fix any random draws")
        _Checker(modes, eps, atol, rtol).check(flat, point, order, ())
    return True


@dataclass
class _Checker:
    modes: Sequence[str]
    eps: float
    atol: float
    rtol: float
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def check(self, function: Flat, point: Tensors, order: int, inner: tuple[str, ...]) -> None:
        directions = self._random_like(point)
        weights = self._random_like(function(*point))

        def pushed(*xs: Tensor, along: Tensors = directions) -> list[Tensor]:
            return list(jvp(function, xs, tuple(along))[1])

        def pulled(*xs: Tensor) -> list[Tensor]:
            return list(vjp(function, *xs)[1](weights))

        gradients = pulled(*point) if "rev" in self.modes else []
        for index, direction in enumerate(directions):
            along = [d if d is direction else pg.zeros_like(d) for d in directions]
            expected = self._difference(function, point, along)
            if "fwd" in self.modes:
                for got, want in zip(_arrays(pushed(*point, along=along)), expected, strict=True):
                    self._compare(got, want, ("fwd", *inner), index)
            if "rev" in self.modes:
                got = _inner(_arrays([gradients[index]]), _arrays([direction]))
                self._compare(got, _inner(_arrays(weights), expected), ("rev", *inner), index)
        if order > 1:
            for mode in self.modes:
                self.check(pushed if mode == "fwd" else pulled, point, order - 1, (mode, *inner))

    def _random_like(self, tensors: Tensors) -> list[Tensor]:
        def draw(x: Tensor) -> Tensor:
            real, imaginary = self.rng.standard_normal((2, *x.shape))
            data = real + 1j * imaginary if x._spec.kind == "c" else real
            return pg.asarray(data, x.dtype, device=x.device)

        return list(map(draw, tensors))

    def _difference(self, function: Flat, point: Tensors, along: Tensors) -> list[np.ndarray]:
        ahead, behind = (
            _arrays(function(*(x + step * d for x, d in zip(point, along, strict=True))))
            for step in (self.eps, -self.eps)
        )
        return [(a - b) / (2 * self.eps) for a, b in zip(ahead, behind, strict=True)]

    def _compare(self, got: Any, expected: Any, modes: Sequence[str], index: int) -> None:
        if not np.allclose(got, expected, self.rtol, self.atol):
            name = " over ".join(_MODES[mode] for mode in modes)
            raise AssertionError(
                f"gradcheck: the {name} derivative by floating input {index} is {got} along a "
                f"random direction, but finite differences give {expected}"
            )


def _double(x: Tensor) -> dtypes.DType:
    return dtypes.complex128 if x._spec.kind == "c" else dtypes.float64


def _arrays(tensors: Tensors) -> list[np.ndarray]:
    return [x.numpy() for x in tensors]


def _inner(left: Sequence[np.ndarray], right: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(sum(np.vdot(a, b).real for a, b in zip(left, right, strict=True)))
