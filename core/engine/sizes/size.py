"""A size that passes for an int, yet stands for every value that behaves as its example does."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import optree

import plugrad as pg
from plugrad.engine.caller import is_plugrad, users_line
from plugrad.engine.sizes import polynomials
from plugrad.engine.sizes.polynomials import Terms

if TYPE_CHECKING:
    from plugrad.engine.sizes.symbols import Symbols

Operator = Callable[..., Any]


def _is_asked_by_user() -> bool:
    """Whether the method that calls this was called from code that knows nothing of free sizes."""
    frame: Any = sys._getframe(2)
    while (module := frame.f_globals.get("__name__")) == "weakref":
        frame = frame.f_back
    return not is_plugrad[module]


def fixed(number: Any) -> Any:
    """`number` as Python's own. A free one holds its symbols to their examples from now on."""
    return number.fix() if isinstance(number, Free) else number


def unhashed(item: Any) -> Any:
    """A copy of nested tuples, for handing them between plugrad and a user.

    Since Python 3.14 a tuple remembers its hash. Once plugrad had hashed one, a user could look it
    up in a table, and its free sizes would not hear of that.
    """
    return tuple(map(unhashed, item)) if type(item) is tuple else item


def _plainly(function: Operator, reflected: bool = False) -> Operator:
    """A method that gives `function` plain numbers."""

    def method(self: Free, *others: Any) -> Any:
        if others and not isinstance(others[0], numbers.Number | np.generic):
            return NotImplemented
        operands = self.fix(), *map(fixed, others)
        return function(*(operands[::-1] if reflected else operands))

    return method


def _as_number(function: Operator, reflected: bool = False) -> Operator:
    """A method whose result is a float."""
    plainly = _plainly(function, reflected)

    def method(self: Free, other: Any) -> Any:
        first, second = (other, self) if reflected else (self, other)
        if not self.meets(other) or not _is_defined(function, first, second):
            return plainly(self, other)
        return FreeNumber(function, (first, second), self.symbols)

    return method


def _is_positive(number: Any) -> bool:
    return bool(number.is_positive if type(number) is FreeNumber else number > 0)


def _is_defined(function: Operator, first: Any, second: Any) -> bool:
    """Whether Python would give a float at every size, and raise at none."""
    if function is operator.truediv:
        return _is_positive(second) if type(second) is FreeNumber else bool(second != 0)
    if function is operator.pow:
        is_whole = isinstance(first, int) and isinstance(second, int)
        is_modest = not isinstance(second, Free) and abs(second) <= 4
        return is_modest and (not is_whole or second < 0) and _is_positive(first)
    return True


def _by_sign(function: Operator) -> Operator:
    """A comparison. That of a positive number with 0 fixes nothing."""
    plainly = _plainly(function)

    def method(self: FreeNumber, other: Any) -> Any:
        is_settled = type(other) in (int, float) and other <= 0 and self.is_positive
        return function(1, 0) if is_settled else plainly(self, other)

    return method


class Free:
    """A number that follows from free sizes. Whatever it cannot express fixes them."""

    __slots__ = ("example", "symbols")

    example: Any
    symbols: Symbols

    def fix(self) -> Any:
        raise NotImplementedError

    def spelled(self) -> str:
        raise NotImplementedError

    def meets(self, other: Any) -> bool:
        """Whether arithmetic with `other` can stay free."""
        if not self.symbols.is_open:
            return False
        is_free = isinstance(other, Free)
        return other.symbols is self.symbols if is_free else type(other) in (int, float)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(type(self.example), name):
            raise AttributeError(
                f"{type(self.example).__name__!r} object has no attribute {name!r}"
            )
        return getattr(self.fix(), name)

    def _hash_for_user(self) -> int:
        """As a key it would outlive the trace, in a table that is searched for plain numbers."""
        if self.symbols.is_open and sys._getframe(2).f_globals.get("__name__") == "einops.einops":
            raise TypeError("a free size is not hashable")  # it then does without its cache
        self.symbols.give_up(f"{users_line()} uses one as a key")
        return hash(self.fix())

    def __repr__(self) -> str:
        return self.spelled() if self.symbols.restarts else repr(self.fix())

    def __format__(self, specification: str) -> str:
        return format(self.fix(), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.example), (self.fix(),)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.fix(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, pg.Tensor) for x in inputs):
            return NotImplemented
        return getattr(ufunc, method)(*map(fixed, inputs), **options)

    def __array_function__(self, function: Operator, types: Any, args: Any, kwargs: Any) -> Any:
        """NumPy must see Python's own number, which promotes weakly."""
        if any(issubclass(kind, pg.Tensor) for kind in types):
            return NotImplemented
        given: Any = args, kwargs
        args, kwargs = optree.tree_map(fixed, given)
        return function(*args, **kwargs)

    def __pos__(self) -> Any:
        return self

    def __neg__(self) -> Any:
        return self * -1  # type: ignore[operator]

    __truediv__, __rtruediv__ = _as_number(operator.truediv), _as_number(operator.truediv, True)
    __str__, __int__ = _plainly(str), _plainly(int)
    __float__, __complex__ = _plainly(float), _plainly(complex)
    __floor__, __ceil__, __trunc__ = _plainly(math.floor), _plainly(math.ceil), _plainly(math.trunc)
    __round__ = _plainly(round)


