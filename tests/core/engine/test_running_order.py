"""The order in which a compiled graph makes its effects."""

import numpy as np

import plugrad as pg
from plugrad.extend import Op

calls = []


def noting(name, effect, starts_early=False):
    def host(x, label):
        calls.append(label)
        return x + 1

    op = Op(f"test_{name}", lambda x, label: x.like(), host=host, effect=effect)
    op.starts_early = starts_early
    return op


pure, effect = noting("pure", False), noting("effect", True)
start = noting("start", True, starts_early=True)


def test_a_start_waits_only_for_its_operands_and_earlier_effects():
    @pg.jit
    def step(x):
        first = pure(x, label="first")
        second = pure(first, label="second")
        unsent = pure(second, label="unsent") + pure(first, label="loss")
        effect(pure(x, label="logged"), label="log")
        tickets = start(first, label="send first"), start(second, label="send second")
        return effect(sum(tickets), label="wait") + unsent + pure(x, label="update")

    np.testing.assert_array_equal(step(pg.zeros(2)).numpy(), [12, 12])
    order = "first, loss, logged, log, send first, second, unsent, send second, wait, update"
    assert ", ".join(calls) == order
