"""Routines and checks as C."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

import numpy as np

from plugrad._sizes import bounds, is_free, typical
from plugrad.backends.fusion.expressions import C_TYPES
from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.tasks import Check, Routine
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Kernel,
    Parameters,
    declare_pointers,
)
from plugrad.backends.numpy.compiler.shared import MAX_UNROLLED
from plugrad.backends.numpy.compiler.toolchain import read_c

CONTROL = Buffer(np.dtype("int64"), 1, "control")
_LAPACK_SCALES = 10**7  # cycles for one matrix, from which LAPACK's own threads all get work


@functools.cache
def _copy_of(file: str, types: tuple[tuple[str, str], ...], unrolls: bool) -> tuple[str, str]:
    """The prefix of its functions' names, and a file of `c/routines/` for these types."""
    source = read_c(f"routines/{file}.c")
    prefix = "_".join(["pg", file, *(kind for _, kind in types), *["unrolled"] * unrolls, ""])
    macros = dict(types, UNROLL=f'_Pragma("GCC unroll {MAX_UNROLLED**2}")' * unrolls)
    macros |= {name: prefix + name for name in re.findall(r"^PG_INLINE .*?(\w+)\(", source, re.M)}
    ended = [*macros, *re.findall(r"^#define (\w+)", source, re.M)]
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    return prefix, "\n".join([*lines, source, *(f"#undef {name}" for name in ended), ""])


def routine_call(task: Routine, rows: Sequence[str], params: Parameters) -> tuple[str, str]:
    """A statement that runs the routine on the rows at these addresses, and the C that it needs."""
    file, function = task.name.split(".")
    is_small = not task.calls and all(not is_free(n) and n <= MAX_UNROLLED for n in task.numbers)
    types = tuple((name, C_TYPES[dtype]) for name, dtype in task.types.items())
    prefix, definitions = _copy_of(file, types, is_small)
    calls = [f"(void *)(__INTPTR_TYPE__){params.add('int64_t', '', name)}" for name in task.calls]
    arguments = [*rows, *map(params.literal, task.numbers), *calls]
    return f"{prefix}{function}({', '.join(arguments)});", definitions


def routine_kernel(task: Routine, threads: int) -> Kernel:
    views, params = [*task.inputs, *task.outputs], Parameters()
    arguments = [Argument(v.buffer, aligned=True, written=v in task.outputs) for v in views]
    rows = [f"a{n} + row * {params.literal(view.shape[1])}" for n, view in enumerate(views)]
    call, definitions = routine_call(task, rows, params)
    count, calls_lapack = views[0].shape[0], task.name.startswith("lapack.")
    extent, first, end = count, "lo", "hi"
    if calls_lapack and task.cycles >= _LAPACK_SCALES and bounds(count)[1] < threads:
        extent, first, end = 1, "0", params.literal(count)  # too few to fill our threads
    loop = f"for (int64_t row = {first}; row < {end}; row++) {call}"
    return Kernel(
        extent,
        arguments,
        typical(count) * task.cycles,
        "\n".join([*declare_pointers(arguments), *params.declarations, loop]),
        definitions=[definitions],
        params=params.values,
        label=task.name.partition(".")[2],
        calls_lapack=calls_lapack,
    )


def check_kernel(task: Check) -> Kernel:
    arguments = [Argument(task.failed.buffer, task.failed.offset, aligned=True), Argument(CONTROL)]
    body = "if (*p[0]) pg_fail((Control *)p[1], params[0]);"
    return Kernel(1, arguments, 1, body, params=[task.code], label="check")
