"""Routines and checks as C."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plugrad._sizes import is_free, typical
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.tasks import Check, Routine
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Kernel,
    Parameters,
    declare_pointers,
)
from plugrad.backends.numpy.compiler.toolchain import read_c

CONTROL = Buffer(np.dtype("int64"), 1, "control")
_MAX_UNROLLED = 6


def routine_block(task: Routine, rows: Sequence[str], params: Parameters) -> str:
    """The routine on one row of each input and then each output, at these C addresses."""
    views = [*task.inputs, *task.outputs]
    names = [
        *(f"x{n}" for n in range(len(task.inputs))),
        *(f"y{n}" for n in range(len(task.outputs))),
    ]
    sizes = task.constants.values()
    is_small = not task.calls and all(not is_free(n) and n <= _MAX_UNROLLED for n in sizes)
    macros = {name: params.literal(value) for name, value in task.constants.items()}
    macros["UNROLL"] = '_Pragma("GCC unroll 36")' if is_small else ""
    calls = [f"(void *)(__INTPTR_TYPE__){params.add('int64_t', '', name)}" for name in task.calls]
    return "\n".join(
        [
            *(f"#define {name} {value}" for name, value in macros.items()),
            "{",
            f"typedef {C_TYPES[views[0].buffer.dtype]} T;",
            *(
                f"{'const ' * name.startswith('x')}{C_TYPES[view.buffer.dtype]} "
                f"*restrict {name} = {row};"
                for name, view, row in zip(names, views, rows, strict=True)
            ),
            *([f"void *const call[] = {{{', '.join(calls)}}};"] if calls else []),
            read_c(f"routines/{task.name}.c"),
            "}",
            *(f"#undef {name}" for name in macros),
        ]
    )


def routine_kernel(task: Routine) -> Kernel:
    views, params = [*task.inputs, *task.outputs], Parameters()
    arguments = [Argument(v.buffer, aligned=True, written=v in task.outputs) for v in views]
    rows = [f"a{n} + row * {params.literal(view.shape[1])}" for n, view in enumerate(views)]
    block = routine_block(task, rows, params)
    lines = [*declare_pointers(arguments), *params.declarations]
    lines += ["for (int64_t row = lo; row < hi; row++)", block]
    count = views[0].shape[0]
    body = "\n".join(lines)
    return Kernel(
        count, arguments, typical(count) * task.cycles, body, params=params.values, label=task.name
    )


def check_kernel(task: Check) -> Kernel:
    arguments = [Argument(task.failed.buffer, task.failed.offset, aligned=True), Argument(CONTROL)]
    body = "if (*p[0]) pg_fail((Control *)p[1], params[0]);"
    return Kernel(1, arguments, 1, body, params=[task.code], label="check")
