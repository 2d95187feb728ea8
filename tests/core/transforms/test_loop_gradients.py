"""Reverse mode through loops, against the same steps written out in Python."""

import numpy as np
import pytest

import plugrad as pg


def newton(a, **options):
    def improve(x):
        return x - 0.6 * (x * x * x - a) / (3 * x * x)

    return pg.while_loop(lambda x: abs(x**3 - a) > 1e-3, improve, a * 1.0, **options)


def newton_in_python(a):
    x = a * 1.0
    while abs(x**3 - a) > 1e-3:
        x = x - 0.6 * (x * x * x - a) / (3 * x * x)
    return x


BOUNDS = pytest.mark.parametrize("max_steps", [None, 40])
POINTS = np.array([1.0, 2.0, 30.0])  # the first takes no step at all


@BOUNDS
@pytest.mark.on_jax("extended")
def test_while_loop_to_second_order(backend, max_steps):
    def derivatives(function):
        first = pg.grad(function)
        return lambda a: [first(a), pg.grad(first)(a), pg.jvp(first, (a,), (1.0,))[1]]

    looped = pg.jit(derivatives(lambda a: newton(a, max_steps=max_steps)))
    for a in POINTS.tolist():
        with pg.use_backend("numpy"):
            expected = [x.item() for x in derivatives(newton_in_python)(a)]
        assert [x.item() for x in looped(a)] == pytest.approx(expected, rel=1e-9, abs=1e-12)


def test_while_loop_to_third_order():
    third = lambda function: pg.grad(pg.grad(pg.grad(function)))(2.0).item()  # noqa: E731
    assert third(lambda a: newton(a, max_steps=40)) == pytest.approx(third(newton_in_python))


@BOUNDS
def test_while_loop_under_vmap_and_on_the_tape(max_steps, maybe_jit):
    def root(a):
        return newton(a, max_steps=max_steps)

    expected = pytest.approx([pg.grad(newton_in_python)(a).item() for a in POINTS.tolist()])
    assert maybe_jit(pg.vmap(pg.grad(root)))(POINTS).tolist() == expected
    assert maybe_jit(pg.grad(lambda a: pg.vmap(root)(a).sum()))(POINTS).tolist() == expected
    leaf = pg.tensor(POINTS, requires_grad=True)
    maybe_jit(lambda: pg.vmap(root)(leaf).sum().backward())()
    assert leaf.grad.tolist() == expected


def test_second_derivatives_of_a_batch_that_ends_at_different_steps(backend):
    second = pg.grad(pg.grad(lambda a: newton(a, max_steps=40)))
    with pg.use_backend("numpy"):
        expected = [pg.grad(pg.grad(newton_in_python))(a).item() for a in POINTS.tolist()]
    assert pg.jit(pg.vmap(second))(POINTS).tolist() == pytest.approx(expected)


def decayed(rate, steps, **options):
    def step(state):
        return state[0] + 1, state[1] - 1e-4 * rate * state[1] ** 2

    return pg.while_loop(lambda state: state[0] < steps, step, (0, 1.0), **options)[1]


def test_the_default_bound_spans_many_segments():
    gradient = pg.jit(pg.grad(lambda rate: decayed(rate, 10_000)))(1.0)
    assert gradient.item() == pytest.approx(
        pg.jvp(lambda r: decayed(r, 10_000), (1.0,), (1.0,))[1].item()
    )


def test_too_many_steps_raise(backend, maybe_jit):
    assert maybe_jit(lambda r: decayed(r, 5, max_steps=5))(0.0).item() == 1
    with pytest.raises(RuntimeError, match="max_steps=5"):
        maybe_jit(lambda r: decayed(r, 6, max_steps=5))(0.0)


