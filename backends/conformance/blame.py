"""Finding the cause of a failure, which may be the kernel of another op than the one checked."""

from __future__ import annotations

import contextlib
import functools
import textwrap
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.comparison import difference
from plugrad.backends.conformance.probes import Probe, magnitude, tolerance_of
from plugrad.backends.conformance.table import as_list
from plugrad.extend import Plan, to_kernels

_MOST_FRAMES = 8


def traceback_of(error: BaseException) -> str:
    """The innermost frames outside the suite, indented."""
    frames = traceback.extract_tb(error.__traceback__)
    outside = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    text = "".join(traceback.format_list((outside or frames)[-_MOST_FRAMES:]))
    return f"  traceback:\n{textwrap.indent(text.rstrip(), '  ')}"


def origin(kernel: Callable[..., Any]) -> str:
    """Where a kernel is defined, as far as it tells."""
    while isinstance(kernel, functools.partial) or hasattr(kernel, "__wrapped__"):
        kernel = getattr(kernel, "__wrapped__", None) or kernel.func  # type: ignore[attr-defined]
    name = getattr(kernel, "__qualname__", getattr(kernel, "__name__", type(kernel).__name__))
    return ".".join(filter(None, [getattr(kernel, "__module__", None), name]))


def faulty_kernel(probe: Probe) -> str | None:
    """Run a probe kernel by kernel, and name the first that raises or differs from numpy's."""
    # What fails elsewhere, as in tracing, has its traceback to show for it.
    with contextlib.suppress(Exception):
        tensors = [pg.tensor(x) for x in probe.operands]
        graph = to_kernels(pg.jit(probe.function).graph(*tensors))
        device = pg.tensor(False).device
        uploads = (device.backend.from_numpy(x.copy(), device.name) for x in probe.operands)
        arrays = dict(zip(graph.inputs, uploads, strict=True))
        for plan, inputs, outputs, _ in graph.equations:
            operands = [var.constant.data if var.constant else arrays[var] for var in inputs]
            kernel = plan.device.backend.kernel_for(plan)
            if kernel and (problem := _misdeed(plan, operands, probe.has_signed_zeros)):
                specs = ", ".join(map(str, plan.inputs))
                return f"{plan.op.name}({specs}), which is {origin(kernel)}: {problem}"
            arrays.update(zip(outputs, _results(plan, operands), strict=True))
    return None


def _results(plan: Plan, operands: Sequence[Any]) -> list[Any]:
    found = plan.kernel(*operands)
    return list(found) if plan.op.multiple else [found]


def _misdeed(plan: Plan, operands: Sequence[Any], signed_zeros: bool) -> str | None:
    download = plan.device.backend.to_numpy
    before = [np.array(download(x)) for x in operands]
    try:
        found = [download(y) for y in _results(plan, operands)]  # a lazy library may raise late
    except Exception as error:
        return f"it raised {type(error).__name__}"
    if any(x.tobytes() != download(y).tobytes() for x, y in zip(before, operands, strict=True)):
        return "it wrote to an operand"
    if plan.subgraphs:  # which are tied to this device
        return None
    with pg.use_backend("numpy"):
        host = pg.tensor(False).device
        params = {k: host if isinstance(v, pg.Device) else v for k, v in plan.params.items()}
        expected = [y.numpy() for y in as_list(plan.op.apply(*map(pg.tensor, before), **params))]
        involved = [*before, *expected]
        limits = tolerance_of(involved), min(magnitude(involved), 1), signed_zeros
        for got, want in zip(found, expected, strict=True):
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                return f"it returned {got.dtype}{list(got.shape)}"
            if problem := difference(pg.tensor(got), want, *limits):
                return problem.splitlines()[0]
    return None
