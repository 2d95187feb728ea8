"""Making the node for an op that has just run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from plugrad.engine.autodiff.node import Node, Output
from plugrad.engine.autodiff.rules import Pullback
from plugrad.engine.context import current

if TYPE_CHECKING:
    from plugrad.engine.plan import Plan
    from plugrad.engine.value import Value


def record(
    plan: Plan,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    parents: Sequence[Node | None],
    on_tape: bool,
) -> Sequence[Node | None]:
    """The node of each result, or None for one that carries no derivative."""
    flags = [on_tape, current().trace is None]
    for parent in parents:
        flags.append(parent is not None)
    key = tuple(flags)
    pullback = plan.pullbacks.get(key)
    if pullback is None:
        pullback = plan.pullbacks[key] = Pullback(plan, *key)
    saved = []
    for index in pullback.saved_inputs:
        saved.append(inputs[index])
    for index in pullback.saved_outputs:
        # A result on the tape points at its node, so saving it as it is would make a cycle.
        saved.append(outputs[index].with_node(None) if on_tape else outputs[index])
    node = Node(pullback, parents, saved)
    if not plan.op.multiple:
        return (node,)
    return [Output(node, index) if flag else None for index, flag in enumerate(pullback.active)]


def record_on_tape(plan: Plan, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
    """Put freshly made `outputs` on the tape."""
    parents = []
    for value in inputs:  # quicker than a comprehension, for the usual one or two
        parents.append(value.node)
    results = record(plan, inputs, outputs, parents, True)
    if len(results) == 1:
        outputs[0].node = results[0]
        return
    for output, node in zip(outputs, results, strict=True):
        output.node = node
