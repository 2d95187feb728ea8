"""Polynomials with integer coefficients, in atoms that are known by their numbers.

A monomial lists its atoms in descending order. The terms go by descending degree, then by
monomial, so equal polynomials are equal tuples, and the first term leads in a long division.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]

_remembered = functools.lru_cache(maxsize=512)


def constant(number: int) -> Terms:
    return (((), number),) if number else ()


def atom(number: int) -> Terms:
    return (((number,), 1),)


def collected(terms: Iterable[tuple[Monomial, int]]) -> Terms:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    ordered = sorted([(len(m), m, c) for m, c in totals.items() if c], reverse=True)
    return tuple([(monomial, coefficient) for _, monomial, coefficient in ordered])


@_remembered
def add(a: Terms, b: Terms) -> Terms:
    return collected(a + b)


@_remembered
def subtract(a: Terms, b: Terms) -> Terms:
    return collected((*a, *((monomial, -coefficient) for monomial, coefficient in b)))


@_remembered
def multiply(a: Terms, b: Terms) -> Terms:
    return collected((tuple(sorted(m + n, reverse=True)), c * d) for m, c in a for n, d in b)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


@_remembered
def quotient(a: Terms, b: Terms) -> Terms | None:
    """`a / b`, or None if that is no polynomial."""
    (divisor, scale), result = b[0], []
    while a:
        monomial, coefficient = a[0]
        if (rest := _without(monomial, divisor)) is None or coefficient % scale:
            return None
        result.append(term := (rest, coefficient // scale))
        a = subtract(a, multiply((term,), b))
    return tuple(result)


def _shared(monomials: Iterable[Monomial]) -> Monomial:
    first, *others = monomials
    shared: list[int] = []
    for number in first:
        if all(other.count(number) > shared.count(number) for other in others):
            shared.append(number)
    return tuple(shared)


@_remembered
def factored(terms: Terms) -> tuple[int, Monomial, Terms]:
    """A number and a monomial that divide every term, and the rest, which leads with a plus."""
    number = math.gcd(*(coefficient for _, coefficient in terms)) * (1 if terms[0][1] > 0 else -1)
    monomial = _shared(monomial for monomial, _ in terms)
    rest = quotient(terms, ((monomial, number),))
    assert rest is not None
    return number, monomial, rest


@_remembered
def common_factor(a: Terms, b: Terms) -> Terms:
    """A large polynomial that divides both. It need not be the largest."""
    (c, m, p), (d, n, q) = factored(a), factored(b)
    rest = p if quotient(q, p) else q if quotient(p, q) else constant(1)
    return multiply(((_shared([m, n]), math.gcd(c, d)),), rest)


@_remembered
def affine(terms: Terms) -> tuple[int, Terms, int]:
    """`scale`, `base` and `offset`. Sizes that rise and fall together have the same base."""
    offset = 0 if terms[-1][0] else terms[-1][1]
    varying = terms[:-1] if offset else terms
    scale = math.gcd(*(coefficient for _, coefficient in varying)) * (1 if terms[0][1] > 0 else -1)
    return scale, tuple([(m, coefficient // scale) for m, coefficient in varying]), offset


def lone_atom(terms: Terms) -> int | None:
    """The atom that `terms` simply is, if any."""
    (monomial, coefficient), *others = terms
    return monomial[0] if not others and coefficient == 1 and len(monomial) == 1 else None


def atoms_in(terms: Terms) -> set[int]:
    return {number for monomial, _ in terms for number in monomial}


def solved(terms: Terms) -> tuple[int, Terms] | None:
    """An atom, and what it must equal for `terms` to be zero, if one can be isolated."""
    _, _, terms = factored(terms)  # sizes are not zero
    counts = collections.Counter(number for monomial, _ in terms for number in monomial)
    for monomial, coefficient in reversed(terms):  # symbols come before the atoms made from them
        if len(monomial) == 1 and abs(coefficient) == 1 and counts[monomial[0]] == 1:
            return monomial[0], subtract(atom(monomial[0]), multiply(terms, constant(coefficient)))
    return None


def replaced(terms: Terms, number: int, replacement: Terms) -> Terms:
    """`terms` with `replacement` in place of an atom."""
    result: Terms = ()
    for monomial, coefficient in terms:
        term: Terms = ((tuple([other for other in monomial if other != number]), coefficient),)
        result = add(
            result, functools.reduce(multiply, [replacement] * monomial.count(number), term)
        )
    return result
