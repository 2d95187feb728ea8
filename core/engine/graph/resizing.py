"""Work that is done once with free sizes, and serves all the values that meet its conditions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from plugrad.engine.forking import cached_property
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.substitution import Substitution, solution, symbols_among
from plugrad.engine.sizes.formulas import Values, checker
from plugrad.engine.sizes.symbols import Narrowed, Symbols, evaluated

Made = TypeVar("Made")

MAX_CASES = 64


class Resizable:
    """Stands for a function of arrays whose sizes are free. `at(values)` is that function."""

    __slots__ = ("at",)

    def __init__(self, at: Callable[[Values], Any]) -> None:
        self.at = at

    def __call__(self, *arrays: Any) -> Any:
        raise TypeError("a graph with free sizes runs only at particular sizes")


def resized(function: Any, values: Values) -> Any:
    """`function` for these values of its symbols, if it has any."""
    return function.at(values) if isinstance(function, Resizable) else function


def wrapped(function: Any, wrap: Callable[[Any], Any]) -> Any:
    """`wrap(function)`, or the same at each size."""
    if isinstance(function, Resizable):
        return Resizable(lambda values: wrap(function.at(values)))
    return wrap(function)


def with_sizes(item: Any, make: Callable[[Any], Any]) -> Any:
    """`make(item)`, or the same at each size if `item` holds free ones."""
    if (symbols := symbols_among((item,))) is None:
        return make(item)
    return Resizable(lambda values: make(Substitution(symbols, values)(item)))


class Cases(Generic[Made]):
    """`make(sizes)`, called again only for values at which it would have done something else.

    Each call gets new symbols, which start with the conditions of `known`. Sizes that must be equal
    are spelled alike there, so `make` may tell sizes apart by their spelling.
    """

    def __init__(self, make: Callable[[list[Any]], Made], known: Symbols | None = None) -> None:
        self._make, self._known = make, known
        self._cases: list[tuple[Callable[[Values], bool], Made]] = []

    def __getitem__(self, values: Values) -> Made:
        for holds, made in self._cases:
            if holds(values):
                return made
        symbols = self._symbols(values)
        while True:
            symbols.restarts, symbols.results = False, {}
            sizes = solution(symbols)
            try:
                symbols.restarts = True
                made = self._make(sizes)
                break
            except Narrowed:
                pass
        symbols.restarts, symbols.results = False, {}
        self._cases = [(checker(symbols), made), *self._cases[: MAX_CASES - 1]]
        return made

    def _symbols(self, values: Values) -> Symbols:
        if (known := self._known) is None:
            return Symbols(values)
        symbols, count = Symbols(values, known.overlooks_ones), len(known.examples)
        symbols.names[:count] = known.names
        renamed = Substitution(known, list(map(symbols.symbol, range(count))))
        for base, allowed in known.ranges.items():
            if type(size := evaluated(base, renamed)) is not int:
                symbols.require(size.terms, allowed)
        for base, value in known.excluded:
            if type(size := evaluated(base, renamed) - value) is not int:
                symbols.decide(operator.ne, size.terms)
        return symbols


def by_case(symbols: Symbols | None, build: Callable[[Callable[[Any], Any]], Any]) -> Any:
    """`build(substitute)`. With `symbols`, a `Resizable` that builds once for each case.

    `substitute` spells a graph, or anything else with free sizes, in the symbols of the case.
    """
    if symbols is None:
        return build(lambda item: item)
    cases = Cases(lambda sizes: build(Substitution(symbols, sizes)), symbols)
    return Resizable(lambda values: resized(cases[values], values))


class Instance(Graph):
    """A graph with free sizes, at these `values`. It is written out only if something reads it."""

    symbols = None

    def __init__(self, general: Graph, values: Values) -> None:
        assert general.symbols is not None
        self.general, self.values = general, values
        self.output_specs = Substitution(general.symbols, values)(general.output_specs)

    @cached_property
    def _written_out(self) -> Graph:
        assert self.general.symbols is not None
        return Substitution(self.general.symbols, self.values)(self.general)

    @property
    def inputs(self) -> tuple[Var, ...]:  # type: ignore[override]
        return self._written_out.inputs

    @property
    def equations(self) -> tuple[Equation, ...]:  # type: ignore[override]
        return self._written_out.equations

    @property
    def outputs(self) -> tuple[Var, ...]:  # type: ignore[override]
        return self._written_out.outputs

    @property
    def has_effect(self) -> bool:
        return self.general.has_effect

    def active_outputs(self, active: Sequence[bool]) -> list[bool]:
        return self.general.active_outputs(active)

    def _build(self, native: bool) -> Any:
        return resized(self.general.compiled if native else self.general.interpreted, self.values)

    @property
    def _structure(self) -> Any:
        return id(self.general), self.values


def instance(graph: Graph, values: Values) -> Graph:
    """`graph` at these values of its symbols, if it has any and they are given."""
    return graph if not values or graph.symbols is None else Instance(graph, values)
