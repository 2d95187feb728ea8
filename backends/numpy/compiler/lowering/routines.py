"""The ops that are a piece of C in `c/routines/`, run on each row or matrix of their operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad._sizes import typical
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.strided import View
from plugrad.backends.fusion.tasks import Routine
from plugrad.extend import Plan, Spec

MAX_INLINE = 16  # a larger matrix goes to LAPACK


class Recipe(NamedTuple):
    """How to run an op. Its first operand's last `core` axes are what one run works on."""

    name: str
    core: int
    constants: dict[str, int]
    cycles: int
    scratch: Sequence[tuple[int, Any]] = ()  # sizes and dtypes
    calls: Sequence[str] = ()
    tables: Sequence[np.ndarray] = ()  # constant operands, after the op's own


def _lapack(a: Spec, *names: str) -> list[str]:
    letter = "s" if a.dtype == np.float32 else "d"
    return [f"{'blas' if name == 'trsm' else 'lapack'}.{letter}{name}" for name in names]


def _sorted(x: Spec, k: int | None = None, largest: bool = False, values: bool = False) -> Recipe:
    n = x.shape[-1]
    if k is not None:
        constants = {"N": n, "K": k, "LARGEST": largest}
        return Recipe("top_k", 1, constants, 4 * n + 40 * k, [(k, np.uint64)])
    return Recipe("sort", 1, {"N": n, "VALUES": values}, 60 * n, [(4 * n, np.uint64)])


def _cumulative(x: Spec, axis: int, multiplies: bool = False) -> Recipe:
    width, wide = math.prod(x.shape[axis + 1 :]), x.dtype if multiplies else np.float64
    totals = [(width, wide if x.kind == "f" else np.uint64)]
    constants = {"N": x.shape[axis], "K": width, "MULTIPLIES": multiplies}
    return Recipe("cumulative", x.ndim - axis, constants, 2 * x.shape[axis] * width, totals)


