"""Free sizes in the form that PyTorch takes for its own symbolic ones."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from plugrad._sizes import Free, FreeNumber, FreeSize, example_of, largest, smallest


def theirs(number: Any) -> Any:
    """`number`, in a class that PyTorch's functions accept if it is free."""
    if type(number) is FreeSize:
        return _Size(number)
    return _Number(number) if type(number) is FreeNumber else number


def ours(number: Any) -> Any:
    """The reverse. It also takes those that PyTorch has computed."""
    return number.node.value if isinstance(number, SYMBOLIC) else number


SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class _Size(FreeSize, torch.SymInt):
    def __init__(self, size: FreeSize) -> None:
        FreeSize.__init__(self, size.terms, size.example, size.symbols)
        self.node = _Node(size)

    def __sym_max__(self, other: Any) -> Any:
        return theirs(self.node.sym_max(_Node(ours(other))).value)

    def __sym_min__(self, other: Any) -> Any:
        return theirs(self.node.sym_min(_Node(ours(other))).value)

    def __sym_float__(self) -> Any:
        return self * 1.0


class _Number(FreeNumber, torch.SymFloat):
    def __init__(self, number: FreeNumber) -> None:
        FreeNumber.__init__(self, number.function, number.operands, number.symbols)
        self.node = _Node(number)


def _keeping_class(name: str) -> Callable[..., Any]:
    return lambda self, *others: theirs(getattr(ours(self), name)(*map(ours, others)))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    for _class in (_Size, _Number):
        for _method in (f"__{_name}__", f"__r{_name}__"):
            setattr(_class, _method, _keeping_class(_method))


def _arithmetic(function: Callable[..., Any]) -> Callable[..., _Node]:
    return lambda *nodes: _Node(function(*(node.value for node in nodes)))


def _test(function: Any) -> Callable[..., _Node]:
    return lambda *nodes: _Test(function, nodes)


def _extreme(of_sizes: Callable[..., Any], of_numbers: Callable[..., Any]) -> Callable[..., _Node]:
    return _arithmetic(
        lambda *xs: (of_sizes if all(isinstance(x, int) for x in xs) else of_numbers)(xs)
    )


class _Node:
    """What PyTorch's C++ computes with. Its methods are those of `c10::SymNodeImpl`."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @property
    def value(self) -> Any:
        return self._value

    @property
    def hint(self) -> Any:
        return example_of(self.value)

    def is_int(self) -> bool:
        return isinstance(self._value, int) and not self.is_bool()

    def is_float(self) -> bool:
        return isinstance(self._value, float)

    def is_bool(self) -> bool:
        return isinstance(self._value, bool)

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        return True

    def is_symbolic(self) -> bool:
        return isinstance(self._value, Free)

    def is_constant(self) -> bool:
        return False

    def maybe_as_int(self) -> int | None:
        return self._value if type(self._value) is int else None

    def wrap_int(self, number: Any) -> _Node:
        return _Node(number)

    def guard_int(self, *place: Any) -> int:
        return int(self.value)

    def guard_float(self, *place: Any) -> float:
        return float(self.value)

    def guard_bool(self, *place: Any) -> bool:
        return bool(self.value)

    def statically_known_true(self, *place: Any) -> bool:
        """It asks only to take a shortcut, which is not worth a condition."""
        return self._value is True

    def clone(self) -> _Node:
        return self

    wrap_float = wrap_bool = wrap_int
    int_ = guard_int
    bool_ = expect_true = guard_size_oblivious = guard_or_false = guard_or_true = guard_bool
    add, sub, mul = map(_arithmetic, (operator.add, operator.sub, operator.mul))
    mod, neg = _arithmetic(operator.mod), _arithmetic(operator.neg)
    floordiv = int_floordiv = _arithmetic(operator.floordiv)
    truediv = int_truediv = float_truediv = _arithmetic(operator.truediv)
    pow = float_pow = pow_by_natural = _arithmetic(operator.pow)
    sym_float = _arithmetic(lambda number: number * 1.0)
    sym_max, sym_min = _extreme(largest, max), _extreme(smallest, min)
    eq, ne, lt = map(_test, (operator.eq, operator.ne, operator.lt))
    le, gt, ge = map(_test, (operator.le, operator.gt, operator.ge))
    sym_and, sym_or, sym_not = map(_test, (operator.and_, operator.or_, operator.not_))

    def __str__(self) -> Any:
        return format(self.value)

    str = _graph_repr = __str__


class _Test(_Node):
    """It leaves its condition only if it is asked for its value."""

    def __init__(self, function: Callable[..., Any], operands: tuple[_Node, ...]) -> None:
        super().__init__(False)
        self._function, self._operands = function, operands

    @property
    def value(self) -> bool:
        return bool(self._function(*(node.value for node in self._operands)))
