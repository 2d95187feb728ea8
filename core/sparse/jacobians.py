"""Sparse Jacobians and Hessians."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad.engine.autodiff import forward, reverse
from plugrad.engine.batching import map_flat
from plugrad.engine.cell import wrap
from plugrad.engine.host import lent
from plugrad.engine.op import Tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.ops.indexing import gather
from plugrad.sparse.colouring import Colouring, Colours, colour
from plugrad.sparse.dependence import MOST_ENTRIES, TooDense
from plugrad.sparse.detection import VectorFunction
from plugrad.sparse.matrix import Compressed, csr_array
from plugrad.sparse.ops import irregular
from plugrad.sparse.pattern import Pattern
from plugrad.transforms import trees
from plugrad.transforms.control.derive import with_batch
from plugrad.transforms.differentiate import differentiable, grad, or_zeros, select_arguments
from plugrad.transforms.jit.guards import while_tracing

Map: TypeAlias = Callable[[Tensor], Tensor]

_FEWEST_UNKNOWNS = 200  # below which a dense solve is as quick


def pattern_if_sparse(f: Map, x: Tensor, caller: str) -> Pattern | None:
    """For a solver: the pattern of the Jacobian of `f`, or None if it is too small or too dense.

    `f` maps a real vector with the spec of `x` to a vector, and may close over traced values. Call
    this as far out as you can: indices that are arguments of `jit`, or carries of a loop, are
    unknown. The pattern is hashable, and need not hold the diagonal. Then, anywhere:

        values = jacobian_entries(f, x, pattern)
        step = sparse_solve(values, b, pattern=pattern, transposed=False)
    """
    if x.size < _FEWEST_UNKNOWNS:
        return None
    size = int(x.size)
    try:
        pattern = VectorFunction(f, x, caller).pattern(
            min(size * min(size // 4, 256), MOST_ENTRIES)
        )
        return pattern if while_tracing(colour, pattern).products <= size // 4 else None
    except TooDense:
        return None


def jacobian_entries(f: Map, x: Tensor, pattern: Pattern) -> Tensor:
    """The Jacobian of `f` at `x`, in the order of `pattern`, which must hold all its nonzeros."""
    try:
        return _entries(f, x, while_tracing(colour, pattern))
    except NotImplementedError:
        pass  # a custom rule may serve only one mode
    try:
        return _entries(f, x, while_tracing(colour, pattern, reverse=False))
    except NotImplementedError:
        return _entries(f, x, while_tracing(colour, pattern, forward=False))


def _entries(f: Map, x: Tensor, colouring: Colouring) -> Tensor:
    products = []
    if colouring.columns.used or not colouring.rows.used:
        products.append(_for_each_colour(functools.partial(_push, f, x), colouring.columns, x))
    if colouring.rows.used:
        y, pull = _linearize(f, x)
        products.append(_for_each_colour(pull, colouring.rows, y))
    flat = pg.concat(products, axis=None) if len(products) > 1 else products[0].ravel()
    return gather(flat, wrap(lent(colouring.sources, flat.device)))


# The zeros of a seed select, so they are masked: an infinite entry does not spoil its neighbours.


def _push(f: Map, x: Tensor, tangent: Tensor) -> Tensor:
    results, pushed = forward.push(lambda x: [f(x)], [x], [tangent], masked=True)
    return or_zeros(pushed, results)[0]


def _linearize(f: Map, x: Tensor) -> tuple[Tensor, Map]:
    (y,), pull = reverse.linearize(lambda x: [f(x)], [x], [True])
    return y, lambda cotangent: or_zeros(pull([cotangent], masked=True), [x])[0]


def _for_each_colour(product: Map, colours: Colours, like: Tensor) -> Tensor:
    each = pg.arange(colours.used, dtype=pg.int32, device=like.device)
    seeds = (each[:, None] == wrap(lent(colours.of_each, like.device))).astype(like.dtype)
    results, flags = map_flat(lambda seed: [product(seed)], [seeds], [True], colours.used)
    return with_batch(results, flags, colours.used, [True])[0]


def _require_complete(f: Map, x: Tensor, matrix: Compressed, caller: str) -> None:
    """Compare one product with the derivative itself, in a direction that has no regularity."""

    def direction(like: Tensor) -> Tensor:
        return pg.asarray(irregular(int(like.size)), like.dtype, device=like.device)

    try:
        exact = _push(f, x, probe := direction(x))
    except NotImplementedError:
        y, pull = _linearize(f, x)
        exact, matrix = pull(probe := direction(y)), matrix.T
    scale = matrix.with_data(abs(matrix.data)) @ probe
    if scale.size:
        eps = max(float(pg.finfo(each.dtype).eps) for each in (probe, exact))
        # A row whose terms cancel is left with the rounding errors of its neighbours' size.
        noise = 100 * eps * pg.max(pg.where(pg.isfinite(scale), scale, 0))
        raise_if(
            abs(matrix @ probe - exact) > eps**0.5 * scale + noise,
            ValueError,
            f"{caller}: the derivative has a nonzero outside the given pattern",
        )


def _joined(tensors: Tensors, what: str) -> Tensor:
    if not tensors:
        raise ValueError(f"{what} hold no tensors")
    if any(x._spec.kind == "c" for x in tensors):
        raise TypeError(f"{what} must be real; use the real and imaginary parts as a pair")
    parts = [trees.strong(x).ravel() for x in tensors]
    vector = pg.concat(parts) if len(parts) > 1 else parts[0]
    return vector if vector._spec.inexact else vector.astype(pg.get_default_dtype())


def _of_one_vector(f: Callable[..., Any], arguments: Any, caller: str) -> tuple[Map, Tensor]:
    leaves, structure = trees.flatten(tuple(arguments))
    like = differentiable(leaves, caller)
    flat = trees.FlatFunction(f, structure, caller)

    def function(vector: Tensor) -> Tensor:
        pairs = zip(like, itertools.accumulate(x.size for x in like), strict=True)
        parts = [vector[end - x.size : end].reshape(x.shape).astype(x.dtype) for x, end in pairs]
        return _joined(flat(*(x.clone() for x in parts)), f"{caller}: the function's results")

    return function, _joined(like, f"{caller}: the arguments to differentiate by")


def _sparse_derivative(
    f: Callable[..., Any], argnums: int | Sequence[int], pattern: Any, caller: str
) -> Callable[..., csr_array]:
    given = None if pattern is None else csr_array(pattern)._pattern

    @functools.wraps(f, updated=())
    def derivative(*args: Any, **kwargs: Any) -> csr_array:
        function, x = _of_one_vector(*select_arguments(f, argnums, args, kwargs), caller)
        traced = VectorFunction(function, x, caller)
        if given is not None and given.shape != traced.shape:
            raise ValueError(f"{caller}: the pattern has shape {given.shape}, not {traced.shape}")
        try:
            places = given or traced.pattern()
            matrix = csr_array._of(places, jacobian_entries(traced, x, places))
        except TooDense as reason:
            raise ValueError(
                f"{caller}: this matrix of shape {traced.shape} is not sparse enough: {reason}. "
                "Indices that are computed from the arguments, or passed to jit, may point "
                "anywhere: close over them, or give a pattern. For a dense matrix, use products "
                "with it: pg.jvp, pg.vjp or pg.hvp"
            ) from None
        if given is not None and not traced.stays_within(given):
            with pg.no_grad():
                _require_complete(traced, x, matrix, caller)
        return matrix

    return derivative


def jacobian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, pattern: Any = None
) -> Callable[..., csr_array]:
    """A function that returns the Jacobian of `f` as a `csr_array`, from a few products.

    Its rows are the elements of the result, and its columns those of the arguments at `argnums`,
    both real and flattened leaf by leaf. `f` is traced, and the pattern that its graph shows holds
    for all values of the floating tensors, on both sides of a `where` or a `cond`.

    Args:
        argnums: The position of an argument, or a tuple of them.
        pattern: To use instead: the stored entries of a sparse matrix, or the nonzeros of a dense
            one. Unless the graph proves it large enough, each call checks it with one more
            product, and raises ValueError if that shows a nonzero outside it.

    >>> matrix = pg.sparse.jacobian(lambda x: x[1:] * x[:-1])(pg.tensor([1.0, 2.0, 3.0]))
    >>> matrix.nnz, matrix.toarray().tolist()
    (4, [[2.0, 1.0, 0.0], [0.0, 3.0, 2.0]])
    """
    return _sparse_derivative(f, argnums, pattern, "sparse.jacobian")


def hessian(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, *, pattern: Any = None
) -> Callable[..., csr_array]:
    """A function that returns the second derivatives of the scalar `f` as a `csr_array`.

    It is the `jacobian` of the gradient, and takes the same arguments. A `pattern` must hold both
    triangles.

    >>> matrix = pg.sparse.hessian(lambda x: (x**3).sum())(pg.tensor([1.0, 2.0]))
    >>> matrix.nnz, matrix.diagonal().tolist()
    (2, [6.0, 12.0])
    """
    return _sparse_derivative(grad(f, argnums), argnums, pattern, "sparse.hessian")