def _eliminate(a: Spec, columns: int, result: str) -> Recipe:
    n = a.shape[-1]
    constants = {"N": n, "K": columns} | {
        name: name == result for name in ("SOLUTION", "DET", "SLOGDET")
    }
    cycles = n * n * (n + columns) + 20 * n
    if n <= MAX_INLINE:
        return Recipe("eliminate", 2, constants, cycles)
    scratch = [(n * (n + columns), a.dtype), (n, np.int32)]
    return Recipe("lapack_lu", 2, constants, cycles // 4, scratch, _lapack(a, "getrf", "getrs"))


def _cholesky(a: Spec) -> Recipe:
    n = a.shape[-1]
    if n <= MAX_INLINE:
        return Recipe("cholesky", 2, {"N": n}, n**3 // 3 + 30 * n)
    return Recipe("lapack_cholesky", 2, {"N": n}, n**3 // 10, calls=_lapack(a, "potrf"))


def _solve_triangular(a: Spec, b: Spec, lower: bool, unit_diagonal: bool) -> Recipe:
    n, k = b.shape[-2:]
    constants = {"N": n, "K": k, "LOWER": lower, "UNIT": unit_diagonal}
    if n <= MAX_INLINE:
        return Recipe("solve_triangular", 2, constants, n * k * (n + 8) // 2)
    return Recipe("lapack_triangular", 2, constants, n * n * k // 8, calls=_lapack(a, "trsm"))


def _factorization(name: str, calls: str, a: Spec, columns: int, work: int) -> Recipe:
    """`columns` is the width of the first factor, and `work` the room that LAPACK asks for."""
    m, n = a.shape[-2:]
    work += 64 * (m + n)  # for its blocked algorithms
    scratch = [(m * max(n, columns), a.dtype), (work, a.dtype), (8 * min(m, n) + 3, np.int32)]
    constants = {"M": m, "N": n, "K": columns, "WORK": work}
    cycles = 2000 + 2 * m * n * min(m, n)
    return Recipe(f"lapack_{name}", 2, constants, cycles, scratch, _lapack(a, *calls.split()))


def _svd(a: Spec, full_matrices: bool) -> Recipe:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    recipe = _factorization("svd", "gesdd", a, m if full_matrices else k, 4 * k * k + 7 * k)
    largest_factor = (max(m, n) ** 2 if full_matrices else m * n), a.dtype
    scratch = [largest_factor, *recipe.scratch[1:]]
    return recipe._replace(constants=recipe.constants | {"FULL": full_matrices}, scratch=scratch)


def _sparse_matmul(values: Spec, x: Spec, pattern: Any, transposed: bool) -> Recipe:
    (m, n), k = pattern.shape, math.prod(x.shape[1:])
    constants = {"M": m, "N": n, "K": k, "TRANSPOSED": transposed}
    tables = pattern.indptr, pattern.columns
    return Recipe("sparse_matmul", 1, constants, values.size * (4 + k) // 2, tables=tables)


def _special(name: str) -> Callable[[Spec], Recipe]:
    return lambda x: Recipe("special", 0, {}, 100, calls=[f"special.{name}"])


_ORDERED: dict[str, Callable[..., Recipe]] = {
    "sort": lambda x: _sorted(x, values=True),
    "argsort": _sorted,
    "top_k": _sorted,
    "searchsorted": lambda rows, values, side: Recipe(
        "searchsorted",
        1,
        {"N": rows.shape[-1], "K": values.shape[-1], "RIGHT": side == "right"},
        8 * values.shape[-1] * typical(rows.shape[-1]).bit_length(),
    ),
    "cumulative_sum": _cumulative,
    "cumulative_prod": lambda x, axis: _cumulative(x, axis, multiplies=True),
}
_REAL: dict[str, Callable[..., Recipe]] = {
    "cholesky": _cholesky,
    "solve_triangular": _solve_triangular,
    "solve": lambda a, b: _eliminate(a, b.shape[-1], "SOLUTION"),
    "det": lambda a: _eliminate(a, 0, "DET"),
    "slogdet": lambda a: _eliminate(a, 0, "SLOGDET"),
    "cofactors": lambda a: Recipe("cofactors", 2, {"N": a.shape[-1]}, 4 * a.shape[-1] ** 3 + 50),
    "eigh": lambda a: _factorization("eigh", "syevd", a, a.shape[-1], 2 * a.shape[-1] ** 2),
    "qr": lambda a, complete: _factorization(
        "qr", "geqrf orgqr", a, a.shape[-2] if complete else min(a.shape[-2:]), 0
    ),
    "svd": _svd,
    "sparse_matmul": _sparse_matmul,
    "gammaln": _special("gammaln"),
    "digamma": _special("__pyx_fuse_1psi"),
    "erfinv": _special("__pyx_fuse_0erfinv"),
    "ndtri": _special("ndtri"),
    "polygamma": lambda x, order: Recipe("polygamma", 0, {"N": order}, 200),
}


def can_lower(plan: Plan) -> bool:
    name = plan.op.name
    if name == "cofactors":  # a larger one is safer from a singular value decomposition
        return plan.inputs[0].shape[-1] <= MAX_INLINE
    return name in _ORDERED or name in _REAL


def lower(block: Block, plan: Plan, operands: Sequence[View]) -> list[View]:
    recipe = (_ORDERED | _REAL)[plan.op.name](*plan.inputs, **plan.params)
    first = plan.inputs[0]
    count = math.prod(first.shape[: first.ndim - recipe.core])
    inputs = [block.dense(view, count) for view in (*operands, *map(View.constant, recipe.tables))]
    results = [View.empty(spec.shape, spec.dtype) for spec in plan.outputs]
    outputs = [block.dense(view, count) for view in results]
    outputs += [View.empty((count, size), np.dtype(dtype)) for size, dtype in recipe.scratch]
    constants = {name: value + 0 for name, value in recipe.constants.items()}  # bools as ints
    block.tasks.append(
        Routine(recipe.name, outputs, inputs, constants, typical(recipe.cycles), recipe.calls)
    )
    return results
