"""Turning a graph into a function of backend arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plugrad.engine.graph import rewrite
from plugrad.engine.graph.codegen import Source
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.resizing import MAX_CASES, Resizable, by_case
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad.engine.plan import Plan
    from plugrad.engine.spec import Device

Executable = Callable[..., Sequence[Any]]


class Step(NamedTuple):
    """One call in a straight-line program."""

    function: Callable[..., Any]
    inputs: Sequence[Var]
    outputs: Sequence[Var]
    returns_sequence: bool
    source: Graph | Equation | None = None


def build(graph: Graph, native: bool) -> Executable:
    """A function of the backends' arrays. `native` asks for their compilers."""
    return for_backends(graph, functools.partial(link, native=native))


def link(graph: Graph, native: bool) -> Executable:
    """The same, for a graph that its backends take as it is."""
    graph, steps = partition(graph, native)
    return chain(graph.inputs, steps, graph.outputs)


def for_backends(graph: Graph, build: Callable[[Graph], Any]) -> Any:
    """`build(graph)`, or a `Resizable` that shows free sizes only to backends that take them."""
    if (symbols := graph.symbols) is None or _may_stay_free(graph):
        return by_case(symbols, lambda substitute: build(substitute(graph)))
    remembered = functools.lru_cache(MAX_CASES)
    return Resizable(remembered(lambda values: build(Substitution(symbols, values)(graph))))


def _may_stay_free(graph: Graph) -> bool:
    specs = {spec for e in graph.walk() for spec in (*e.plan.inputs, *e.plan.outputs)}
    return all(backend._takes_free_sizes for backend in {spec.device.backend for spec in specs})


def _kernel(plan: Plan) -> Any:
    if (symbols := plan.symbols) is None:
        return plan.kernel
    return Resizable(lambda values: Substitution(symbols, values).plan(plan).kernel)


def partition(graph: Graph, native: bool) -> tuple[Graph, list[Step]]:
    """Give each backend the longest runs of ops that it can take, and call the rest singly."""

    @functools.cache
    def taker(plan: Plan) -> Device | None:
        backend = plan.device.backend
        takes = backend.compiles(plan) if native else backend.kernel_for(plan) is not None
        return plan.device if takes else None

    def dissolves(plan: Plan) -> bool:
        if taker(plan) or plan.op.forwards is not None or plan.op.name == "check":
            return True
        parts = plan.decomposition.equations if plan.op.decomposition else None
        return parts is not None and all(dissolves(part.plan) for part in parts)

    @functools.cache
    def keeps(plan: Plan) -> bool:
        if taker(plan):
            return True
        return not dissolves(plan) and plan.device.backend.kernel_for(plan) is not None

    graph = rewrite.simplify(graph, keeps)
    equations = _in_running_order(graph.equations)
    last_use = {var: index for index, equation in enumerate(equations) for var in equation.inputs}
    last_use.update(dict.fromkeys(graph.outputs, len(equations)))

    steps: list[Step] = []
    end = 0
    for device, group in itertools.groupby(equations, lambda equation: taker(equation.plan)):
        run = list(group)
        end += len(run)
        if device is None:
            steps += [Step(_kernel(e.plan), e.inputs, e.outputs, e.op.multiple, e) for e in run]
            continue
        results = [var for e in run for var in e.outputs if last_use.get(var, -1) >= end]
        part = rewrite.subgraph(run, results)
        backend = device.backend
        if native:
            function = backend.compile(backend.apply_passes(_with_own_constants(part)))
        else:
            function = backend.interpret(part)
        steps.append(Step(function, part.inputs, part.outputs, True, part))
    return graph, steps


def _in_running_order(equations: Sequence[Equation]) -> list[Equation]:
    """A check only raises, so it can wait until the end instead of cutting the graph in two."""
    checks = [equation for equation in equations if equation.op.name == "check"]
    others = [equation for equation in equations if equation.op.name != "check"]
    if any(equation.op.starts_early for equation in others):
        deadlines = _deadlines(others)
        others = [others[n] for n in sorted(range(len(others)), key=deadlines.__getitem__)]
    return others + checks


