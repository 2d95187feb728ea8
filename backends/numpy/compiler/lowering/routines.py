"""The ops that are a function in `c/routines/`, run on each row or matrix of their operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad._sizes import typical
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.strided import View
from plugrad.backends.fusion.tasks import Routine
from plugrad.backends.numpy.compiler import scipy_functions
from plugrad.backends.numpy.compiler.shared import MAX_SMALL_MATRIX
from plugrad.extend import Plan, Spec

_LAPACK_BLOCK = 64  # columns: the most that its blocked algorithms want room for
_LAPACK_CALL = 2000  # cycles, for a factorization of any size
_LAPACK_SPEED = 4  # over that of the plain loops


class Recipe(NamedTuple):
    """How to run an op. Its first operand's last `core` axes are what one run works on.

    The C function takes the operands, `tables`, the results, `scratch`, `numbers` and `calls`.
    """

    name: str  # as file.function
    core: int
    numbers: Sequence[int]
    cycles: int
    scratch: Sequence[tuple[int, Any]] = ()  # sizes and dtypes
    calls: Sequence[str] = ()
    tables: Sequence[np.ndarray] = ()
    types: Mapping[str, Any] = {}  # that the file needs besides T


def _lapack(a: Spec, *names: str) -> list[str]:
    letter = "s" if a.dtype == np.float32 else "d"
    return [f"{'blas' if name == 'trsm' else 'lapack'}.{letter}{name}" for name in names]


def _sorted(function: str, x: Spec) -> Recipe:
    n = x.shape[-1]
    return Recipe(f"ordering.{function}", 1, [n], 60 * n, [(2 * n, np.uint64), (2 * n, np.int64)])


def _top_k(x: Spec, k: int, largest: bool = False) -> Recipe:
    n = x.shape[-1]
    return Recipe("ordering.top_k", 1, [n, k, largest], 4 * n + 40 * k, [(k, np.uint64)])


def _searchsorted(rows: Spec, values: Spec, side: str) -> Recipe:
    n, count = rows.shape[-1], values.shape[-1]
    cycles = 8 * count * typical(n).bit_length()
    return Recipe("ordering.searchsorted", 1, [n, count, side == "right"], cycles)


def _cumulative(x: Spec, axis: int, multiplies: bool = False) -> Recipe:
    rows, columns = x.shape[axis], math.prod(x.shape[axis + 1 :])
    total = np.uint64 if x.kind != "f" else x.dtype if multiplies else np.float64
    return Recipe(
        "cumulative.accumulate",
        x.ndim - axis,
        [rows, columns, multiplies],
        2 * rows * columns,
        [(columns, total)],
        types={"TOTAL": total},
    )


def _by_elimination(function: str, a: Spec, b: Spec | None = None) -> Recipe:
    n, columns = a.shape[-1], 0 if b is None else b.shape[-1]
    numbers, cycles = [n] if b is None else [n, columns], n * n * (n + columns) + 20 * n
    if n <= MAX_SMALL_MATRIX:
        return Recipe(f"small_matrices.{function}", 2, numbers, cycles)
    scratch, calls = [(n * n, a.dtype), (n, np.intc)], _lapack(a, "getrf")
    if b is not None:
        scratch, calls = [*scratch, (n * columns, a.dtype)], _lapack(a, "getrf", "getrs")
    return Recipe(f"lapack.{function}", 2, numbers, cycles // _LAPACK_SPEED, scratch, calls)


def _cofactors(a: Spec) -> Recipe:
    n = a.shape[-1]
    if n in (2, 3):
        return Recipe(f"small_matrices.cofactors_of_{int(n)}", 2, [], 4 * n**3)
    return Recipe("small_matrices.cofactors", 2, [n], 4 * n**3 + 50)


def _cholesky(a: Spec) -> Recipe:
    n = a.shape[-1]
    cycles = n**3 // 3 + 30 * n
    if n <= MAX_SMALL_MATRIX:
        return Recipe("small_matrices.cholesky", 2, [n], cycles)
    return Recipe("lapack.cholesky", 2, [n], cycles // _LAPACK_SPEED, calls=_lapack(a, "potrf"))


def _solve_triangular(a: Spec, b: Spec, lower: bool, unit_diagonal: bool) -> Recipe:
    n, columns = b.shape[-2:]
    numbers, cycles = [n, columns, lower, unit_diagonal], n * columns * (n + 8) // 2
    if n <= MAX_SMALL_MATRIX:
        return Recipe("small_matrices.solve_triangular", 2, numbers, cycles)
    calls = _lapack(a, "trsm")
    return Recipe("lapack.solve_triangular", 2, numbers, cycles // _LAPACK_SPEED, calls=calls)


def _factorization_cycles(m: int, n: int) -> int:
    return _LAPACK_CALL + 2 * m * n * min(m, n)


# The sizes of `work` and `integers` are those that LAPACK's manual asks for, and room for blocks.


def _eigh(a: Spec) -> Recipe:
    n = a.shape[-1]
    work, integers = 2 * n * (n + _LAPACK_BLOCK), 5 * n + 3
    scratch = [(n * n, a.dtype), (work, a.dtype), (integers, np.intc)]
    cycles = _factorization_cycles(n, n)
    return Recipe("lapack.eigh", 2, [n, work, integers], cycles, scratch, _lapack(a, "syevd"))


def _qr(a: Spec, complete: bool) -> Recipe:
    m, n = a.shape[-2:]
    width = m if complete else min(m, n)
    work = _LAPACK_BLOCK * max(n, width)
    scratch = [(m * max(n, width), a.dtype), (min(m, n), a.dtype), (work, a.dtype)]
    cycles, calls = _factorization_cycles(m, n), _lapack(a, "geqrf", "orgqr")
    return Recipe("lapack.qr", 2, [m, n, width, work], cycles, scratch, calls)


def _svd(a: Spec, full_matrices: bool) -> Recipe:
    (m, n), rank = a.shape[-2:], min(a.shape[-2:])
    work = 4 * rank * rank + 7 * rank + _LAPACK_BLOCK * (m + n)
    largest_factor = max(m, n) ** 2 if full_matrices else m * n
    scratch = [(largest_factor, a.dtype), (work, a.dtype), (8 * rank, np.intc)]
    cycles, calls = _factorization_cycles(m, n), _lapack(a, "gesdd")
    return Recipe("lapack.svd", 2, [m, n, full_matrices, work], cycles, scratch, calls)


def _sparse_matmul(values: Spec, x: Spec, pattern: Any, transposed: bool) -> Recipe:
    width = math.prod(x.shape[1:])
    return Recipe(
        "sparse.sparse_matmul",
        1,
        [*pattern.shape, width, transposed],
        values.size * (4 + width) // 2,
        tables=(pattern.indptr, pattern.columns),
        types={"POSITION": pattern.columns.dtype},
    )


def _special(name: str) -> Callable[[Spec], Recipe]:
    return lambda x: Recipe("special.apply", 0, [], 100, calls=[f"special.{name}"])


_LINEAR_ALGEBRA: dict[str, Callable[..., Recipe]] = {
    "cholesky": _cholesky,
    "solve_triangular": _solve_triangular,
    "solve": lambda a, b: _by_elimination("solve", a, b),
    "det": lambda a: _by_elimination("det", a),
    "slogdet": lambda a: _by_elimination("slogdet", a),
    "eigh": _eigh,
    "qr": _qr,
    "svd": _svd,
}
_RECIPES: dict[str, Callable[..., Recipe]] = _LINEAR_ALGEBRA | {
    "sort": lambda x: _sorted("sort", x),
    "argsort": lambda x: _sorted("argsort", x),
    "top_k": _top_k,
    "searchsorted": _searchsorted,
    "cumulative_sum": _cumulative,
    "cumulative_prod": lambda x, axis: _cumulative(x, axis, multiplies=True),
    "cofactors": _cofactors,
    "sparse_matmul": _sparse_matmul,
    "gammaln": _special("gammaln"),
    "digamma": _special("__pyx_fuse_1psi"),
    "erfinv": _special("__pyx_fuse_0erfinv"),
    "ndtri": _special("ndtri"),
    "polygamma": lambda x, order: Recipe("special.polygamma", 0, [order], 200),
}


def can_lower(plan: Plan) -> bool:
    name = plan.op.name
    if name == "cofactors":  # a larger one is safer from a singular value decomposition
        return plan.inputs[0].shape[-1] <= MAX_SMALL_MATRIX
    if name in _LINEAR_ALGEBRA:
        recipe = _RECIPES[name](*plan.inputs, **plan.params)
        return all(scipy_functions.accepts(call, recipe.numbers) for call in recipe.calls)
    return name in _RECIPES


def lower(block: Block, plan: Plan, operands: Sequence[View]) -> list[View]:
    recipe = _RECIPES[plan.op.name](*plan.inputs, **plan.params)
    first = plan.inputs[0]
    count = math.prod(first.shape[: first.ndim - recipe.core])
    inputs = [block.dense(view, count) for view in (*operands, *map(View.constant, recipe.tables))]
    results = [View.empty(spec.shape, spec.dtype) for spec in plan.outputs]
    outputs = [block.dense(view, count) for view in results]
    outputs += [View.empty((count, size), np.dtype(dtype)) for size, dtype in recipe.scratch]
    numbers = [number + 0 for number in recipe.numbers]  # bools as ints
    types = {"T": inputs[0].buffer.dtype} | {name: np.dtype(x) for name, x in recipe.types.items()}
    block.tasks.append(
        Routine(recipe.name, outputs, inputs, numbers, types, typical(recipe.cycles), recipe.calls)
    )
    return results
