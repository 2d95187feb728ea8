"""The backend of `torch.compile(model, backend="plugrad")`.

PyTorch derives the backward graph, and each of its graphs becomes one call of our `jit`.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.torch_import import calls, decompositions
from plugrad.nn.torch_import.arrays import as_array, as_torch
from plugrad.nn.torch_import.lending import OnLentArrays
from plugrad.nn.torch_import.program import Program

_MAX_SHAPES = 64


def backend(graph: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    """What the entry point `torch_dynamo_backends` names."""
    for x in example_inputs:
        if isinstance(x, torch.Tensor) and x.device.type != "cpu":
            raise NotImplementedError(
                f'backend="plugrad" compiles for the CPU, but a tensor is on {x.device}. '
                "nn.from_torch gives a module that runs on any of plugrad's backends"
            )
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=_compile,
        decompositions=decompositions.for_compile(),
        partition_fn=min_cut_rematerialization_partition,
    )(graph, example_inputs)
    return compiled


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _compile(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    """Replace the graph's work by one call. Views of its inputs and results stay PyTorch's."""
    graph = module.graph
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    kept, results, pending = set(inputs), [], list(graph.output_node().all_input_nodes)
    while pending:
        if (node := pending.pop()) in kept or node in results:
            continue
        if calls.is_view(node) or not _is_tensor(node):
            kept.add(node)
            pending += node.all_input_nodes
        else:
            results.append(node)
    checks = list(filter(calls.is_check, graph.nodes))

    outer = torch.fx.Graph()
    copies = {node: outer.node_copy(node) for node in inputs}
    if results or checks:
        work = _Work(inputs, results, checks)

        def run(*args: Any) -> list[torch.Tensor]:
            return work(args)

        call = outer.call_function(run, tuple(copies.values()))
        for position, node in enumerate(results):
            copies[node] = outer.call_function(operator.getitem, (call, position))
    for node in [*sorted(kept - set(inputs)), graph.output_node()]:
        copies[node] = outer.node_copy(node, copies.__getitem__)
    return make_boxed_func(GraphModule(module, outer).forward)


class _Work:
    """Computes some nodes of a graph from its inputs, each laid out as PyTorch expects."""

    def __init__(self, inputs: list[Node], results: list[Node], checks: list[Node]) -> None:
        self._program = Program(inputs, results, checks)
        self._positions = [i for i, node in enumerate(inputs) if _is_tensor(node)]
        self._sizes = [i for i, node in enumerate(inputs) if not _is_tensor(node)]
        self._input_orders = [calls.memory_order(inputs[i].meta["val"]) for i in self._positions]
        self._result_orders = [calls.memory_order(node.meta["val"]) for node in results]
        self._into_memory = [_unless_identity(order) for order in self._input_orders]
        self._from_memory = [_unless_identity(_inverse(order)) for order in self._result_orders]
        tags = (getattr(node.target, "tags", ()) for node in (*results, *checks)[0].graph.nodes)
        self._draws = any(torch.Tag.nondeterministic_seeded in found for found in tags)
        self._compiled: dict[Any, Callable[[list[np.ndarray]], list[np.ndarray]]] = {}

    def __call__(self, args: Sequence[Any]) -> list[torch.Tensor]:
        arrays = []
        for position, order in zip(self._positions, self._into_memory, strict=True):
            array = as_array(args[position])
            arrays.append(np.asarray(array.transpose(order) if order else array, order="C"))
        sizes = {position: args[position] for position in self._sizes}
        key = (*sizes.values(), *[array.shape for array in arrays])
        with pg.use_backend("numpy"):
            if key not in self._compiled:
                if len(self._compiled) >= _MAX_SHAPES:
                    del self._compiled[next(iter(self._compiled))]
                with _seeded(0):
                    self._compiled[key] = self._specialize(sizes, arrays)
            with (
                _seeded(int(torch.randint(2**62, ()))) if self._draws else contextlib.nullcontext()
            ):
                results = self._compiled[key](arrays)
        pairs = zip(results, self._from_memory, strict=True)
        return [as_torch(array.transpose(order) if order else array) for array, order in pairs]

    def _specialize(self, sizes: dict[int, Any], examples: list[np.ndarray]) -> Any:
        def compute(*tensors: Tensor) -> list[Tensor]:
            logical = map(pg.permute_dims, tensors, map(_inverse, self._input_orders))
            count = len(tensors) + len(sizes)
            results = self._program(
                *(sizes[i] if i in sizes else next(logical) for i in range(count))
            )
            return list(map(pg.permute_dims, results, self._result_orders))

        if self._program.reads_values:
            return lambda arrays: [x.numpy() for x in compute(*map(pg.asarray, arrays))]
        return OnLentArrays(compute, examples)


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _unless_identity(order: list[int]) -> list[int] | None:
    return None if order == sorted(order) else order


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """PyTorch's generator gives the seed of each call, and our own stream stays where it was."""
    generator = pg.random.default_generator()
    state = generator.state_dict()
    generator.load_state_dict({"key": seed, "counter": 0})  # `seed` would rewind workers' streams
    try:
        yield
    finally:
        generator.load_state_dict(state)
