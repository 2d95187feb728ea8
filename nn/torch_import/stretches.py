"""A run of a graph's nodes as one compiled call, on PyTorch's own memory.

No tensor of ours outlives the trace, so arrays cross uncopied in both directions.
"""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node, map_arg

import plugrad as pg
from plugrad import Tensor, _internal, extend
from plugrad._sizes import SMALLEST, Cases, Values, resized, wrapped
from plugrad.nn.torch_import import calls
from plugrad.nn.torch_import.arrays import as_array, as_torch, our_dtype
from plugrad.nn.torch_import.sides import ON_SIZES, order_of

log = logging.getLogger("plugrad")

_MAX_VARIANTS = 64
_FAILED_CHECKS = (ArithmeticError, IndexError, RuntimeError, ValueError)


class _Input(NamedTuple):
    """A tensor, or a size if it has no dtype. Its `formulas` are those of its shape, or its own."""

    formulas: tuple[Any, ...]
    dtype: Any = None
    order: tuple[int, ...] = ()

    @classmethod
    def like(cls, x: Any) -> _Input:
        if not isinstance(x, torch.Tensor):
            return cls((_formula(x),))
        return cls(tuple(map(_formula, x.shape)), our_dtype(x.dtype), order_of(x))


class Stretch:
    """Computes `results` from `inputs` through `nodes`, each laid out as PyTorch expects."""

    def __init__(self, inputs: list[Node], nodes: list[Node], results: list[Node]) -> None:
        self._inputs, self._nodes, self._results = inputs, nodes, results
        self._given = [_Input.like(node.meta["val"]) for node in inputs]
        self._tensors = {n: x for n, x in enumerate(self._given) if x.dtype is not None}
        self._result_orders = [order_of(node.meta["val"]) for node in results]
        self._atoms = _atoms(self._given)
        tags = (getattr(node.target, "tags", ()) for node in nodes)
        self._draws = any(torch.Tag.nondeterministic_seeded in found for found in tags)
        self._variant = functools.lru_cache(_MAX_VARIANTS)(self._cases)
        self._compiled = functools.lru_cache(_MAX_VARIANTS)(self._compile)

    def __call__(self, args: Sequence[Any]) -> list[torch.Tensor]:
        places = self._atoms.values()
        values = [args[n].shape[axis] if n in self._tensors else args[n] for n, axis in places]
        run, expected = self._compiled(tuple(values), torch.get_num_threads())
        arrays = [as_array(args[n]).transpose(x.order) for n, x in self._tensors.items()]
        # One of PyTorch's kernels may have made something else than it had announced.
        if run is not None and [(x.shape, x.dtype) for x in arrays] == expected:
            seed = np.array(int(torch.randint(2**62, ())) if self._draws else 0, np.int64)
            try:
                results = run(seed, *[np.asarray(x, order="C") for x in arrays])
            except _FAILED_CHECKS as error:  # PyTorch has a result, or else an error of its own
                log.info("torch.compile: PyTorch's own kernels repeat a call, after %r", error)
            else:
                pairs = zip(results, self._result_orders, strict=True)
                return [as_torch(array.transpose(_inverse(order))) for array, order in pairs]
        return self._evaluate(args, lambda node, args, kwargs: node.target(*args, **kwargs))

    def _outlines(self, sizes: Sequence[Any]) -> list[tuple[tuple[Any, ...], Any]]:
        """The shape in memory and the dtype of each input tensor."""
        atoms = dict(zip(self._atoms, sizes, strict=True))
        return [
            (tuple([_spelled(x.formulas[axis], atoms) for axis in x.order]), x.dtype)
            for x in self._tensors.values()
        ]

    def _compile(self, values: Values, threads: int) -> tuple[Any, Any]:
        free = tuple(n for n in values if n >= SMALLEST)
        cases = self._variant(tuple(None if n >= SMALLEST else n for n in values), threads)
        outer = _internal.thread_limit.set(threads)
        try:
            with _internal.collector_paused(), torch.autocast("cpu", enabled=False):
                return resized(cases[free], free), self._outlines(values)
        finally:
            _internal.thread_limit.reset(outer)

    def _cases(self, fixed: tuple[int | None, ...], threads: int) -> Cases[Any]:
        def make(free: list[Any]) -> Any:
            remaining = iter(free)
            sizes = [next(remaining) if n is None else n for n in fixed]
            try:
                graph = self._trace(sizes)
            except Exception as error:
                count = len(self._nodes)
                log.info("torch.compile: PyTorch's own kernels run %d ops, after %r", count, error)
                return None
            for name in {e.op.name for e in graph.equations if e.op.name.startswith("PyTorch's")}:
                log.info("torch.compile: %s runs between our calls", name)
            return _internal.for_backends(graph, _with_own_results)

        return Cases(make)

    def _trace(self, sizes: list[Any]) -> extend.Graph:
        """From a seed and the input tensors to the results, all in the order of their memory."""
        device = pg.asarray(False, backend="numpy").device
        specs = [extend.Spec(shape, dtype, device) for shape, dtype in self._outlines(sizes)]
        atoms = dict(zip(self._atoms, sizes, strict=True))

        def compute(seed: Tensor, *tensors: Tensor) -> list[Tensor]:
            remaining = iter(tensors)
            args = [
                _spelled(x.formulas[0], atoms)
                if x.dtype is None
                else pg.permute_dims(next(remaining), _inverse(x.order))
                for x in self._given
            ]
            with _internal.drawing_from(seed):
                return list(map(pg.permute_dims, self._evaluate(args, _ours), self._result_orders))

        return extend.trace_pure(compute, [extend.Spec((), pg.int64, device), *specs])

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


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _with_own_results(graph: extend.Graph) -> Any:
    """A function of arrays whose results the caller may write to."""
    graph, steps = _internal.partition(graph, native=True)
    constants = [var.constant.data for var in graph.outputs if var.constant is not None]

    def call(run: Any, *arrays: np.ndarray) -> list[np.ndarray]:
        taken, results = set(map(id, (*arrays, *constants))), []
        for x in map(np.asarray, run(*arrays)):
            is_own = x.flags.owndata and x.flags.carray and id(x) not in taken
            results.append(x if is_own else np.array(x, order="C"))
            taken.add(id(x))
        return results

    run = _internal.chain(graph.inputs, steps, graph.outputs)
    return wrapped(run, lambda run: functools.partial(call, run))


