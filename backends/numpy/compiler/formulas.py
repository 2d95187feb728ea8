"""Tables some of whose entries are free sizes, and the code by which `c/sizes.c` fills those in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from plugrad._sizes import Symbols, Values, is_free
from plugrad.backends.numpy.compiler import libraries
from plugrad.backends.numpy.compiler.shared import SIZE_LARGEST, SIZE_QUOTIENT


class Template:
    """`words` start with a `Program` struct, whose pointers count from there."""

    def __init__(self, words: Sequence[Any], symbols: Symbols | None) -> None:
        free = {
            n: word.terms for n, word in enumerate(words) if type(word) is not int and is_free(word)
        }
        atoms = symbols.atoms if symbols else []
        given = len(symbols.examples) if symbols else 0
        slots = {terms: n for n, terms in enumerate(dict.fromkeys(free.values()), len(atoms))}
        steps = [
            (SIZE_QUOTIENT if x.kind == "quotient" else SIZE_LARGEST, x.operands)
            for x in atoms[given:]
        ]
        steps += [(SIZE_LARGEST, (terms,)) for terms in slots]
        code = [len(words), given, len(steps), len(free)]
        for kind, operands in steps:
            code += kind, len(operands), *_polynomials(operands)
        for position, terms in free.items():
            code += position, slots[terms]
        fixed = [*words, *[0] * (len(atoms) + len(slots))]  # with room for the values
        for position in free:
            fixed[position] = 0
        self._words, self._given = np.array(fixed, np.int64), slice(len(words), len(words) + given)
        self._code = np.array(code, np.int64)
        self._address, self._fill = self._code.ctypes.data, libraries.runtime().pg_fill

    def at(self, values: Values) -> tuple[np.ndarray, int]:
        """The words for these values of the symbols, and their address."""
        words = self._words.copy()
        words[self._given] = values
        address = words.ctypes.data
        self._fill(self._address, address)
        return words, address


def _polynomials(operands: Iterable[Any]) -> list[int]:
    code = []
    for terms in operands:
        code.append(len(terms))
        for monomial, coefficient in terms:
            code += coefficient, len(monomial), *monomial
    return code
