"""What `explain` and `profile` print."""

from __future__ import annotations

import collections
import functools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from plugrad.engine.caller import Line
from plugrad.engine.catalog import LOOPS, get_op
from plugrad.engine.graph.executable import Step, for_backends, partition
from plugrad.engine.graph.ir import Equation, Graph
from plugrad.engine.graph.resizing import instance, resized
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.sizes.formulas import Values, conditions
from plugrad.transforms.jit.donation import Compiled
from plugrad.transforms.jit.free_axes import FreeAxes

_LOOPS_AND_BRANCHES = dict.fromkeys(LOOPS, "loop") | {"branch": "branch"}
_STEERED = {"run_loop": "loop", "run_branch": "branch"}


def _lines_of(source: Graph | Equation | None) -> list[Line]:
    equations = source.equations if isinstance(source, Graph) else [source] if source else []
    return [var.line for equation in equations for var in equation.outputs if var.line]


def _place(lines: Sequence[Line]) -> str:
    """The line that most of an op or a kernel comes from."""
    if not lines:
        return "(no line)"
    ((line, _),) = collections.Counter(lines).most_common(1)
    return f"{os.path.basename(line.file)}:{line.number}  {line.text}".rstrip()


def _name(equation: Equation) -> str:
    name = equation.op.name
    return f"Python {_STEERED[name]}" if name in _STEERED else name


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def what_fixes(axes: FreeAxes | None) -> str | None:
    """The user's line that holds a free size to one value, if there is one."""
    for base, (low, high) in axes.symbols.ranges.items() if axes else ():
        if axes and low == high and len(axes.symbols.symbols_in(base)) == 1:
            return f"{_place([axes.symbols.lines[base]])} fixes one"
    return None


def free_sizes(axes: FreeAxes, names: Sequence[str], inputs: Sequence[Any]) -> str:
    """The shapes of the `inputs` that have free sizes, and the conditions on those."""
    lines, shapes = ["free sizes:"], axes.shapes(len(getattr(x, "shape", ())) for x in inputs)
    for name, shape in zip(names, shapes, strict=True):
        if any(map(is_free, shape)):
            spelled = (length.spelled() if is_free(length) else str(length) for length in shape)
            lines.append(f"  {name}: [{', '.join(spelled)}]")
    lines.append("conditions:")
    for base, text in conditions(axes.symbols):
        line = axes.symbols.lines.get(base)
        lines.append(f"  {text}" + (f"    from {_place([line])}" if line else ""))
    return "\n".join(lines)


def _steps(graph: Graph, values: Values) -> tuple[Graph, list[Step]]:
    """The partition of `graph`, with functions for these values of its free sizes."""
    graph, steps = resized(for_backends(graph, functools.partial(partition, native=True)), values)
    return graph, [step._replace(function=resized(step.function, values)) for step in steps]


def explanation(graph: Graph, values: Values) -> str:
    """The calls that run `graph`, and the reason for each op that falls between them."""
    results = sum(spec.nbytes for spec in instance(graph, values).output_specs)
    _, steps = _steps(graph, values)
    native = sum(isinstance(step.source, Graph) for step in steps)
    headline = f"{_counted(native, 'native call')}, {_counted(len(steps) - native, 'op')} outside"
    return "\n".join([f"{headline}; results: {results:,} bytes", *_explain(steps, values, "  ")])


def _explain(steps: Iterable[Step], values: Values, indent: str) -> Iterator[str]:
    for step in steps:
        if isinstance(part := step.source, Graph):
            ops = [_LOOPS_AND_BRANCHES.get(equation.op.name, "op") for equation in part.walk()]
            counts = ", ".join(_counted(n, kind) for kind, n in collections.Counter(ops).items())
            summary = f"; {step.function.summary()}" if hasattr(step.function, "summary") else ""
            yield f"{indent}native call of {counts}{summary}"
        elif part is not None:
            plan = part.plan
            reason = plan.device.backend.why_not_compiled(plan)
            if plan.subgraphs:
                reason = "Python steers it, since its body is more than one native call"
            yield f"{indent}{_name(part)}: {reason}"
            if lines := _lines_of(part):
                yield f"{indent}    {_place(lines)}"
            for body in plan.subgraphs:
                yield from _explain(_steps(body, values)[1], values, indent + "    ")


def timings(graph: Graph, values: Values, arrays: Sequence[Any], compiled: Compiled) -> str:
    """Run `graph` on `arrays`, and list the time of each kernel by the user's line."""
    if compiled.overwritten:  # as real calls do, but on copies
        steps, arrays = [Step(compiled.run, graph.inputs, graph.outputs, True, graph)], list(arrays)
        specs = [var.spec for var in instance(graph, values).inputs]
        for position in compiled.overwritten:
            copy = get_op("materialize").plan([specs[position]])
            arrays[position] = copy.kernel(arrays[position])
    else:
        graph, steps = _steps(graph, values)
    for _ in range(2):  # the first run warms the caches, and compiles what is left
        seconds: collections.defaultdict[tuple[str, str], float] = collections.defaultdict(float)
        results: Sequence[Any] = ()  # the last ones go, so that their memory serves again
        scope = dict(zip(graph.inputs, arrays, strict=True))
        for step in steps:
            operands = [var.constant.data if var.constant else scope[var] for var in step.inputs]
            results, kernels = _timed(step, operands)
            scope.update(zip(step.outputs, results, strict=True))
            for label, lines, duration in kernels:
                seconds[label, _place(lines)] += duration
    total = sum(seconds.values())
    rows = [f"{'ms':>10} {'%':>5}  {'kernel':<16} line"]
    for (label, place), duration in sorted(seconds.items(), key=lambda item: -item[1]):
        rows.append(f"{duration * 1e3:10.3f} {100 * duration / total:5.1f}  {label:<16} {place}")
    return "\n".join([*rows, f"{total * 1e3:10.3f} {100:5.1f}  on all threads together"])


def _timed(step: Step, operands: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
    if hasattr(step.function, "profile"):
        results, kernels = step.function.profile(*operands)
        return results, kernels
    began = time.perf_counter()
    results = step.function(*operands)
    results = results if step.returns_sequence else [results]
    for var, result in zip(step.outputs[:1], results, strict=False):
        var.spec.device.backend.to_numpy(result)  # a backend may return before it has finished
    label = _name(step.source) if isinstance(step.source, Equation) else "native call"
    return results, [(label, _lines_of(step.source), time.perf_counter() - began)]
