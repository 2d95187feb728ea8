"""`scan`, `while_loop`, `cond` and `checkpoint`. See also test_composition.py."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad._internal import assign


def ops_in(function, *args):
    return [equation.op.name for equation in pg.jit(function).graph(*args).walk()]


def test_a_long_scan_is_one_op_in_both_directions(backend, native):
    def grow(rate):
        return pg.scan(lambda x, _: (x * rate, None), 1.0, length=10_000)[0]

    assert len(ops_in(pg.grad(grow), 1.0)) < 40
    assert_allclose(pg.jit(pg.grad(grow))(1.0001).item(), 10_000 * 1.0001**9_999)


def test_scan_takes_pytrees_and_stacks_many_rows(backend, maybe_jit):
    def step(carry, x):
        total = carry["sum"] + x[0]
        return {"sum": total, "n": carry["n"] + 1}, (total * x[1], None)

    xs = np.arange(200, dtype=np.float32)
    carry, (ys, nothing) = maybe_jit(lambda xs: pg.scan(step, {"sum": 0, "n": 0}, xs))((xs, -xs))
    assert (carry["sum"].dtype, carry["n"].item(), nothing) == (pg.float32, 200, None)
    assert_allclose(ys.numpy(), -np.cumsum(xs) * xs)


@pytest.mark.parametrize("length", [0, 1])
def test_the_shortest_scans(length, maybe_jit):
    def run(x, xs):
        carry, ys = pg.scan(lambda c, row: (c * row.sum(), row), x, xs)
        assert ys.shape == (length, 2)
        return carry

    assert maybe_jit(pg.grad(run))(2.0, pg.ones((length, 2))).item() == 2**length


def test_a_loop_draws_what_python_would(maybe_jit):
    pg.random.seed(0)
    expected = [pg.random.uniform(size=2).tolist() for _ in range(4)]
    pg.random.seed(0)
    _, ys = maybe_jit(
        lambda: pg.scan(lambda *_: (None, pg.random.uniform(size=2)), None, length=3)
    )()
    assert [*ys.tolist(), pg.random.uniform(size=2).tolist()] == expected


def test_a_generator_follows_a_body_to_its_backend(backend):
    def draws(run):
        with pg.use_backend("numpy"):
            generator = pg.random.Generator(1)
        return run(generator.uniform).tolist(), generator.uniform().item()

    expected = draws(lambda draw: draw())
    assert draws(lambda draw: pg.scan(lambda *_: (draw(), None), 0.0, length=1)[0]) == expected
    assert draws(lambda draw: pg.jit(lambda p: pg.cond(p > 0, draw, lambda: 0.0))(1.0)) == expected


def test_draws_in_a_loop_follow_the_policy_of_vmap():
    def walk(x):
        return pg.scan(lambda c, _: (c + pg.random.normal(), None), x, length=2)[0]

    assert len(set(pg.vmap(walk, randomness="different")(pg.zeros(3)).tolist())) == 3
    assert len(set(pg.vmap(walk, randomness="same")(pg.zeros(3)).tolist())) == 1
    with pytest.raises(RuntimeError, match="randomness"):
        pg.vmap(walk)(pg.zeros(3))


def test_closed_over_parameters_get_gradients_and_buffers_do_not(maybe_jit):
    w, mean = pg.tensor(2.0, requires_grad=True), pg.tensor(0.0)

    def step(c, x):
        assign([(mean, mean + c)])
        with pg.no_grad():
            scale = w * 1
        return c * w * scale, None

    maybe_jit(lambda: pg.scan(step, 1.0, length=2)[0].backward())()
    assert (w.grad.item(), mean.item(), mean.requires_grad) == (16, 5, False)


def test_a_leaf_that_is_updated_in_a_loop_stays_a_leaf():
    w = pg.tensor(8.0, requires_grad=True)

    def descend(*_):
        gradient = pg.grad(lambda w: w * w)(w)
        with pg.no_grad():
            w.sub_(0.25 * gradient)
        return None, None

    pg.scan(descend, None, length=3)
    assert (w.item(), w.is_leaf, w.requires_grad) == (1, True, True)


def test_masks_cross_the_edge_of_a_body():
    def root(x):
        looped = pg.scan(lambda c, _: (pg.sqrt(c), None), x, length=1)[0]
        return pg.where(x > 0, looped, x).sum()

    def select(x):
        return pg.scan(lambda c, _: (pg.where(x > 0, c, x), None), pg.sqrt(x), length=1)[0].sum()

    for function in (root, select):
        assert pg.grad(function)(pg.asarray([-9.0, 4.0])).tolist() == [1, 0.25]


def test_a_failed_check_in_a_body_raises_and_commits_nothing(backend, maybe_jit):
    table, count = pg.arange(3.0), pg.tensor(0)

    def step(_, i):
        count.add_(1)
        return None, pg.cond(i != 7, lambda: table[i], lambda: -1.0)

    run = maybe_jit(lambda indices: pg.scan(step, None, indices)[1])
    assert run(np.array([2, 7])).tolist() == [2, -1]
    with pytest.raises(IndexError):
        run(np.array([3, 0]))
    assert count.item() == 2
    with pytest.raises(IndexError):  # and does not spin on the clamped index
        pg.while_loop(lambda i: table[i] < 9, lambda i: i + 1, 0)


def test_jax_keeps_a_loop_with_checks_inside_xla(monkeypatch):
    pytest.importorskip("jax")
    table = pg.arange(5.0, backend="jax")
    monkeypatch.setattr(pg.extend.get_op("run_loop"), "kernel", None)
    _, ys = pg.scan(lambda _, i: (None, table[i]), None, pg.asarray([4, 0, 1], backend="jax"))
    assert ys.tolist() == [4, 0, 1]


def test_a_body_may_call_the_host(backend):
    _, ys = pg.scan(lambda _, x: (None, pg.pure_callback(np.cbrt, x, x)), None, np.array([8.0, 27]))
    assert_allclose(ys.numpy(), [2, 3])


def newton_sqrt(a):
    return pg.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)


def test_while_loop_under_vmap_and_jvp(backend, maybe_jit):
    a = np.array([1.0, 2.0, 81.0])
    values, slopes = maybe_jit(lambda a: pg.jvp(pg.vmap(newton_sqrt), (a,), (a * 0 + 1,)))(a)
    assert_allclose(values.numpy(), np.sqrt(a))
    assert_allclose(slopes.numpy(), [1, *0.5 / np.sqrt(a[1:])])


def test_while_loop_with_one_count_for_the_whole_batch():
    def cube(x):
        return pg.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]

    assert pg.vmap(pg.jacfwd(pg.jacfwd(cube)))(pg.asarray([1.0, 2.0])).tolist() == [6, 12]


def test_examples_that_are_idle_under_vmap_raise_nothing(maybe_jit):
    table = pg.asarray([1.0, 10.0, 100.0])

    def tail_sum(start):
        return pg.while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + table[c[0]]), (start, 0.0)
        )[1]

    look_up = maybe_jit(pg.vmap(lambda i: pg.cond(i < 3, lambda: table[i], lambda: 0)))
    assert maybe_jit(pg.vmap(tail_sum))(np.array([0, 2, 3])).tolist() == [111, 100, 0]
    assert look_up(np.array([5, 1])).tolist() == [0, 10]
    assert look_up(np.array([5, 6])).tolist() == [0, 0]
    assert look_up(np.zeros(0, int)).tolist() == []
    with pytest.raises(IndexError):
        look_up(np.array([5, -4]))


def test_the_branch_not_taken_adds_no_nan(maybe_jit):
    def total(w, x):
        return pg.vmap(lambda x: pg.cond(x > 0, lambda: pg.sqrt(x * w), lambda: x))(x).sum()

    dw, dx = maybe_jit(pg.grad(total, (0, 1)))(1.0, np.array([-9.0, 4.0]))
    assert (dw.item(), dx.tolist()) == (1, [1, 0.25])


def test_only_the_chosen_branch_writes(backend, maybe_jit):
    yes, no = pg.tensor(0), pg.tensor(0)
    vote = maybe_jit(lambda x: pg.cond(x > 0, lambda: yes.add_(1), lambda: no.add_(10)))
    assert [vote(x).item() for x in (1.0, -1.0, 2.0)] == [1, 10, 2]
    assert (yes.item(), no.item()) == (2, 10)


def hooks(c, _):
    (c * pg.tensor(1.0, requires_grad=True)).register_hook(print)
    return c, None


W = pg.tensor(1.0, requires_grad=True)
MISTAKES = {
    "one length": lambda: pg.scan(lambda c, x: (c, x), 0.0, pg.ones(2), length=3),
    "`length`": lambda: pg.scan(lambda c, x: (c, x), 0.0),
    "no axis": lambda: pg.scan(lambda c, x: (c, x), 0.0, 1.0),
    "a pair": lambda: pg.scan(lambda c, x: c, 0.0, pg.ones(2)),
    "structure": lambda: pg.scan(lambda c, x: (c[0], x), (0.0, 0.0), pg.ones(2)),
    r"float64\[\] into float64\[3\]": lambda: pg.scan(lambda c, x: (x, x), 0.0, pg.ones((2, 3))),
    r"int64\[\] into float64": lambda: pg.scan(lambda c, x: (x, x), pg.tensor(0), pg.ones(2)),
    "pg.cond": lambda: pg.scan(lambda c, x: (c if x > 0 else x, x), 0.0, pg.ones(2)),
    "use pg.grad": lambda: pg.scan(lambda c, x: (c, (W * x).backward()), 0.0, pg.ones(2)),
    "hooks": lambda: pg.scan(hooks, 0.0, length=1),
    "one boolean": lambda: pg.cond(pg.ones(2) > 0, lambda: 1, lambda: 2),
    "must match": lambda: pg.jit(lambda x: pg.cond(x > 0, lambda: pg.ones(2), lambda: x))(1.0),
    "branches return": lambda: pg.jit(lambda x: pg.cond(x > 0, lambda: (x, x), lambda: x))(1.0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        MISTAKES[message]()


def test_checkpoint_recomputes_with_the_same_draws_and_writes_once(backend, maybe_jit):
    calls = pg.tensor(0)

    @pg.checkpoint
    def noisy(x, scale, name):
        calls.add_(1)
        return {"y": x * pg.random.uniform(size=3) * scale, "name": name}

    def run(x):
        result = noisy(x, 2, name="layer")
        result["y"].sum().backward()
        return result

    x = pg.tensor([1.0, 1.0, 1.0], requires_grad=True)
    result = maybe_jit(run)(x)
    assert (x.grad.tolist(), result["name"], calls.item()) == (result["y"].tolist(), "layer", 1)


def test_checkpoint_saves_memory(maybe_jit):
    def block(x):
        for _ in range(10):
            x = pg.sin(x)
        return x

    def peak(block):
        gradient = maybe_jit(pg.grad(lambda x: block(block(block(block(x)))).sum()))
        x = pg.ones(4_000, backend="numpy") * 2  # larger buffers are recycled, out of sight
        gradient(x)
        tracemalloc.start()
        try:
            gradient(x)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(pg.checkpoint(block)) < 0.5 * peak(block)


def draws_in_a_loop_of_branches(limit):
    def step(state):
        seen, count = state
        few, many = (lambda: pg.pad(pg.rand(1), (0, 2))), (lambda: pg.rand(3))
        seen[count] = pg.cond((count + limit) % 2 == 0, few, many)
        return seen, count + 1

    seen, _ = pg.while_loop(lambda state: state[1] < limit, step, (pg.zeros((5, 3)), 0))
    return pg.concat([seen.ravel(), pg.rand(1)])


def test_examples_that_loop_and_branch_apart_share_no_draw(backend, maybe_jit):
    mapped = maybe_jit(pg.vmap(draws_in_a_loop_of_branches, randomness="different"))
    drawn = np.concatenate([mapped(pg.arange(6)).numpy() for _ in range(2)])
    assert np.count_nonzero(drawn, axis=1).tolist() == [1, 4, 5, 8, 9, 12] * 2
    assert len(np.unique(drawn[drawn > 0])) == np.count_nonzero(drawn)


def test_examples_that_loop_apart_can_share_their_draws(backend):
    def total(limit):
        return pg.while_loop(lambda x: x < limit, lambda x: x + pg.rand(()), pg.zeros(()))

    first, second, third = pg.vmap(total, randomness="same")(pg.tensor([2.0, 5.0, 2.0])).tolist()
    assert 2 < first == third < 3 and 5 < second < 6
