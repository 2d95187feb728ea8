"""Gathers and scatters as C."""

from __future__ import annotations

from plugrad.backends.fusion.expressions import spell
from plugrad.backends.fusion.tasks import MoveRows
from plugrad.backends.numpy.compiler.kernel import Argument, Kernel, declare_pointers


def rows_kernel(task: MoveRows, threads: int) -> Kernel:
    (count,), width = task.indices.shape, task.out.shape[1]
    out = Argument(task.out.buffer, aligned=True, written=True)
    source, indices = (Argument(view.buffer, aligned=True) for view in (task.source, task.indices))
    here, there = f"[i * {width} + j]", f"[a2[i] * {width} + j]"
    extent, bounds, setup = count, "i = lo; i < hi", ""
    if task.op == "gather":
        source.aligned = False
        statement = f"a0{here} = a1{there};"
    elif task.op == "scatter":
        extent, statement = 1, f"a0{there} = a1{here};"  # in order, so that the last write wins
    else:
        statement = f"a0{there} = {spell('add', out.buffer.dtype, [f'a0{there}', f'a1{here}'])};"
        if task.out.size * threads <= task.source.size:
            out.aligned, out.combine = False, "add"
        else:  # a copy of the result for each thread would cost more than it saves
            extent, setup = 1, f"__builtin_memset(a0, 0, {task.out.size} * sizeof *a0);"
    if extent == 1:
        bounds = f"i = 0; i < {count}"
    arguments = [out, source, indices]
    lines = [
        *declare_pointers(arguments),
        setup,
        f"for (int64_t {bounds}; i++)",
        "#pragma omp simd",
        f"for (int64_t j = 0; j < {width}; j++) {statement}",
    ]
    return Kernel(extent, arguments, count * (4 + width / 4), "\n".join(lines))
