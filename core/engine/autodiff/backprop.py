"""The backward sweep, shared by the tape and by `grad`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import profiling
from plugrad.engine.aliasing.copies import as_array
from plugrad.engine.autodiff.node import Boundary, Node, Output
from plugrad.engine.autodiff.summing import (
    LONGEST_FLOAT32_SUM,
    add_compensated,
    adding_dtype,
    needs_compensation,
)
from plugrad.engine.cell import read, wrap
from plugrad.engine.context import current
from plugrad.engine.dispatch import bind, convert
from plugrad.engine.errors import CrossesTrace
from plugrad.engine.graph.evaluate import run
from plugrad.engine.sizes.asking import at_least
from plugrad.engine.spec import Spec
from plugrad.engine.value import Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Plan


_STENCIL = 32


class Sum:
    """The cotangent of one node, as its contributions come in.

    Gradients of slices wait in `reads` and are merged a batch at a time, so T slices of one
    array cost the array once and not T times. A total of many terms is kept in a wider dtype.
    """

    __slots__ = ("count", "excess", "masked", "narrow", "node", "read_size", "reads", "total")

    def __init__(self, node: Node) -> None:
        self.node = node
        self.total: Value | None = None
        self.narrow: Spec | None = None  # what to round a widened total to
        self.masked = False
        self.reads: dict[Op, list[tuple[Plan, Value, Sequence[Value]]]] | None = None

    def add(self, value: Value, masked: bool) -> None:
        if self.total is None:
            self.total, self.count = value, 1
        else:
            self.count += 1
            if self.count in (3, LONGEST_FLOAT32_SUM + 1):
                self._widen(self.total, value.spec)
            if self.count > LONGEST_FLOAT32_SUM and needs_compensation(value.spec, self.count):
                self._add_compensated(wrap(self.total), wrap(value))
            else:
                (self.total,) = bind(pg.add, (self.total, value))
        if masked:
            self.masked = True

    def _widen(self, total: Value, term: Spec) -> None:
        if (dtype := adding_dtype(term, self.count)) != total.spec.dtype:
            self.total, self.narrow = convert(total, term.like(term.shape, dtype)), term

    def _add_compensated(self, total: Tensor, term: Tensor) -> None:
        if self.count == LONGEST_FLOAT32_SUM + 1:
            self.excess = pg.zeros_like(total)
        total, self.excess = add_compensated(total, self.excess, term)
        self.total = read(total)

    def add_read(self, plan: Plan, value: Value, saved: Sequence[Value]) -> None:
        if self.reads is None:
            self.reads, self.read_size = {}, 0
        self.reads.setdefault(plan.op, []).append((plan, value, saved))
        self.read_size += value.spec.size
        # A compiler does better with all the shifts of a stencil at once.
        room = plan.inputs[0].size * (1 if current().trace is None else _STENCIL)
        if at_least(self.read_size - room) > 0:
            self.merge_reads()

    def merge_reads(self) -> None:
        reads, self.reads = self.reads or {}, None
        for op, entries in reads.items():
            assert op.merge_gradients is not None
            self.add(op.merge_gradients(entries[0][0].inputs[0], entries), True)


def backpropagate(
    seeds: Iterable[tuple[Node, Value]],
    *,
    free: bool,
    targets: Collection[Node] | None = None,
    masked: bool = False,
) -> dict[Node, Value]:
    """Push cotangents from `seeds` back through their history.

    Returns the gradients of `targets` if they are given, and then visits only what leads to
    them. Otherwise returns those of all leaves and of nodes with `retain_grad`.
    """
    if profiling.hook.is_running:
        return profiling.unwatched(
            lambda: backpropagate(seeds, free=free, targets=targets, masked=masked)
        )
    pending: dict[int, Sum] = {}
    heap: list[int] = []
    several: dict[int, dict[int, Sum]] = {}  # for ops with several results: rank, then index

    def sum_for(node: Node) -> Sum:
        entry = pending.get(node.rank)
        if entry is None:
            entry = pending[node.rank] = Sum(node)
            heappush(heap, node.rank)
        return entry

    for node, value in seeds:
        sum_for(node).add(value, masked)
    useful = None if targets is None else _leading_to(targets, [s.node for s in pending.values()])
    gradients: dict[Node, Value] = {}
    trace = current().trace
    watcher = current().watcher if trace is None else None
    outer_line = trace.line if trace else None

    while heap:
        entry = pending.pop(heappop(heap))
        node = entry.node
        if entry.reads is not None:
            entry.merge_reads()
        cotangent, pullback = entry.total, node.pullback
        if cotangent is not None:
            if entry.narrow is not None:
                cotangent = convert(cotangent, entry.narrow)
            for hook in node.hooks:
                cotangent = _run_hook(hook, cotangent)
            if targets is not None:
                if node in targets:
                    gradients[node] = cotangent
            elif node.keeper is not None or not node.parents:
                gradients[node] = cotangent

        wanted = None
        if useful is not None:
            wanted = tuple([parent in useful for parent in node.parents])
            if not any(wanted):
                continue
        if pullback is None:
            if type(node) is Output and cotangent is not None:
                sum_for(node.source)
                results = several.setdefault(node.source.rank, {})
                results.setdefault(node.index, Sum(node)).add(cotangent, entry.masked)
            elif type(node) is Boundary:
                raise CrossesTrace(
                    "backward() inside a traced function reached a tensor that was computed "
                    "outside it; compute that tensor inside, or detach() it"
                )
            continue

        if trace is not None:
            trace.line = trace.line_of(node) or outer_line
        saved, plan = node.saved, pullback.plan
        if saved is None:
            raise RuntimeError(
                "this graph was freed by an earlier backward(). Pass retain_graph=True to that "
                "call to go through it again, or detach() tensors carried between iterations"
            )
        if free:
            node.saved = None
        if pullback.saved_outputs and pullback.on_tape:
            saved = _relink_outputs(node, saved)

        incoming: tuple[bool | None, ...]
        cotangents: list[Any]
        if cotangent is None:
            results = several.pop(node.rank)
            indices = range(len(plan.outputs))
            incoming = tuple([results[i].masked if i in results else None for i in indices])
            cotangents = [results[i].total for i in indices if i in results]
        elif plan.op.merge_gradients is not None:
            sum_for(node.parents[0]).add_read(plan, cotangent, saved)  # type: ignore[arg-type]
            continue
        else:
            incoming, cotangents = (entry.masked,), [cotangent]

        graph, owners = pullback.derivative(incoming, wanted or pullback.wanted)
        if watcher is None:
            values = run(graph, [*cotangents, *saved], plan.op.compiles_rules)
        else:
            values = watcher.pull(node, graph, cotangents, saved)
        for position, (operand, is_masked) in enumerate(owners):
            sum_for(node.parents[operand]).add(values[position], is_masked)  # type: ignore[arg-type]
    if trace is not None:
        trace.line = outer_line
    return gradients


def _run_hook(hook: Any, cotangent: Value) -> Value:
    given = as_array(wrap(cotangent))
    replacement = profiling.watched(hook, given)
    if replacement is None:
        return read(given)  # it may have written to it
    value, spec = read(pg.asarray(replacement, device=cotangent.spec.device)), cotangent.spec
    if (value.spec.shape, value.spec.dtype) != (spec.shape, spec.dtype):
        raise ValueError(f"a hook turned a gradient of {spec} into {value.spec}; they must match")
    return value


def _relink_outputs(node: Node, saved: Sequence[Value]) -> Sequence[Value]:
    """Put saved results back on the tape, where higher derivatives need them."""
    pullback = node.pullback
    assert pullback is not None
    if not pg.is_grad_enabled():
        return saved
    relinked = list(saved)
    for position, index in enumerate(pullback.saved_outputs, len(pullback.saved_inputs)):
        if pullback.active[index]:
            place = Output(node, index) if pullback.plan.op.multiple else node
            relinked[position] = saved[position].with_node(place)
    return relinked


def _leading_to(targets: Collection[Node], roots: Sequence[Node]) -> set[Node]:
    """The nodes between `roots` and `targets`, inclusive."""
    oldest = max((node.rank for node in targets), default=0)
    reached, stack = set(roots), list(roots)
    while stack:
        for parent in stack.pop().parents:
            if parent is not None and parent.rank <= oldest and parent not in reached:
                reached.add(parent)
                stack.append(parent)
    useful = set(targets)
    for node in sorted(reached, key=lambda node: -node.rank):
        if not useful.isdisjoint(node.parents):
            useful.add(node)
    return useful