class FreeNumber(Free):
    """A float such as `1 / n` or `n ** 0.5`. As an op's operand, it becomes part of the graph."""

    __slots__ = ("function", "operands")
    __class__ = float  # type: ignore[assignment]  # for `isinstance`

    def __init__(self, function: Operator, operands: tuple[Any, Any], symbols: Symbols) -> None:
        self.function, self.operands, self.symbols = function, operands, symbols
        self.example = function(*(x.example if isinstance(x, Free) else x for x in operands))

    @property
    def is_positive(self) -> bool:
        signed = self.operands[:1] if self.function is operator.pow else self.operands
        return self.function is not operator.sub and all(map(_is_positive, signed))

    def fix(self) -> Any:
        return self.function(*map(fixed, self.operands))

    def spelled(self) -> str:
        operands = (x.spelled() if isinstance(x, Free) else repr(x) for x in self.operands)
        return f"{self.function.__name__}({', '.join(operands)})"

    def __hash__(self) -> int:
        return self._hash_for_user() if _is_asked_by_user() else id(self)

    __add__, __radd__ = _as_number(operator.add), _as_number(operator.add, True)
    __sub__, __rsub__ = _as_number(operator.sub), _as_number(operator.sub, True)
    __mul__, __rmul__ = _as_number(operator.mul), _as_number(operator.mul, True)
    __pow__, __rpow__ = _as_number(operator.pow), _plainly(operator.pow, True)
    __floordiv__, __rfloordiv__ = _plainly(operator.floordiv), _plainly(operator.floordiv, True)
    __mod__, __rmod__ = _plainly(operator.mod), _plainly(operator.mod, True)
    __divmod__, __rdivmod__ = _plainly(divmod), _plainly(divmod, True)
    __eq__, __ne__ = _plainly(operator.eq), _plainly(operator.ne)
    __lt__, __le__ = _by_sign(operator.lt), _by_sign(operator.le)
    __gt__, __ge__ = _by_sign(operator.gt), _by_sign(operator.ge)
    __bool__, __abs__ = _plainly(bool), _plainly(abs)


def _arithmetic(function: Operator, on_terms: Operator, reflected: bool = False) -> Operator:
    """A method whose result, with another integer, is `on_terms(symbols, first, second)`."""
    has_float_form = function in (operator.add, operator.sub, operator.mul)
    otherwise = (_as_number if has_float_form else _plainly)(function, reflected)

    def method(self: FreeSize, other: Any) -> Any:
        symbols = self.symbols
        key = method, self.terms, other if type(other) is int else self.terms_of(other)
        if (result := symbols.results.get(key)) is None:
            if (terms := self.terms_of(other)) is None:
                return otherwise(self, other)
            pair = (terms, self.terms) if reflected else (self.terms, terms)
            result = symbols.results[key] = on_terms(symbols, *pair)
        return result

    return method


def _add(symbols: Symbols, a: Terms, b: Terms) -> Any:
    return symbols.size(polynomials.add(a, b))


def _subtract(symbols: Symbols, a: Terms, b: Terms) -> Any:
    return symbols.size(polynomials.subtract(a, b))


def _multiply(symbols: Symbols, a: Terms, b: Terms) -> Any:
    return symbols.size(polynomials.multiply(a, b))


def _divide(symbols: Symbols, a: Terms, b: Terms) -> Any:
    return symbols.floor_quotient(a, b)


