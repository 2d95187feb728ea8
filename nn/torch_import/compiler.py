"""The backend of `torch.compile(model, backend="plugrad")`.

Most graphs are taken `whole`. For the others PyTorch derives the backward graph. Then every stretch
of ops that the table has becomes one call of ours, and the rest stay PyTorch's.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from plugrad import _internal
from plugrad.nn.torch_import import whole
from plugrad.nn.torch_import.decompositions import decompositions
from plugrad.nn.torch_import.lending import log
from plugrad.nn.torch_import.sides import Side, sides_of
from plugrad.nn.torch_import.stretches import Stretch


def backend(
    graph: GraphModule, example_inputs: Sequence[Any], mode: Any = None, options: Any = None
) -> Callable[..., Any]:
    """What the entry point `torch_dynamo_backends` names. There is one mode, with no options."""
    if whole.suits(graph, example_inputs):
        program = whole.Whole(graph)
        hints = [optimization_hint(x) if isinstance(x, torch.SymInt) else x for x in example_inputs]
        with unset_fake_temporarily():
            if program.compiled(hints) is not None:
                return program
    with _internal.collector_paused():
        compiled: Callable[..., Any] = aot_autograd(
            fw_compiler=_compile,
            decompositions=decompositions(),
            partition_fn=min_cut_rematerialization_partition,
        )(graph, example_inputs)
    return compiled


def _compile(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    sides = sides_of(module.graph)
    if left := {str(x.target) for x, side in sides.items() if side is Side.THEIRS and _is_op(x)}:
        log.info("torch.compile: PyTorch's own kernels run %s", ", ".join(sorted(left)))
    return make_boxed_func(GraphModule(module, _Rewriter(sides).graph).forward)


def _is_op(node: Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem


class _Rewriter:
    """Builds `graph`, in which a call of a `Stretch` stands for each run of our nodes."""

    def __init__(self, sides: dict[Node, Side]) -> None:
        self.graph, self._sides = Graph(), sides
        self._copies: dict[Node, Node] = {}
        run: list[Node] = []
        for node, side in sides.items():
            is_item = node.target is operator.getitem  # it goes with its tuple
            if side is Side.OURS and not is_item:
                run += [node, *(x for x in node.users if x.target is operator.getitem)]
            elif side is Side.THEIRS:
                if run and node.op != "get_attr" and not is_item:
                    self._call(run)
                    run = []
                self._copy(node)

    def _copy(self, node: Node) -> Node:
        """Views and sizes are made again on whichever side needs them."""
        if node not in self._copies:
            for source in node.all_input_nodes:
                self._copy(source)
            self._copies[node] = self.graph.node_copy(node, self._copies.__getitem__)
        return self._copies[node]

    def _call(self, run: list[Node]) -> None:
        members, inputs, pending = set(run), set(), run[:]
        while pending:
            for source in set(pending.pop().all_input_nodes) - members:
                if self._sides[source] is Side.EITHER:
                    members.add(source)
                    pending.append(source)
                else:
                    inputs.add(source)

        @functools.cache
        def is_needed_later(node: Node) -> bool:
            return any(
                is_needed_later(user) if self._sides[user] is Side.EITHER else user not in members
                for user in node.users
            )

        results = list(filter(is_needed_later, run))
        stretch = Stretch(sorted(inputs), sorted(members), results)

        def plugrad(*args: Any) -> Any:
            return stretch(args)

        call = self.graph.call_function(plugrad, tuple(map(self._copy, sorted(inputs))))
        for position, node in enumerate(results):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, position))