def _deadlines(equations: Sequence[Equation]) -> list[int]:
    """For each equation, the position of the op that `starts_early` with which it is to run.

    That is the first which needs its results, or follows its effect. If none does, it goes with
    its last operand, which it would otherwise keep alive.
    """
    never = next_start = len(equations)
    next_starts, deadlines = [never] * never, [never] * never
    due: dict[Var, int] = {}
    for n, equation in reversed(list(enumerate(equations))):
        next_starts[n] = next_start = n if equation.op.starts_early else next_start
        own = next_start if equation.has_effect else never
        deadlines[n] = min([own, *(due.get(var, never) for var in equation.outputs)])
        due.update({var: min(due.get(var, never), deadlines[n]) for var in equation.inputs})
    ready: dict[Var, int] = {}
    for n, equation in enumerate(equations):
        if deadlines[n] == never:
            deadlines[n] = max([next_starts[n], *(ready.get(var, 0) for var in equation.inputs)])
        ready.update(dict.fromkeys(equation.outputs, deadlines[n]))
    return deadlines


def _with_own_constants(graph: Graph) -> Graph:
    """A compiler that traces would mistake a constant for an input that is the very same array."""

    @functools.cache
    def own(var: Var) -> Var:
        if var.constant is None:
            return var
        backend, device = var.spec.device.backend, var.spec.device.name
        array = backend.from_numpy(np.array(var.to_numpy(), order="C"), device)
        return Var(var.spec, Value(array, var.spec))

    equations = [e._replace(inputs=tuple(map(own, e.inputs))) for e in graph.equations]
    return Graph(graph.inputs, equations, graph.outputs)


def straight_line(graph: Graph) -> Executable:
    """Python code that calls the backend's bare kernels one after another.

    Run it under `Backend.prepare`. Ops without a kernel are decomposed.

    >>> graph = pg.jit(lambda x: x * x + x).graph(pg.ones(2, backend="numpy"))
    >>> [result] = pg.extend.straight_line(graph)(np.array([2.0, 3.0]))
    >>> result
    array([ 6., 12.])
    """
    graph = rewrite.to_kernels(graph)
    steps = [
        Step(
            plan.device.backend.kernel_for(plan) or _kernel(plan), inputs, outputs, plan.op.multiple
        )
        for plan, inputs, outputs, _ in graph.equations
    ]
    return chain(graph.inputs, steps, graph.outputs)


def chain(inputs: Sequence[Var], steps: Sequence[Step], outputs: Sequence[Var]) -> Executable:
    """One function that calls each step, and drops each result after its last use."""
    if len(steps) == 1 and steps[0][1:4] == (inputs, outputs, True):
        return steps[0].function
    source = Source()
    names = {var: f"v{number}" for number, var in enumerate(inputs)}
    parameters = list(names.values())

    def spell(variables: Sequence[Var]) -> str:
        return ", ".join(
            source.name(var.constant.data)
            if var.constant
            else names.setdefault(var, f"v{len(names)}")
            for var in variables
        )

    last_use = {var: index for index, step in enumerate(steps) for var in step.inputs}
    kept = {*inputs, *outputs}
    resizable: dict[str, Resizable] = {}  # these are the first parameters
    for index, step in enumerate(steps):
        targets = f"[{spell(step.outputs)}]" if step.returns_sequence else spell(step.outputs)
        if isinstance(step.function, Resizable):
            resizable[function := f"f{index}"] = step.function
        else:
            function = source.name(step.function)
        source.lines.append(f"{targets} = {function}({spell(step.inputs)})")
        dead = [
            var
            for var in dict.fromkeys(step.inputs)
            if last_use[var] == index and var not in kept and var.constant is None
        ]
        if dead:
            source.lines.append(f"del {spell(dead)}")
    source.lines.append(f"return [{spell(outputs)}]")
    run, parts = source.function([*resizable, *parameters]), resizable.values()
    if not parts:
        return run
    return Resizable(lambda values: functools.partial(run, *[part.at(values) for part in parts]))
