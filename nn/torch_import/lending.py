"""Programs of ours that run on PyTorch's own memory, at any of its symbolic sizes.

No tensor of ours outlives a trace, so arrays cross uncopied in both directions.
"""

from __future__ import annotations

import abc
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

import plugrad as pg
from plugrad import Tensor, _internal, extend
from plugrad._sizes import SMALLEST, Cases, Values, resized, wrapped
from plugrad.nn.torch_import.arrays import OUR_DTYPES, as_array, as_torch, our_dtype
from plugrad.nn.torch_import.inference import memory_order

log = logging.getLogger("plugrad")

FAILED_CHECKS = (ArithmeticError, IndexError, RuntimeError, ValueError)
"""After one of these from a call, PyTorch has a result or else an error of its own."""
_MAX_VARIANTS = 64


def can_cross(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return isinstance(value, int | torch.SymInt) and not isinstance(value, bool)
    is_usual = value.device.type == "cpu" and value.layout == torch.strided
    return is_usual and value.dtype in OUR_DTYPES and not (value.is_conj() or value.is_neg())


def order_of(x: torch.Tensor) -> tuple[int, ...]:
    return memory_order(list(map(optimization_hint, x.stride())))


def is_dense(x: torch.Tensor) -> bool:
    count = 1
    for axis in reversed(order_of(x)):
        length = optimization_hint(x.shape[axis])
        if length > 1 and optimization_hint(x.stride(axis)) != count:
            return False
        count *= max(length, 1)
    return bool(optimization_hint(x.storage_offset()) == 0)


def lent(x: torch.Tensor, order: Sequence[int] | None = None) -> np.ndarray:
    """Its elements, with the axes in this order. They are copied only if they do not lie so."""
    return np.asarray(as_array(x) if order is None else as_array(x).transpose(order), order="C")


def given_back(array: np.ndarray, order: Sequence[int]) -> torch.Tensor:
    return as_torch(array.transpose(_inverse(order)))


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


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


class Program(abc.ABC):
    """For inputs like `examples`. Its graphs take a seed, and then each tensor as it is `lent`."""

    def __init__(self, examples: Sequence[Any]) -> None:
        self._given = list(map(_Input.like, examples))
        self.orders = {n: x.order for n, x in enumerate(self._given) if x.dtype is not None}
        self._atoms = _atoms(self._given)
        self._draws = False
        self._variant = functools.lru_cache(_MAX_VARIANTS)(self._cases)
        self._at = functools.lru_cache(_MAX_VARIANTS)(self._compile)

    @abc.abstractmethod
    def make(self, sizes: list[Any]) -> Any:
        """What runs it for these values of its symbols, or a `Resizable`. None if nothing can."""

    def compiled(self, args: Sequence[Any]) -> Any:
        """What `make` gives for a call. PyTorch's kernels can make other tensors than announced."""
        places = self._atoms.values()
        values = [int(args[n].shape[axis] if n in self.orders else args[n]) for n, axis in places]
        made, expected = self._at(tuple(values), torch.get_num_threads())
        found = [(args[n].shape, OUR_DTYPES.get(args[n].dtype)) for n in self.orders]
        return made if found == expected else None

    def seed(self) -> np.ndarray:
        return np.array(int(torch.randint(2**62, (), device="cpu")) if self._draws else 0, np.int64)

    def _compile(self, values: Values, threads: int) -> tuple[Any, Any]:
        free = tuple(n for n in values if n >= SMALLEST)
        cases = self._variant(tuple(None if n >= SMALLEST else n for n in values), threads)
        outer = _internal.thread_limit.set(threads)
        try:
            with _internal.collector_paused():
                return resized(cases[free], free), self._outlines(values)
        finally:
            _internal.thread_limit.reset(outer)

    def _cases(self, fixed: tuple[int | None, ...], threads: int) -> Cases[Any]:
        def make(free: list[Any]) -> Any:
            remaining = iter(free)
            return self.make([next(remaining) if n is None else n for n in fixed])

        return Cases(make)

    def _outlines(self, sizes: Sequence[Any]) -> list[tuple[tuple[Any, ...], Any]]:
        """The shape and the dtype of each input tensor."""
        atoms = dict(zip(self._atoms, sizes, strict=True))
        tensors = (self._given[n] for n in self.orders)
        return [(tuple([_spelled(size, atoms) for size in x.formulas]), x.dtype) for x in tensors]

    def trace(self, sizes: list[Any], function: Callable[[list[Any]], Any]) -> extend.Graph:
        """The graph of `function`, from a list of the inputs to one of tensors."""
        device, atoms = (
            pg.asarray(False, backend="numpy").device,
            dict(zip(self._atoms, sizes, strict=True)),
        )
        pairs = zip(self._outlines(sizes), self.orders.values(), strict=True)
        specs = [
            extend.Spec(tuple(shape[axis] for axis in order), dtype, device)
            for (shape, dtype), order in pairs
        ]

        def compute(seed: Tensor, *tensors: Tensor) -> Any:
            logical = map(pg.permute_dims, tensors, map(_inverse, self.orders.values()))
            args = [
                _spelled(x.formulas[0], atoms) if x.dtype is None else next(logical)
                for x in self._given
            ]
            with _internal.drawing_from(seed):
                return function(args)

        graph = extend.trace_pure(compute, [extend.Spec((), pg.int64, device), *specs])
        self._draws |= any(graph.inputs[0] in equation.inputs for equation in graph.equations)
        return graph


def executable(graph: extend.Graph) -> Any:
    """A function of arrays whose results the caller may write to, or a `Resizable` for one."""
    return _internal.for_backends(graph, _with_own_results)


def _with_own_results(graph: extend.Graph) -> Any:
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
