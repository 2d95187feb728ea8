"""A graph of ATen ops as a function of our tensors.

Everything of PyTorch's is resolved here, once. A call only walks a list of steps, so it works
under every transform.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

import plugrad as pg
from plugrad.nn.torch_import import calls, custom_functions, reports
from plugrad.nn.torch_import.calls import Call


class _Slot:
    """The place of a node's value while a program runs."""


class _Step(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    dtypes: Any
    result: _Slot
    last_reads: list[_Slot]


class Program:
    """Computes the nodes `outputs` from the nodes `inputs`. New tensors go to the default device.

    `checks` are nodes to run although nothing reads them.
    """

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Any], checks: Iterable[Node] = ()
    ) -> None:
        kept = calls.nodes_in(outputs)
        needed = _calls_for([*kept, *checks], inputs)
        slots = {node: _Slot() for node in (*inputs, *needed)}
        last_reader = {read: node for node, call in needed.items() for read in call.reads()}
        released: dict[Node, list[_Slot]] = {node: [] for node in needed}
        for read in last_reader.keys() - set(kept):
            released[last_reader[read]].append(slots[read])

        def slotted(tree: Any) -> Any:
            return _mapped(lambda leaf: slots[leaf] if isinstance(leaf, Node) else leaf, tree)

        self._inputs, self._outputs = slotted(inputs), slotted(outputs)
        self._steps = [
            _Step(
                call.function,
                slotted(call.args),
                {name: slotted(value) for name, value in call.kwargs.items()},
                calls.dtypes_of(node),
                slots[node],
                released[node],
            )
            for node, call in needed.items()
        ]
        self.reads_values = any(call.reads_values for call in needed.values())

    @classmethod
    def of(cls, graph: torch.fx.Graph) -> Program:
        inputs = [node for node in graph.nodes if node.op == "placeholder"]
        return cls(inputs, graph.output_node().args[0], filter(calls.is_check, graph.nodes))

    def __call__(self, *inputs: Any) -> Any:
        values = dict(zip(self._inputs, inputs, strict=True))

        def look_up(leaf: Any) -> Any:
            return values[leaf] if type(leaf) is _Slot else leaf

        for function, args, kwargs, dtypes, result, last_reads in self._steps:
            named = {name: _mapped(look_up, value) for name, value in kwargs.items()}
            values[result] = _cast(function(*_mapped(look_up, args), **named), dtypes)
            for slot in last_reads:
                del values[slot]
        return _mapped(look_up, self._outputs)


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return [_mapped(function, item) for item in tree]
    return function(tree)


def _cast(result: Any, dtypes: Any) -> Any:
    if dtypes is None or result is None:
        return result
    if isinstance(dtypes, list):
        return list(map(_cast, result, dtypes))
    return pg.asarray(result, dtypes)


def _calls_for(roots: Sequence[Node], inputs: Sequence[Node]) -> dict[Node, Call]:
    """The call of each node that the roots need, in the graph's order."""
    found: dict[Node, Call] = {}
    unsupported, pending, seen = [], list(roots), set(inputs)
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if (call := _call_of(node)) is None:
            unsupported.append(node)
            pending += node.all_input_nodes
        else:
            found[node] = call
            pending += call.reads()
    if unsupported:
        raise NotImplementedError(reports.unsupported(sorted(unsupported)))
    return {node: found[node] for node in sorted(found)}


def _call_of(node: Node) -> Call | None:
    """Here are the nodes that hold a program of their own."""
    if node.op == "get_attr":
        held = functools.reduce(getattr, node.target.split("."), node.graph.owning_module)
        if isinstance(held, torch.Tensor):
            return Call(calls.Constant(held), [], {})
        return Call(functools.partial(_itself, Program.of(held.graph)), [], {})
    if node.target is torch.ops.higher_order.cond:
        return Call(_cond, node.args, {})
    if node.target is torch.ops.higher_order.while_loop:
        return Call(_while_loop, node.args, {})
    if node.target is custom_functions.WITH_BACKWARD:
        return custom_functions.call_of(node, Program)
    return calls.of(node)


def _itself(program: Program) -> Program:
    return program


def _cond(pred: Any, if_true: Program, if_false: Program, operands: Sequence[Any]) -> Any:
    return pg.cond(pg.all(pred), lambda: if_true(*operands), lambda: if_false(*operands))


def _while_loop(test: Program, body: Program, carried: list[Any], fixed: Sequence[Any]) -> Any:
    def goes_on(state: list[Any]) -> pg.Tensor:
        return pg.all(pg.tree_leaves(test(*state, *fixed))[0])

    return pg.while_loop(goes_on, lambda state: body(*state, *fixed), carried)
