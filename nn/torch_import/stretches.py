"""A run of ATen ops in one of AOTAutograd's graphs, as one compiled call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.torch_import import calls, kernels, lending
from plugrad.nn.torch_import.arrays import our_dtype
from plugrad.nn.torch_import.lending import log
from plugrad.nn.torch_import.sides import ON_SIZES


class Stretch(lending.Program):
    """Computes `results` from `inputs` through `nodes`, each laid out as PyTorch expects."""

    def __init__(self, inputs: list[Node], nodes: list[Node], results: list[Node]) -> None:
        super().__init__([node.meta["val"] for node in inputs])
        self._inputs, self._nodes, self._results = inputs, nodes, results
        self._result_orders = [lending.order_of(node.meta["val"]) for node in results]

    def __call__(self, args: Sequence[Any]) -> list[torch.Tensor]:
        if (run := self.compiled(args)) is not None:
            arrays = [lending.lent(args[n], order) for n, order in self.orders.items()]
            try:
                return list(map(lending.given_back, run(self.seed(), *arrays), self._result_orders))
            except lending.FAILED_CHECKS as error:
                log.info("torch.compile: PyTorch's own kernels repeat a call, after %r", error)
        return self._evaluate(args, lambda node, args, kwargs: node.target(*args, **kwargs))

    def make(self, sizes: list[Any]) -> Any:
        def compute(args: list[Any]) -> list[Tensor]:
            return list(map(pg.permute_dims, self._evaluate(args, _ours), self._result_orders))

        try:
            with torch.autocast("cpu", enabled=False):
                graph = self.trace(sizes, compute)
        except Exception as error:
            count = len(self._nodes)
            log.info("torch.compile: PyTorch's own kernels run %d ops, after %r", count, error)
            return None
        for name in kernels.names_in(graph):
            log.info("torch.compile: %s runs between our calls", name)
        return lending.executable(graph)

    def _evaluate(self, args: Sequence[Any], call: Callable[..., Any]) -> list[Any]:
        known = dict(zip(self._inputs, args, strict=True))
        for node in self._nodes:
            given, named = map_arg((node.args, node.kwargs), known.__getitem__)
            plain = tuple(list(x) if isinstance(x, list) else x for x in given)
            known[node] = call(node, plain, dict(named))
        return [known[node] for node in self._results]


def _ours(node: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    call = None if node.target in ON_SIZES else calls.of(node.target)
    result = ON_SIZES[node.target](*args) if call is None else call(args, kwargs)
    if not isinstance(result, Tensor):
        return result
    return pg.asarray(result, our_dtype(node.meta["val"].dtype))  # a meta kernel may differ
