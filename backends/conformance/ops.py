"""Running the probes of a family of ops, eagerly and compiled."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import plugrad as pg
from plugrad._internal import MissingDtypeError
from plugrad.backends.conformance.blame import faulty_kernel, traceback_of
from plugrad.backends.conformance.comparison import difference, show
from plugrad.backends.conformance.derivatives import derivatives
from plugrad.backends.conformance.probes import (
    Probe,
    is_inexact,
    mapped,
    overflows,
    strided,
    values,
)
from plugrad.backends.conformance.report import Result
from plugrad.backends.conformance.table import LARGE, Case, Draw, Row
from plugrad.extend import Backend, Elementwise, get_op

Dtypes = Collection[np.dtype[np.generic]]

PROBES_PER_GRAPH = 48  # starting a compiler costs more than compiling one probe


class Fault(NamedTuple):
    probe: Probe
    compiled: bool
    problem: str | Exception


def check_rows(
    family: str, rows: Sequence[Row], device: pg.Device, quick: bool, start: Callable[[str], None]
) -> list[Result]:
    """One result for each row. With `quick`, most probes run only under `jit`.

    `start` is told what is about to run.
    """
    missing = device.backend.missing_dtypes_on(device.name)
    probes, faults = [], []
    for row in rows:
        start(row.op)
        for probe in probes_of(row, missing):
            probes.append(probe)
            faults += _run([probe], False) if _is_eager(probe, quick) else []
    stuck = {id(fault.probe) for fault in faults if isinstance(fault.problem, Exception)}
    compilable = [probe for probe in probes if probe.row.jits and id(probe) not in stuck]
    for first in range(0, len(compilable), PROBES_PER_GRAPH):
        batch = compilable[first : first + PROBES_PER_GRAPH]
        start(f"jit({', '.join(dict.fromkeys(probe.row.op for probe in batch))})")
        faults += _run(batch, True)

    results = []
    for row in rows:
        own = [fault for fault in faults if fault.probe.row is row]
        gaps = {f.problem.dtype for f in own if isinstance(f.problem, MissingDtypeError)}
        gaps |= {x.dtype.name for case in row.cases for x in case.operands if x.dtype in missing}
        failures = [fault for fault in own if not isinstance(fault.problem, MissingDtypeError)]
        status = "failed" if failures else _route(row.op, device.backend)
        detail = _describe(failures, missing) if failures else ""
        results.append(Result(family, row.op, status, sorted(gaps), detail))
    return results


def probes_of(row: Row, missing: Dtypes) -> Iterator[Probe]:
    """Every probe of an op, narrowed to suit a device that lacks the `missing` dtypes."""
    for case in row.edges:
        if not overflows(case, widest := _widest(row, case, missing)):
            yield values(row, case, widest, "edge values")
    for case in row.large or _enlarged(row):
        dtypes = {_widest(row, case, missing)}
        if "float32" in row.narrow and any(map(is_inexact, case.operands)):
            dtypes.add("float32")
        yield from (values(row, case, dtype, "large operands") for dtype in sorted(dtypes))
    for number, case in enumerate(row.cases):
        widest = _widest(row, case, missing)
        plain = values(row, case, widest)
        yield plain
        if (
            row.order
            and any(map(is_inexact, case.operands))
            and any(map(is_inexact, plain.expected))
        ):
            yield derivatives(plain, widest)
        if not (count := len(case.operands)):
            continue
        if row.maps:
            yield mapped(plain, [True] * count, widest)
        if number == 0:
            yield strided(plain)
            if row.maps and count > 1:
                for flags in np.eye(count, dtype=bool).tolist():
                    yield mapped(plain, flags, widest)
            kinds = {x.dtype.kind for x in case.operands}
            for dtype in row.narrow:
                if ("c" in kinds and dtype == "float32") or ("f" in kinds and "c" not in kinds):
                    yield values(row, case, dtype, dtype)


def _widest(row: Row, case: Case, missing: Dtypes) -> str:
    """The widest float in which the device can run this case."""
    if pg.float64 in missing:
        return "float32"
    if pg.complex128 in missing and pg.complex64 not in missing:
        involved = [*case.operands, *row.expect(*case.operands, **case.params)]
        return "float32" if any(x.dtype.kind == "c" for x in involved) else "float64"
    return "float64"


def _enlarged(row: Row) -> list[Case]:
    """For an elementwise op, the elements of its first case, repeated in no order."""
    if not row.cases or row.call or not isinstance(get_op(row.op), Elementwise):
        return []
    operands = np.broadcast_arrays(*row.cases[0].operands)
    picks = Draw().integers(0, operands[0].size, *LARGE)
    return [Case(*(x.ravel()[picks] for x in operands), **row.cases[0].params)]


def _is_eager(probe: Probe, quick: bool) -> bool:
    return not quick or probe.kind == "values" or not probe.row.jits


def _run(probes: Sequence[Probe], compiled: bool) -> list[Fault]:
    def program(inputs: list[list[pg.Tensor]]) -> list[Sequence[pg.Tensor]]:
        return [probe.function(*tensors) for probe, tensors in zip(probes, inputs, strict=True)]

    try:
        inputs = [[pg.tensor(x) for x in probe.operands] for probe in probes]
        outputs = (pg.jit(program) if compiled else program)(inputs)
        problems = [next(found, None) for found in map(_problems, probes, inputs, outputs)]
    except Exception as error:
        if len(probes) == 1:
            return [Fault(probes[0], compiled, error)]
        half = len(probes) // 2
        apart = _run(probes[:half], compiled) + _run(probes[half:], compiled)
        if any(isinstance(fault.problem, Exception) for fault in apart):
            return apart
        together = RuntimeError(f"{error!r}, only in a graph of {len(probes)} probes")
        return [*apart, Fault(probes[0], compiled, together.with_traceback(error.__traceback__))]
    return [
        Fault(probe, compiled, problem)
        for probe, problem in zip(probes, problems, strict=True)
        if problem
    ]


def _problems(
    probe: Probe, inputs: Sequence[pg.Tensor], outputs: Sequence[pg.Tensor]
) -> Iterator[str]:
    if len(outputs) != len(probe.expected):
        yield f"{len(outputs)} results instead of {len(probe.expected)}"
    for label, got, want in itertools.zip_longest(probe.labels, outputs, probe.expected):
        if problem := difference(got, want, probe.tolerance, probe.floor, probe.has_signed_zeros):
            yield f"{label}: {problem}" if label else problem
    for tensor, original in zip(inputs, probe.operands, strict=True):
        if problem := difference(tensor, original):
            yield f"an input was modified: {problem}"


def _route(name: str, backend: Backend) -> str:
    """How the backend ran the op."""
    op = get_op(name)
    plans = [p for p in op.plans.values() if not p.targets and p.device.backend is backend]
    own = any(map(backend.kernel_for, plans)) if plans else name in backend.kernels
    if own or op.kernel or op.forwards is not None:
        return "native"
    return "decomposed" if op.decomposition and not op.host else "on the host"


def _describe(faults: Sequence[Fault], missing: Dtypes) -> str:
    """The smallest of an op's failures in full, and the kinds of the others."""
    fault = min(faults, key=lambda f: ("values" not in f.probe.kind, _size(f.probe), f.compiled))
    probe, compiled, problem = _shrink(fault, missing)
    error = problem if isinstance(problem, Exception) else None
    if error:
        problem = f"raised {type(error).__name__}: {error}"
    lines = [f"{probe.kind}, {'under jit' if compiled else 'eagerly'}: {problem}"]
    lines += [f"  input:    {show(x)}" for x in probe.operands[: len(probe.case.operands)]]
    if probe.case.params:
        lines.append(f"  params:   {probe.case.params}")
    if others := sorted({other.probe.kind for other in faults} - {probe.kind}):
        lines.append(f"  also:     {'; '.join(others)}")
    if kernel := faulty_kernel(probe):
        lines.append(f"  kernel:   {kernel}")
    elif compiled and not _run([probe], False):
        lines.append("  compiler: the same call is right without jit")
    return "\n".join([*lines, traceback_of(error)] if error else lines)


def _size(probe: Probe) -> int:
    return sum(x.size for x in probe.operands)


def _shrink(fault: Fault, missing: Dtypes) -> Fault:
    """For an elementwise op, a single element that fails too, if there is one."""
    row, case, kind = fault.probe.row, fault.probe.case, fault.probe.kind
    if "values" in kind and isinstance(get_op(row.op), Elementwise) and not fault.compiled:
        with contextlib.suppress(ValueError):  # `call` may take operands that do not broadcast
            for element in zip(*map(np.ravel, np.broadcast_arrays(*case.operands)), strict=True):
                single = Case(*([x] for x in element), **case.params)
                for smaller in _run(
                    [values(row, single, _widest(row, case, missing), kind)], False
                ):
                    return smaller
    return fault