def _remainder(symbols: Symbols, a: Terms, b: Terms) -> Any:
    return symbols.size(a) - symbols.size(b) * symbols.floor_quotient(a, b)


def _comparison(function: Operator) -> Operator:
    """A method that decides as the examples do, and notes the condition for that."""
    plainly = _plainly(function)

    def method(self: FreeSize, other: Any) -> Any:
        symbols = self.symbols
        key = method, self.terms, other if type(other) is int else self.terms_of(other)
        if (result := symbols.results.get(key)) is not None:
            return result
        if type(other) is float and symbols.is_open:
            return _compared_with_float(function, self, other)
        if (terms := self.terms_of(other)) is None:
            return plainly(self, other)
        difference = polynomials.subtract(self.terms, terms)
        if symbols.overlooks_ones and not _is_asked_by_user():
            is_with_one = type(other) is int and other == 1 and self.example > 1
            if is_with_one and function not in (operator.lt, operator.ge):
                return self >= 1 and function(self.example, 1)
            return symbols.decide(function, difference, overlooks_ones=True)
        result = symbols.results[key] = symbols.decide(function, difference)
        return result

    return method


def _compared_with_float(function: Operator, size: FreeSize, bound: float) -> Any:
    is_equality = function in (operator.eq, operator.ne)
    if not math.isfinite(bound) or (is_equality and not bound.is_integer()):
        return function(size.example, bound)
    rounding = math.ceil if function in (operator.lt, operator.ge) else math.floor
    return function(size, rounding(bound))


class FreeSize(Free):
    """A polynomial in the atoms of `symbols`, which makes each of them once.

    It is no subclass of int, so Python cannot take its value without asking. Comparing it adds a
    condition. Converting it or printing it fixes it. Only plugrad may hash it.
    """

    __slots__ = ("_hash", "terms")
    __class__ = int  # type: ignore[assignment]  # for `isinstance`

    def __init__(self, terms: Terms, example: int, symbols: Symbols) -> None:
        self.terms, self.example, self.symbols = terms, example, symbols
        self._hash = hash((terms, symbols))

    def terms_of(self, other: Any) -> Terms | None:
        """Those of an integer that this one can meet, or else None."""
        if not self.symbols.is_open:
            return None
        if isinstance(other, FreeSize):
            return other.terms if other.symbols is self.symbols else None
        return polynomials.constant(int(other)) if isinstance(other, int) else None

    def fix(self) -> int:
        self.symbols.fix(self.terms)
        example: int = self.example
        return example

    __index__ = fix

    def spelled(self) -> str:
        return self.symbols.spelled(self.terms)

    def __hash__(self) -> int:
        if is_plugrad[sys._getframe(1).f_globals.get("__name__")] or not _is_asked_by_user():
            return self._hash
        return self._hash_for_user()

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __truediv__(self, other: Any) -> Any:
        terms = self.terms_of(other)
        ratio = polynomials.quotient(terms, self.terms) if terms else None
        is_constant = ratio and type(times := self.symbols.size(ratio)) is int and self != 0
        return 1 / times if is_constant else super().__truediv__(other)

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return pow(self.fix(), fixed(exponent), fixed(modulus))
        if type(exponent) is int and 0 <= exponent <= 8:
            return math.prod([self] * exponent)
        return self._real_power(exponent)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __floor__(self) -> Any:
        return self

    __ceil__ = __trunc__ = __floor__
    __add__ = __radd__ = _arithmetic(operator.add, _add)
    __mul__ = __rmul__ = _arithmetic(operator.mul, _multiply)
    __sub__, __rsub__ = (_arithmetic(operator.sub, _subtract, flag) for flag in (False, True))
    __mod__, __rmod__ = (_arithmetic(operator.mod, _remainder, flag) for flag in (False, True))
    __floordiv__ = _arithmetic(operator.floordiv, _divide)
    __rfloordiv__ = _arithmetic(operator.floordiv, _divide, True)
    _real_power, __rpow__ = _as_number(operator.pow), _plainly(operator.pow, True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __and__ = __rand__ = _plainly(operator.and_)
    __or__ = __ror__ = _plainly(operator.or_)
    __xor__ = __rxor__ = _plainly(operator.xor)
    __lshift__, __rlshift__ = _plainly(operator.lshift), _plainly(operator.lshift, True)
    __rshift__, __rrshift__ = _plainly(operator.rshift), _plainly(operator.rshift, True)
    __invert__ = _plainly(operator.invert)
