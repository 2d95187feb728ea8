"""Free sizes as nodes that compute them from the inputs' shapes, and check their conditions."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from plugrad.engine import dtypes
from plugrad.engine.sizes import polynomials
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.sizes.formulas import conditions
from plugrad.engine.sizes.polynomials import Terms
from plugrad.engine.sizes.symbols import Symbols
from plugrad.exporting.onnx.nodes import Wire, constant

if TYPE_CHECKING:
    from plugrad.exporting.onnx.builder import Builder


class Sizes:
    """Its nodes go to `g`, ahead of all others, so that inner graphs can read them too.

    `sources` has an input and an axis for each symbol. Every wire in here has the shape (1,).
    """

    def __init__(self, g: Builder, symbols: Symbols, sources: Sequence[tuple[Wire, int]]) -> None:
        self._g, self._symbols, self._sources = g, symbols, sources
        self._atom = functools.cache(self._new_atom)
        self._polynomial = functools.cache(self._new_polynomial)

    def scalar(self, size: Any) -> Wire:
        return self._g.Squeeze(self._polynomial(size.terms))

    def vector(self, sizes: Sequence[Any]) -> Wire:
        parts = (self._polynomial(x.terms) if is_free(x) else [x] for x in sizes)
        return self._g.Concat(*parts, axis=0)

    def _new_atom(self, number: int) -> Wire:
        g, (kind, operands) = self._g, self._symbols.atoms[number]
        if kind == "symbol":
            wire, axis = self._sources[number]
            return g.Shape(wire, start=axis, end=axis + 1)
        first, *others = map(self._polynomial, operands)
        if kind == "largest":
            return g.Max(first, *others)
        return g.Div(g.Sub(first, g.Mod(first, *others)), *others)  # Div alone rounds towards zero

    def _new_polynomial(self, terms: Terms) -> Wire:
        products = []
        for monomial, coefficient in terms or [((), 0)]:
            factors = list(map(self._atom, monomial))
            if coefficient != 1 or not factors:
                factors.append(constant([coefficient], dtypes.int64))
            products.append(functools.reduce(self._g.Mul, factors))
        return functools.reduce(self._g.Add, products)

    def check_conditions(self) -> None:
        """All but that each size is at least 1."""
        g, symbols = self._g, self._symbols
        limits: list[Any] = [*symbols.ranges.values(), *(value for _, value in symbols.excluded)]
        plain = {(polynomials.atom(number), (1, math.inf)) for number in range(len(self._sources))}
        for (base, text), limit in zip(conditions(symbols), limits, strict=True):
            if (base, limit) in plain:
                continue
            size = self._polynomial(base)
            if isinstance(limit, int):
                faults = [g.Equal(size, limit)]
            else:
                faults = [g.Less(size, int(limit.low))] if math.isfinite(limit.low) else []
                faults += [g.Less(int(limit.high), size)] if math.isfinite(limit.high) else []
            message = f"this model was exported for {text}"
            g.fail_where(functools.reduce(g.Or, faults), message).is_kept = True