# PyTorch's symbolic sizes, as polynomials in ours


def _formula(size: Any) -> Any:
    """An int, or one of SymPy's expressions."""
    formula = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(formula) if getattr(formula, "is_Integer", False) else formula


def _spelled(formula: Any, atoms: dict[Any, Any]) -> Any:
    """Raises KeyError if the `atoms` do not make it up."""
    if isinstance(formula := _formula(formula), int):
        return formula
    if formula not in atoms and (formula.is_Add or formula.is_Mul):
        return (sum if formula.is_Add else math.prod)(_spelled(x, atoms) for x in formula.args)
    if formula not in atoms and formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
        return math.prod([_spelled(formula.base, atoms)] * int(formula.exp))
    return atoms[formula]


def _atoms(inputs: Sequence[_Input]) -> dict[Any, tuple[int, int]]:
    """The formulas that make up all the others, each with an input and an axis that has it."""
    places = {f: (n, axis) for n, x in enumerate(inputs) for axis, f in enumerate(x.formulas)}
    atoms: dict[Any, tuple[int, int]] = {}
    for formula in sorted(places, key=lambda formula: len(str(formula))):
        try:
            _spelled(formula, dict.fromkeys(atoms, 1))
        except KeyError:
            atoms[formula] = places[formula]
    return atoms
