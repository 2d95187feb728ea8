"""Gathers and scatters as C."""

from __future__ import annotations

import math

import numpy as np

from plugrad._sizes import typical
from plugrad.backends.fusion.block import LONGEST_FLOAT32_SUM, is_long_sum
from plugrad.backends.fusion.expressions import spell
from plugrad.backends.fusion.strided import View
from plugrad.backends.fusion.tasks import MoveRows
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Kernel,
    Parameters,
    declare_pointers,
    is_aligned,
    is_balanced,
    private,
)


def rows_kernel(task: MoveRows, threads: int) -> Kernel:
    is_gather, axis = task.op == "gather", task.axis
    rows = task.out if is_gather else task.source
    out, source, indices = (
        Argument(view.buffer, view.offset, is_aligned(view) and (view is rows or axis > 0))
        for view in (task.out, task.source, task.indices)
    )
    out.written, indices.aligned = True, axis == 0
    params, setup, extent = Parameters(), [], rows.shape[0]
    is_in_order = axis == 0 and not is_gather
    if task.op == "scatter_add" and out.aligned and is_balanced(extent, threads):
        piece = params.integer(out.buffer.size // extent)
        setup = [f"__builtin_memset(a0 + lo * {piece}, 0, (hi - lo) * {piece} * sizeof *a0);"]
    elif task.op == "scatter_add" and typical(out.buffer.size) * threads <= rows.typical_size:
        out.aligned, out.combine, is_in_order = False, "add", False
    elif task.op == "scatter_add":  # a copy of the result for each thread would cost too much
        setup = [f"__builtin_memset(a0, 0, {params.integer(out.buffer.size)} * sizeof *a0);"]
        is_in_order = True
    if is_in_order:
        extent = 1  # in order, since an index may repeat
        out.aligned = source.aligned = indices.aligned = True

    def element(pointer: str, view: View) -> str:
        steps = [
            f"i{n}" if n != axis or view is rows else f"a2[i{n}]" for n in range(len(view.shape))
        ]
        pairs = zip(steps, map(params.integer, view.strides), strict=True)
        return f"{pointer}[{' + '.join(f'{step} * {stride}' for step, stride in pairs)}]"

    target, term = element("a0", task.out), element("a1", task.source)
    is_sum = task.op in ("accumulate", "scatter_add")
    value = spell("add", out.buffer.dtype, [target, term]) if is_sum else term
    bounds = [("0", params.integer(length)) for length in rows.shape]
    if extent > 1:
        bounds[0] = "lo", "hi"
    arguments, nest = [out, source, indices], _nest(bounds, axis, f"{target} = {value};")
    if is_sum and out.buffer.dtype == np.float32 and is_long_sum(rows.shape[axis]):
        scratch, nest = _with_wide_totals(task, params, bounds, target, term, nest)
        arguments += scratch
    lines = [*declare_pointers(arguments), *params.declarations, *setup, *nest]
    cost = (
        rows.typical_size * (2 if axis == len(rows.shape) - 1 else 0.25)
        + 4 * task.indices.typical_size
    )
    return Kernel(extent, arguments, cost, "\n".join(lines), params=params.values, label=task.op)


def _loop(number: int, bounds: tuple[str, str]) -> str:
    return f"for (int64_t i{number} = {bounds[0]}; i{number} < {bounds[1]}; i{number}++)"


def _nest(bounds: list[tuple[str, str]], axis: int, statement: str, start: int = 0) -> list[str]:
    loops = [_loop(number, pair) for number, pair in enumerate(bounds)][start:]
    if axis < len(bounds) - 1:
        loops.insert(-1, "#pragma omp simd")
    return [*loops, statement]


def _with_wide_totals(
    task: MoveRows,
    params: Parameters,
    bounds: list[tuple[str, str]],
    target: str,
    term: str,
    plain: list[str],
) -> tuple[list[Argument], list[str]]:
    """Rows that get more terms than float32 can add up without drifting get float64 totals.

    `a3` counts the terms of each row, until it has the complement of that row's place in `a4`.
    After the counts come positions at which those rows occur. A kernel that is given a part of
    the indices allows the same part of the terms.
    """
    axis, shape, size = task.axis, task.source.shape, task.out.shape[task.axis]
    most = 2 * shape[axis] // LONGEST_FLOAT32_SUM + 1
    lengths = [1 if number == axis else length for number, length in enumerate(shape)]
    width, index = math.prod(lengths), f"i{axis}"
    steps = (math.prod(lengths[number + 1 :]) for number in range(len(shape)))
    offsets = [f"i{n} * {params.integer(step)}" for n, step in enumerate(steps) if n != axis]
    count, positions = f"a3[a2[{index}]]", f"(a3 + {params.integer(size)})"
    total = f"a4[{' + '.join([f'~{count} * {params.integer(width)}', *offsets])}]"
    first, end = bounds[axis]
    outer, each = (
        [_loop(number, bounds[number]) for number in range(axis)],
        _loop(axis, bounds[axis]),
    )

    def inner(statement: str) -> list[str]:
        return _nest(bounds, axis, statement, start=axis + 1)

    crowded_rows = f"for (int64_t n = 0; n < crowded; n++) {{ int64_t {index} = {positions}[n];"
    lines = [
        f"int64_t crowded = 0, limit = ({end} - {first}) * {LONGEST_FLOAT32_SUM}"
        f" / {params.integer(shape[axis])};",
        f"{each} {count} = 0;",
        f"{each} if ({count} >= 0 && {count}++ > limit)",
        f"{{ {positions}[crowded] = {index}; {count} = ~crowded++; }}",
        *("if (!crowded) {", *plain, "return; }"),
        *(*outer, crowded_rows, *inner(f"{total} = 0;"), "}"),
        *(*outer, each, f"if ({count} < 0) {{", *inner(f"{total} += {term};")),
        *("} else {", *inner(f"{target} += {term};"), "}"),
        *(*outer, crowded_rows, *inner(f"{target} += {total};"), "}"),
    ]
    return [
        private(np.dtype("int64"), size + most),
        private(np.dtype("float64"), most * width),
    ], lines
