"""Gathers and scatters as C."""

from __future__ import annotations

from plugrad.backends.fusion.expressions import spell
from plugrad.backends.fusion.tasks import MoveRows
from plugrad.backends.fusion.views import View
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Kernel,
    Parameters,
    declare_pointers,
    is_aligned,
    is_balanced,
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
    elif task.op == "scatter_add" and out.buffer.size * threads <= rows.size:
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

    target, value = element("a0", task.out), element("a1", task.source)
    if task.op in ("accumulate", "scatter_add"):
        value = spell("add", out.buffer.dtype, [target, value])
    bounds = [("0", params.integer(length)) for length in rows.shape]
    if extent > 1:
        bounds[0] = "lo", "hi"
    loops = [f"for (int64_t i{n} = {a}; i{n} < {b}; i{n}++)" for n, (a, b) in enumerate(bounds)]
    if axis < len(loops) - 1:
        loops.insert(-1, "#pragma omp simd")
    arguments = [out, source, indices]
    lines = [
        *declare_pointers(arguments),
        *params.declarations,
        *setup,
        *loops,
        f"{target} = {value};",
    ]
    cost = rows.size * (2 if axis == len(rows.shape) - 1 else 0.25) + 4 * task.indices.size
    return Kernel(extent, arguments, cost, "\n".join(lines), params=params.values, label=task.op)
