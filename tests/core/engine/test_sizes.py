"""The algebra of free sizes, against Python's own ints."""

import itertools
import operator
import random

import pytest

from plugrad.engine.graph.substitution import Substitution, solution
from plugrad.engine.sizes import asking
from plugrad.engine.sizes.formulas import checker, evaluator
from plugrad.engine.sizes.symbols import Symbols

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
GRID = list(itertools.product(range(2, 14), repeat=2))


def program(seed, sizes):
    """Random arithmetic that branches. Returns every number that it makes."""
    rng, numbers = random.Random(seed), [*sizes, *sizes, 2, 3, 4, -5]
    for _ in range(6):
        a, b, c = rng.choices(numbers, k=3)
        function, compare = rng.choice(ARITHMETIC), rng.choice(COMPARISONS + [None] * 12)
        if compare is not None and compare(a, c):
            a, b = b, asking.largest([a, c])
        numbers.append(function(a, b) if b else a)
    return numbers


@pytest.mark.parametrize("first", range(0, 600, 200))
def test_the_formulas_hold_wherever_the_conditions_do(first):
    served = 0
    for seed in range(first, first + 200):
        examples = random.Random(seed).choice(GRID)
        symbols = Symbols(examples)
        sizes = program(seed, [symbols.symbol(0), symbols.symbol(1)])
        images = Substitution(symbols, solution(symbols))(tuple(sizes))
        holds, evaluate = checker(symbols), evaluator([*sizes, *images])
        assert holds(examples), seed
        for values in filter(holds, GRID):
            served += 1
            assert evaluate(values) == program(seed, values) * 2, (seed, values)
    assert served > 200 * len(GRID) / 4


def test_the_usual_ways_to_write_a_size_give_one_object():
    symbols = Symbols([12, 7])
    n, m = symbols.symbol(0), symbols.symbol(1)
    assert n * m * 6 // (2 * m) is 3 * n
    assert (n + 1) // 2 // 2 is (n + 1) // 4
    assert n // 2 + (n - n // 2) is n
    assert all(map(checker(symbols), GRID))


def test_a_cost_is_weighed_alike_throughout_a_bucket():
    def weighed(example):
        symbols = Symbols([example])
        return asking.typical(symbols.symbol(0) * 3), asking.bounds(symbols.symbol(0))

    assert weighed(8) == weighed(63) == (72, (8, 63))
