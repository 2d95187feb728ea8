"""Putting numbers, or other sizes, in the place of symbols: in a size, spec, plan or graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.host import literal
from plugrad.engine.sizes import polynomials
from plugrad.engine.sizes.asking import Message, largest, message
from plugrad.engine.sizes.polynomials import Terms
from plugrad.engine.sizes.size import Free, FreeNumber, FreeSize
from plugrad.engine.sizes.symbols import Symbols, evaluated
from plugrad.engine.spec import FreeSpec, Spec

Item = TypeVar("Item")
_NOT_DONE = (None,)


class Substitution(dict[int, Any]):
    """Call it on anything that may hold sizes of `symbols`. As a dict, it has each atom's image.

    The `images` of the symbols must meet their conditions, since nothing is checked again.
    """

    __slots__ = ("_done", "_symbols")

    def __init__(self, symbols: Symbols, images: Sequence[Any]) -> None:
        super().__init__(enumerate(images))
        self._symbols = symbols
        self._done: dict[int, Any] = {}  # by the id of a spec, a plan or a graph

    def __missing__(self, number: int) -> Any:
        kind, operands = self._symbols.atoms[number]
        images = [evaluated(terms, self) for terms in operands]
        self[number] = largest(images) if kind == "largest" else images[0] // images[1]
        return self[number]

    def __call__(self, item: Item) -> Item:
        kind: Any = type(item)
        given: Any = item
        result: Any = item
        if kind is FreeSpec:
            result = self._done.get(id(item), _NOT_DONE)[0] or self._spec(given)
        elif kind is Spec:
            pass
        elif kind is tuple:
            result = tuple([x if type(x) is int else self(x) for x in given])
        elif isinstance(item, FreeSize):
            result = evaluated(item.terms, self)
        elif isinstance(item, FreeNumber):
            result = given.function(*self(given.operands))
        elif kind is Message:
            result = message(given.template, *self(given.sizes))
        elif isinstance(item, Graph) and item.symbols is not None:
            result = self._once(self._graph, item)
        return result

    def _once(self, make: Callable[[Any], Any], item: Any) -> Any:
        if id(item) not in self._done:
            self._done[id(item)] = make(item), item
        return self._done[id(item)][0]

    def _spec(self, spec: Spec) -> Spec:
        lengths: Any = spec.shape
        shape = tuple([n if type(n) is int else evaluated(n.terms, self) for n in lengths])
        result = Spec(shape, spec.dtype, spec.device, spec.weak)
        self._done[id(spec)] = result, spec
        return result

    def plan(self, plan: Any) -> Any:
        return plan if plan.symbols is None else self._once(self._plan, plan)

    def _plan(self, plan: Any) -> Any:
        return plan.op._plan(self(plan.inputs), self(plan.frozen_params), self(plan.outputs))

    def _graph(self, graph: Graph) -> Graph:
        renamed = {var: Var(self(var.spec)) for var in graph.inputs}
        for old, new in renamed.items():
            new.holder = old.holder
        equations = []
        for plan, inputs, outputs, taped in graph.equations:
            plan = self.plan(plan)
            if plan.op.name == "size" and plan.symbols is None:
                (spec,) = plan.outputs
                renamed[outputs[0]] = Var(spec, literal(plan.params["size"], spec))
                continue
            results = tuple(map(Var, plan.outputs))
            for old, new in zip(outputs, results, strict=True):
                renamed[old], new.line = new, old.line
            operands = tuple([renamed.get(var, var) for var in inputs])
            equations.append(Equation(plan, operands, results, taped))
        inputs = tuple([renamed[var] for var in graph.inputs])
        return Graph(inputs, equations, [renamed.get(var, var) for var in graph.outputs])


def symbols_among(items: tuple[Any, ...]) -> Symbols | None:
    """Those of the first free size in any of these."""
    for item in items:
        if type(item) is int or type(item) is str:
            continue
        if isinstance(item, tuple):
            if symbols := symbols_among(item):
                return symbols
        elif isinstance(item, Spec | Graph | Free) and item.symbols:
            return item.symbols
    return None


def solution(symbols: Symbols) -> list[Any]:
    """Images for the symbols under which sizes that must be equal are spelled alike.

    An equality that cannot be solved for an atom fixes its symbols.
    """
    numbers = range(len(symbols.examples))
    images: list[Any] = [
        symbols.examples[n] if symbols.is_fixed(n) else symbols.symbol(n) for n in numbers
    ]

    def left_of(equality: Terms) -> Any:
        return evaluated(equality, Substitution(symbols, images))

    for equality in symbols.equalities:
        left = left_of(equality)
        if isinstance(left, FreeSize) and (found := polynomials.solved(left.terms)):
            images = [
                symbols.size(polynomials.replaced(x.terms, *found)) if type(x) is FreeSize else x
                for x in images
            ]
    for equality in symbols.equalities:
        if isinstance(left_of(equality), FreeSize):
            symbols.fix(equality)
            return solution(symbols)
    return images