def test_past_the_default_bound_only_the_gradient_raises(monkeypatch, maybe_jit):
    monkeypatch.setattr("plugrad.transforms.control.loop_reverse.SEGMENT_RANGE", (3, 3))
    monkeypatch.setattr("plugrad.transforms.control.loop_reverse.SAVED_STEPS", 0)
    rate = pg.tensor(0.0, requires_grad=True)
    assert decayed(rate, 11).item() == 1
    assert maybe_jit(pg.grad(lambda r: decayed(r, 9)))(0.0).item() == pytest.approx(-9e-4)
    with pytest.raises(RuntimeError, match=r"9 steps of this loop.*max_steps"):
        maybe_jit(pg.grad(lambda r: decayed(r, 10)))(0.0)

    def slope_or_one(r):
        try:
            return pg.grad(lambda r: decayed(r, 10))(r)
        except RuntimeError:
            return pg.ones(())

    assert maybe_jit(slope_or_one)(0.0).item() == 1


@pytest.mark.parametrize("steps", [0, 39, 40, 41, 500])
def test_a_while_loop_saves_its_first_steps_and_repeats_the_rest(monkeypatch, steps):
    monkeypatch.setattr("plugrad.transforms.control.loop_reverse.SAVED_STEPS", 40)

    def power(x, steps):
        return pg.while_loop(lambda s: s[1] < steps, lambda s: (s[0] * x, s[1] + 1), (1.0, 0))[0]

    with pg.use_backend("numpy"):
        slope, arguments = pg.jit(pg.grad(power)), (1.001, pg.tensor(steps))
        assert slope(*arguments).item() == pytest.approx(steps * 1.001 ** (steps - 1))
        first = next(e for e in slope.graph(*arguments).equations if e.plan.subgraphs)
        assert first.op.name == "bounded_loop" and first.outputs[-1].spec.shape == (40,)
        curvature = pg.jit(pg.grad(pg.grad(power)))(*arguments).item()
    assert curvature == pytest.approx(steps * (steps - 1) * 1.001 ** (steps - 2))


def test_the_gradient_of_a_scan_runs_each_step_once(maybe_jit):
    calls = []

    def noisy(x):
        calls.append(1)
        return np.cos(x)

    def final(w):
        def step(x, _):
            return x * w * pg.pure_callback(noisy, x, x.detach()), None

        return pg.scan(step, 0.5, length=7)[0]

    maybe_jit(pg.value_and_grad(final))(1.1)
    assert len(calls) == 7


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("checkpoint", [True, 4, 100])
def test_checkpointing_changes_no_result(reverse, checkpoint):
    def loss(w, xs, checkpoint):
        def step(h, x):
            return pg.tanh(h * w + x), h * x

        last, ys = pg.scan(step, pg.ones(2), xs, reverse=reverse, checkpoint=checkpoint)
        return last.sum() + (ys * pg.arange(22).reshape(11, 2)).sum()

    arguments = np.array([0.5, -1.2]), np.sin(np.arange(22.0)).reshape(11, 2)
    ours, plain = (pg.value_and_grad(loss, (0, 1))(*arguments, c) for c in (checkpoint, False))
    for actual, expected in zip(pg.tree_leaves(ours), pg.tree_leaves(plain), strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-12)


def largest_array(function, *arguments):
    graph = pg.jit(function).graph(*arguments)
    return max(var.spec.size for equation in graph.walk() for var in equation.outputs)


def test_what_a_long_scan_keeps():
    def final(w, **options):
        return pg.scan(lambda x, _: (pg.sin(x * w), None), w, length=10**6, **options)[0].sum()

    assert largest_array(pg.grad(final), pg.ones(50)) == 50 * 10**6
    assert largest_array(pg.grad(lambda w: final(w, checkpoint=True)), pg.ones(50)) == 50 * 1000


def test_an_array_that_a_loop_fills_is_not_kept_for_each_step():
    def filled(w):
        def step(x, i):
            x = x.clone()
            x[i] = pg.sin(x[i - 1]) * w
            return x, None

        return pg.scan(step, pg.ones(300), pg.arange(1, 300))[0].sum()

    assert largest_array(pg.grad(filled), 0.9) == 300
    assert pg.gradcheck(filled, 0.9)
