"""A jitted function reads and writes tensors as its eager twin does."""

import threading

import numpy as np
import pytest

import plugrad as pg
from plugrad._internal import assign, eagerly


def leaf(data):
    return pg.tensor(data, requires_grad=True)


def test_a_closed_over_tensor_is_an_input_and_not_a_constant(backend, counted):
    w = pg.tensor(1.0)
    f = counted(lambda: w * 2)
    f()
    w.fill_(5)
    assert (f().item(), f.traces) == (10, 1)


def test_writes_happen_once_per_call_and_old_outputs_keep_their_values(backend, native):
    total = pg.zeros(2)
    f = pg.jit(lambda x: total.add_(x).clone())
    outputs = [f(pg.ones(2)) for _ in range(3)]
    outputs[-1][0] = 99
    total[1] = -1
    assert [y.tolist() for y in outputs] == [[1, 1], [2, 2], [99, 3]]
    assert total.tolist() == [3, -1]


def test_a_result_that_exists_already_is_that_tensor():
    x, kept = pg.zeros(2), pg.ones(2)
    f = pg.jit(lambda x: (x, kept, y := x + 1, y))
    for _ in range(2):
        first, second, third, fourth = f(x)
        assert first is x and second is kept and third is fourth


def test_one_tensor_passed_twice():
    f = pg.jit(lambda x, y: x.add_(1) + y)
    x = pg.zeros(())
    assert [f(pg.zeros(()), pg.zeros(())).item(), f(x, x).item(), x.item()] == [1, 2, 1]


def test_an_argument_that_is_also_closed_over():
    w = pg.zeros(())
    f = pg.jit(lambda x: x.add_(1) + w)
    assert [f(x).item() for x in (pg.zeros(()), w, pg.zeros(()), w)] == [1, 2, 2, 4]


def test_a_gradient_by_an_argument_that_is_also_closed_over():
    w = leaf(3.0)
    f = pg.jit(lambda x: pg.autograd.grad(x * w, x)[0])
    assert [f(x).item() for x in (leaf(3.0), w, leaf(3.0))] == [3, 6, 3]


def test_graph_changes_nothing():
    w = leaf(1.0)
    graph = pg.jit(lambda: pg.sin(w).backward()).graph()
    assert w.grad is None and "cos" in str(graph)


def test_state_made_on_first_use(counted):
    state = {}

    def step():
        if not state:
            with eagerly():
                state["count"] = pg.tensor(0)
        return state["count"].add_(1)

    f = counted(step)
    assert ([f().item() for _ in range(4)], f.traces) == ([1, 2, 3, 4], 2)


def test_a_tensor_that_escapes_has_its_value_on_every_call():
    kept = []
    f = pg.jit(lambda x: kept.append(x * 2))
    w = leaf(3.0)
    f(1.0), f(2.0), f(w)
    kept[-1].backward()
    assert ([x.item() for x in kept], w.grad.item()) == ([2, 4, 6], 2)


def test_reseeding_between_calls(backend):
    draw = pg.jit(lambda: pg.random.uniform())
    first = [draw().item(), draw().item()]
    pg.random.seed(0)
    assert [pg.random.uniform().item(), draw().item()] == first


@pytest.mark.parametrize("failure", ["while tracing", "while running"])
def test_a_failed_call_commits_nothing(failure, backend):
    w, steps = leaf([1.0, 2.0]), pg.tensor(0)

    @pg.jit
    def step(index, fail):
        steps.add_(1)
        (w[index] * pg.random.uniform()).sum().backward()
        assign([(w, w - w.grad)])
        if fail:
            raise IndexError

    with pytest.raises(IndexError):
        step(np.array([2]), failure == "while tracing")
    assert (w.tolist(), w.grad, steps.item()) == ([1, 2], None, 0)
    draw = pg.random.uniform().item()
    pg.random.seed(0)
    assert draw == pg.random.uniform().item()


def test_threads_share_a_jitted_function():
    f, totals = pg.jit(lambda total, x: total.add_(x)), [pg.zeros(()) for _ in range(8)]

    def work(index):
        for _ in range(100):
            f(totals[index], float(index))

    threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [total.item() for total in totals] == list(range(0, 800, 100))
