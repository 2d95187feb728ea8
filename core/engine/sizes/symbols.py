"""The unknown sizes of one trace, and all that has been assumed about them.

A condition belongs to the symbols that it speaks of, and is never taken back. So a cache that is
keyed by free sizes cannot hide one: whatever filled the entry has left its conditions here.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from plugrad.engine.caller import Line, users_line
from plugrad.engine.sizes import polynomials
from plugrad.engine.sizes.polynomials import Terms
from plugrad.engine.sizes.size import FreeSize

SMALLEST = 2  # an axis of length 1 broadcasts, and one of length 0 has no elements
_LARGEST_TERM = 2**58


class Atom(NamedTuple):
    """What a polynomial is made of: a symbol, a floored quotient, or the largest of some sizes."""

    kind: Literal["symbol", "quotient", "largest"]
    operands: tuple[Terms, ...] = ()


class Range(NamedTuple):
    """The values that something may have, both ends included."""

    low: float = -math.inf
    high: float = math.inf

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    def times(self, other: Range) -> Range:
        corners = [a * b if a and b else 0 for a in self for b in other]
        return Range(min(corners), max(corners))

    def within(self, other: Range) -> Range:
        return Range(max(self.low, other.low), min(self.high, other.high))


_ANY = Range()


class Narrowed(BaseException):
    """Two spellings have turned out to be one size, so work that compares them must restart."""


class GivenUp(BaseException):
    """A trace must end here, and begin again with fixed sizes. Its text says why."""


class Symbols:
    """One symbol for each of the `examples`, which decide every comparison.

    Attributes:
        ranges: The conditions, each on a `base` of `polynomials.affine`.
        excluded: The other conditions: a base, and a value that it must not have.
        lines: For a base, the user's line that last narrowed it.
        is_open: Once it is not, a size that has outlived the trace is merely its example.
        restarts: Whether to raise `Narrowed`.
        why_given_up: The text of any `GivenUp`, in case the user's code catches that.
        overlooks_ones: Whether plugrad's own tests for a length of 1 count as mere shortcuts.
    """

    def __init__(self, examples: Sequence[int], overlooks_ones: bool = False) -> None:
        self.examples, self.overlooks_ones = tuple(examples), overlooks_ones
        self.atoms = [Atom("symbol")] * len(examples)
        self.names = [f"n{number}" for number in range(len(examples))]
        smallest = Range(1 if overlooks_ones else SMALLEST)
        self.ranges = {polynomials.atom(number): smallest for number in range(len(examples))}
        self.excluded: dict[tuple[Terms, int], None] = {}
        self.lines: dict[Terms, Line] = {}
        self.is_open, self.restarts = True, False
        self.why_given_up: str | None = None
        self.results: dict[Any, Any] = {}  # of arithmetic and of comparisons
        self._values = list(examples)  # of every atom
        self._numbers: dict[Atom, int] = {}
        self.sizes: dict[Terms, FreeSize] = {}
        self.specs: dict[Any, Any] = {}  # those with its sizes, each once
        self._equalities: set[Terms] = set()

    def close(self) -> None:
        self.is_open, self.results = False, {}

    def give_up(self, reason: str) -> None:
        if self.is_open and not self.restarts:
            self.why_given_up = reason
            raise GivenUp(reason)

    # Making sizes

    def size(self, terms: Terms) -> Any:
        """An int, or the one `FreeSize` with these terms."""
        if not terms or not terms[0][0]:
            return terms[0][1] if terms else 0
        if (size := self.sizes.get(terms)) is None:
            example = evaluated(terms, self._values)
            size = self.sizes.setdefault(terms, FreeSize(terms, example, self))
        return size

    def symbol(self, number: int) -> Any:
        return self.size(polynomials.atom(number))

    def _atom(self, atom: Atom) -> Any:
        if atom not in self._numbers:
            for terms in () if self.restarts else atom.operands:
                self.keep_within_int64(terms)
            self._numbers[atom] = len(self.atoms)
            self._values.append(applied(atom, [evaluated(x, self._values) for x in atom.operands]))
            self.atoms.append(atom)
        return self.symbol(self._numbers[atom])

    def largest(self, operands: Iterable[Terms]) -> Any:
        return self._atom(Atom("largest", tuple(sorted(operands))))

    def floor_quotient(self, a: Terms, b: Terms) -> Any:
        """`a // b`, in a form that is the same for the usual ways of writing it."""
        divisor = self.size(b)
        if divisor == 0:
            raise ZeroDivisionError("integer division or modulo by zero")
        if (exact := polynomials.quotient(a, b)) is not None:
            return self.size(exact)
        if divisor < 0:
            return -self.size(a) // -divisor
        common = None if type(divisor) is int else polynomials.common_factor(a, b)
        if common and common != polynomials.constant(1) and self.size(common) > 0:
            return (self.size(a) // self.size(common)) // (divisor // self.size(common))
        whole = 0
        if type(divisor) is int:
            whole = self.size(polynomials.collected((m, c // divisor) for m, c in a))
            a = polynomials.collected((m, c % divisor) for m, c in a)
            if type(rest := self.size(a)) is int:
                return whole
            scale, base, offset = polynomials.affine(a)
            if scale == 1 and (inner := self._as_quotient(base)):
                return whole + (self.size(inner[0]) + offset * inner[1]) // (inner[1] * divisor)
            if (shared := math.gcd(scale, divisor)) > 1:
                return whole + ((rest - offset) // shared + offset // shared) // (divisor // shared)
        low, high = self._range_of_atom(atom := Atom("quotient", (a, b)))
        return whole + (int(low) if low == high else self._atom(atom))

    def _as_quotient(self, base: Terms) -> tuple[Terms, int] | None:
        """The numerator and the divisor, if `base` is a quotient by a constant."""
        number = polynomials.lone_atom(base)
        if number is None or self.atoms[number].kind != "quotient":
            return None
        numerator, divisor = self.atoms[number].operands
        return None if divisor[0][0] else (numerator, divisor[0][1])

    # What is known

    def range_of(self, terms: Terms) -> Range:
        """Bounds that hold wherever the conditions do. They need not be tight."""
        if not terms or not terms[0][0]:
            return Range(*[self.size(terms)] * 2)
        scale, base, offset = polynomials.affine(terms)
        return self._range_of_base(base).times(Range(scale, scale)).plus(Range(offset, offset))

    def _range_of_base(self, base: Terms) -> Range:
        if (number := polynomials.lone_atom(base)) is not None:
            found = self._range_of_atom(self.atoms[number])
        else:
            _, monomial, rest = polynomials.factored(base)
            found = self.range_of(rest) if monomial else Range(0, 0)
            for term in () if monomial else base:
                found = found.plus(self.range_of((term,)))
            for factor in monomial:
                found = found.times(self._range_of_base(polynomials.atom(factor)))
        return found.within(self.ranges.get(base, _ANY))

    def _range_of_atom(self, atom: Atom) -> Range:
        if atom.kind == "symbol":
            return _ANY
        ranges = list(map(self.range_of, atom.operands))
        if atom.kind == "largest":
            return Range(*map(max, zip(*ranges, strict=True)))
        (low, high), divisor = ranges[0], ranges[1].within(Range(1))
        return Range(
            _floored(low, divisor.high if low >= 0 else divisor.low),
            _floored(high, divisor.low if high >= 0 else divisor.high),
        )

    def symbols_in(self, terms: Terms) -> set[int]:
        found: set[int] = set()
        for number in polynomials.atoms_in(terms):
            operands = self.atoms[number].operands
            found.update(*map(self.symbols_in, operands), () if operands else [number])
        return found

    def is_fixed(self, number: int) -> bool:
        low, high = self.ranges[polynomials.atom(number)]
        return low == high

    # Conditions

    def decide(
        self, relation: Callable[[int, int], bool], terms: Terms, overlooks_ones: bool = False
    ) -> bool:
        """`relation(terms, 0)`, as it is for the examples and must be from now on."""
        example = evaluated(terms, self._values)
        if type(self.size(terms)) is int:
            return relation(example, 0)
        if relation not in (operator.eq, operator.ne):
            first = 0 if relation in (operator.lt, operator.ge) else 1  # of the upper side
            self.require(terms, Range(first) if example >= first else Range(high=first - 1))
        elif example:
            self._exclude_zero(terms, overlooks_ones)
        else:
            self.require(terms, Range(0, 0))
            self._note_equality(terms)
        return relation(example, 0)

    def require(self, terms: Terms, wanted: Range) -> None:
        """Add a condition, which the examples must meet."""
        scale, base, offset = polynomials.affine(terms)
        low, high = wanted.plus(Range(-offset, -offset)).times(Range(*[1 if scale > 0 else -1] * 2))
        wanted = Range(-_floored(-low, abs(scale)), _floored(high, abs(scale)))
        known = self._range_of_base(base)
        if known.within(wanted) == known:
            return
        if quotient := self._as_quotient(base):
            numerator, divisor = quotient
            self.require(numerator, Range(wanted.low * divisor, (wanted.high + 1) * divisor - 1))
        else:
            self.ranges[base] = self.ranges.get(base, _ANY).within(wanted)
            self.lines[base] = users_line()

    def _exclude_zero(self, terms: Terms, overlooks_ones: bool) -> None:
        _, monomial, rest = polynomials.factored(terms)
        if monomial and polynomials.lone_atom(((monomial, 1),)) != polynomials.lone_atom(terms):
            for factor in (*map(polynomials.atom, monomial), rest):
                self.decide(operator.ne, factor, overlooks_ones)
            return
        scale, base, offset = polynomials.affine(terms)
        value, (low, high) = -offset // scale, self._range_of_base(base)
        if offset % scale or not low <= value <= high:
            return
        if overlooks_ones and value == 1 and len(base) == 1:
            return
        if value in (low, high):
            self.require(base, Range(low + 1) if value == low else Range(high=high - 1))
        else:
            self.excluded[base, value] = None
            self.lines.setdefault(base, users_line())

    def fix(self, terms: Terms) -> None:
        """Hold every symbol in `terms` to its example."""
        if self.is_open:
            for number in self.symbols_in(terms):
                self.require(polynomials.atom(number), Range(*[self.examples[number]] * 2))
            self._note_equality(terms)

    def keep_within_int64(self, terms: Terms) -> bool:
        """Add conditions under which compiled code can evaluate it, or else fix it and say no."""
        for monomial, coefficient in terms:
            most = _LARGEST_TERM // abs(coefficient)
            if abs(evaluated(((monomial, 1),), self._values)) > most:
                self.fix(terms)
                return False
            is_count = len(set(monomial)) == len(monomial) and most > 2**40  # as of elements
            if not monomial or (is_count and (len(monomial) == 1 or self.overlooks_ones)):
                continue
            root = int(most ** (1 / len(monomial)))
            if all(abs(self._values[number]) <= root for number in monomial):
                for number in monomial:  # an exported file can check these, which do not overflow
                    self.require(polynomials.atom(number), Range(-root, root))
            else:
                self.require(((monomial, 1),), Range(-most, most))
        return True

    def _note_equality(self, terms: Terms) -> None:
        if self.restarts and terms not in self._equalities:
            self._equalities.add(terms)
            raise Narrowed

    @property
    def equalities(self) -> list[Terms]:
        """What the conditions make zero."""
        pairs = [(base, int(low)) for base, (low, high) in self.ranges.items() if low == high]
        return [polynomials.subtract(base, polynomials.constant(value)) for base, value in pairs]

    def spelled(self, terms: Terms, names: Sequence[str] | None = None) -> str:
        """As Python. `names` has those of all atoms, or by default each is written out."""
        text = ""
        for monomial, coefficient in terms:
            factors = [names[n] if names else self._spelled_atom(n) for n in reversed(monomial)]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += f" {'+' if coefficient > 0 else '-'} {'*'.join(factors)}"
        return text.removeprefix(" + ").strip() or "0"

    def _spelled_atom(self, number: int) -> str:
        atom = self.atoms[number]
        return self.names[number] if atom.kind == "symbol" else self.definition(atom)

    def definition(self, atom: Atom, names: Sequence[str] | None = None) -> str:
        operands = [self.spelled(terms, names) for terms in atom.operands]
        if atom.kind == "largest":
            return f"max({', '.join(operands)})"
        return f"({' // '.join(x if x.isalnum() else f'({x})' for x in operands)})"


def _floored(a: float, b: float) -> float:
    """`a // b` for a positive `b`, where either may be infinite."""
    return a if math.isinf(a) else (0 if a >= 0 else -1) if math.isinf(b) else a // b


def evaluated(terms: Terms, values: Any) -> Any:
    """`terms` for these values of the atoms, which may be sizes of other symbols."""
    total = 0
    for monomial, term in terms:
        for number in monomial:
            term *= values[number]
        total += term
    return total


def applied(atom: Atom, operands: Sequence[int]) -> int:
    return max(operands) if atom.kind == "largest" else operands[0] // operands[1]
