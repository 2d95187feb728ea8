"""`jacfwd`, `jacrev`, `hessian` and `hvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad.engine.autodiff import forward, reverse
from plugrad.engine.batching import map_flat
from plugrad.engine.op import Tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.differentiate import differentiable, grad, jvp, or_zeros, select_arguments

Blocks = list[list[Tensor]]
"""For each output, for each input: the Jacobian, shaped as the output and then the input."""


def _along_basis(
    function: Callable[..., Tensors], like: Tensors, count: Callable[[], int]
) -> tuple[Blocks, list[Tensor]]:
    """Apply `function` to every one-hot choice of arguments shaped like `like`, all at once.

    Returns, for each argument, the first `count()` results stacked along its axes. The other
    results must not depend on the choice, and are returned second.
    """
    size = sum(x.size for x in like)
    starts = [sum(x.size for x in like[:index]) for index in range(len(like))]
    basis = [
        pg.eye(size, x.size, k=-start, dtype=x.dtype, device=x.device).reshape((size, *x.shape))
        for x, start in zip(like, starts, strict=True)
    ]
    results, flags = map_flat(function, basis, [True] * len(basis), size, "same")
    stacked = [
        y if flag else pg.broadcast_to(y, (size, *y.shape))
        for y, flag in zip(results[: count()], flags, strict=False)
    ]
    blocks = [
        [y[start : start + x.size].reshape(x.shape + y.shape[1:]) for y in stacked]
        for x, start in zip(like, starts, strict=True)
    ]
    return blocks, results[count() :]


# The zeros of a one-hot seed select, so they are masked: one infinite entry of the Jacobian
# does not turn its whole row into NaN.


def _forward(
    flat: trees.FlatFunction, inputs: Tensors, holomorphic: bool
) -> tuple[Blocks, Tensors]:
    _require_real(inputs, holomorphic, "jacfwd", "arguments", "jacrev")

    def push(*tangents: Tensor) -> Tensors:
        results, pushed = forward.push(flat, inputs, tangents, masked=True)
        return or_zeros(pushed[: flat.count], results[: flat.count]) + results

    columns, results = _along_basis(push, inputs, lambda: flat.count)

    def outputs_first(block: Tensor, x: Tensor) -> Tensor:
        return pg.transpose(block, (*range(x.ndim, block.ndim), *range(x.ndim)))

    pairs = list(zip(columns, inputs, strict=True))
    return [[outputs_first(c[i], x) for c, x in pairs] for i in range(flat.count)], results


def _reverse(
    flat: trees.FlatFunction, inputs: Tensors, holomorphic: bool
) -> tuple[Blocks, Tensors]:
    results, pull = reverse.linearize(flat, inputs, [True] * len(inputs))
    outputs = results[: flat.count]
    _require_real(outputs, holomorphic, "jacrev", "results", "jacfwd")
    selects = sum(y.size for y in outputs) > 1  # the seed of a single result has no zeros

    def pull_row(*cotangents: Tensor) -> Tensors:
        seeds = [*cotangents, *[None] * (len(results) - flat.count)]
        gradients = or_zeros(pull(seeds, masked=selects), inputs)
        return [pg.conj(g) for g in gradients] if holomorphic else gradients

    return _along_basis(pull_row, outputs, lambda: len(inputs))[0], results


def _require_real(tensors: Tensors, holomorphic: bool, caller: str, what: str, other: str) -> None:
    if not holomorphic and any(x._spec.kind == "c" for x in tensors):
        raise TypeError(
            f"{caller}: needs real {what}. Pass holomorphic=True if the function is, or use {other}"
        )


def _jacobian(
    mode: Callable[..., tuple[Blocks, Tensors]],
    caller: str,
    fun: Callable[..., Any],
    argnums: int | Sequence[int],
    has_aux: bool,
    holomorphic: bool,
) -> Callable[..., Any]:
    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, chosen = select_arguments(fun, argnums, args, kwargs)
        leaves, structure = trees.flatten(tuple(chosen))
        flat = trees.FlatFunction(partial, structure, caller, has_aux)
        blocks, results = mode(flat, differentiable(leaves, caller), holomorphic)
        rows = [trees.rebuild(structure, row) for row in blocks]
        tree = flat.structure.unflatten(r if isinstance(argnums, Sequence) else r[0] for r in rows)
        return (tree, flat.aux(results)) if has_aux else tree

    return jacobian


def jacfwd(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that returns the Jacobian of `fun`, by forward mode: best for few inputs.

    Each leaf of the result of `fun` becomes a pytree like the arguments at `argnums`, whose
    leaves have the axes of that result and then those of that argument.

    Args:
        argnums: The position of an argument, or a tuple of them.
        has_aux: Whether `fun` returns `(result, aux)`. The result is then `(jacobian, aux)`.
        holomorphic: A promise that `fun` is, which complex arguments need.

    >>> pg.jacfwd(lambda x: x * x[0])(pg.tensor([2.0, 3.0])).tolist()
    [[4.0, 0.0], [3.0, 2.0]]
    """
    return _jacobian(_forward, "jacfwd", fun, argnums, has_aux, holomorphic)


def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """Like `jacfwd`, but by reverse mode: best for few outputs.

    Args:
        argnums: The position of an argument, or a tuple of them.
        has_aux: Whether `fun` returns `(result, aux)`. The result is then `(jacobian, aux)`.
        holomorphic: A promise that `fun` is, which complex results need.

    >>> pg.jacrev(lambda x: x[:2] * x[2])(pg.tensor([1.0, 2.0, 3.0])).tolist()
    [[3.0, 0.0, 1.0], [0.0, 3.0, 2.0]]
    """
    return _jacobian(_reverse, "jacrev", fun, argnums, has_aux, holomorphic)


def hessian(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that returns the second derivatives of `fun`: `jacfwd(jacrev(fun))`.

    Args:
        argnums: The position of an argument, or a tuple of them.
        has_aux: Whether `fun` returns `(result, aux)`. The result is then `(hessian, aux)`.
        holomorphic: A promise that `fun` is, which complex values need.

    >>> pg.hessian(lambda x: x[0] ** 2 * x[1])(pg.tensor([1.0, 3.0])).tolist()
    [[6.0, 2.0], [2.0, 0.0]]
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def hvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of the scalar `fun` at `primals` times `tangents`, without forming it.

    Args:
        primals: A tuple of arguments, as for `jvp`. With several, the result is a tuple too.
        tangents: A tuple of the same structure and shapes.

    >>> pg.hvp(lambda x: (x**3).sum(), (pg.tensor([1.0, 2.0]),), (pg.ones(2),)).tolist()
    [6.0, 12.0]
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("hvp: primals and tangents must be tuples, as in hvp(f, (x,), (v,))")
    argnums = 0 if len(primals) == 1 else tuple(range(len(primals)))
    return jvp(grad(fun, argnums), primals, tangents)[1]
