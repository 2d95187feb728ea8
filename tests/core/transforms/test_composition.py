"""Each construct agrees with its plain Python twin under every transform and nesting of them."""

import contextlib
import itertools
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg


def python_scan(f, carry, xs, reverse=False):
    ys = [None] * len(xs)
    for i in reversed(range(len(xs))) if reverse else range(len(xs)):
        carry, ys[i] = f(carry, xs[i])
    return carry, pg.stack(ys)


def python_cond(pred, yes, no, *operands):
    return pg.where(pred, yes(*operands), no(*operands))


def recurrence(scan, x):
    # `b` starts constant, and only depends on x from the second step on.
    def step(carry, row):
        a, b = carry
        return (pg.sin(a * row) + x[0], a * b), a + b * row

    (a, b), ys = scan(step, (x[1], pg.ones(())), x, reverse=True)
    return ys * a + b


def nested_loops(scan, x):
    def outer(total, row):
        return scan(lambda c, y: (pg.tanh(c + y * row), c), total, x)

    return scan(outer, 0.5, x)[1].sum(axis=0)


def loop_with_writes(scan, x):
    total = pg.ones(3)

    def step(i, row):
        total[i] = total[i] * row + x[2 - i] ** 2
        return i + 1, row

    scan(step, pg.asarray(0), x)
    return total


def branch(cond, x):
    return cond(x.sum() > 0, lambda y: pg.sin(y) * x[0], lambda y: y**3, x * 2)


def branch_in_loop(cond, x):
    return pg.scan(lambda c, y: (cond(y > 0, lambda: c * y, lambda: pg.cos(c)), c), x[0], x)[1]


def squash(w, x):
    return pg.tanh(x * w) * x


with_jvp = pg.custom_jvp(squash)
with_jvp.defjvp(lambda primals, tangents: pg.jvp(squash, primals, tangents))
with_vjp = pg.custom_vjp(squash)
with_vjp.defvjp(lambda *xs: (squash(*xs), xs), lambda xs, g: pg.vjp(squash, *xs)[1](g))


def layer(function, x):
    return function(pg.asarray([0.3, -1.0, 2.0]), function(x[::-1], x))


def closure(wrapper, x):
    return wrapper(lambda y: pg.sin(y * x).sum() * y)(x * x)


CONSTRUCTS = {
    "scan": (recurrence, pg.scan, python_scan),
    "nested scan": (nested_loops, pg.scan, python_scan),
    "scan with writes": (loop_with_writes, pg.scan, python_scan),
    "cond": (branch, pg.cond, python_cond),
    "cond in scan": (branch_in_loop, pg.cond, python_cond),
    "custom_jvp": (layer, with_jvp, squash),
    "custom_vjp": (layer, with_vjp, squash),
    "checkpoint": (closure, pg.checkpoint, lambda f: f),
    "jit": (closure, pg.jit, lambda f: f),
}
X = np.array([0.7, -0.4, 1.1])


def on_tape(f):
    def gradient(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return pg.autograd.grad((f(x) * X).sum(), x, create_graph=True)[0]

    return gradient


# Each maps a function from R^3 to R^3 to another.
TRANSFORMS = {
    "grad": lambda f: pg.grad(lambda x: (f(x) * X).sum()),
    "jvp": lambda f: lambda x: pg.jvp(f, (x,), (pg.cos(x),))[1],
    "vmap": lambda f: lambda x: (pg.vmap(f)(pg.stack([x, -x])) * [[1.0], [2.0]]).sum(axis=0),
    "jit": pg.jit,
    "tape": on_tape,
}
LEVELS = ["grad", "jvp", "vmap", "jit"]
NESTINGS = [(), *itertools.product(TRANSFORMS, LEVELS), ("tape", "tape"), ("jit", "tape")]


def transformed(names, function):
    for name in reversed(names):
        function = TRANSFORMS[name](function)
    return function


def compare(construct, names):
    program, real, twin = CONSTRUCTS[construct]
    got = transformed(names, lambda x: program(real, x))(pg.asarray(X))
    with pg.use_backend("numpy"):
        plain = [name for name in names if name != "jit"]
        expected = transformed(plain, lambda x: program(twin, x))(pg.asarray(X))
    assert_allclose(got.numpy(), expected.numpy(), rtol=1e-10, err_msg=" of ".join(names))


@pytest.mark.parametrize("construct", CONSTRUCTS)
@pytest.mark.extended
def test_every_pair_of_transforms(construct):
    for names in NESTINGS:
        compare(construct, names)


@pytest.mark.parametrize("construct", CONSTRUCTS)
@pytest.mark.on_jax("extended")
def test_compiled_by_each_backend(construct, backend, native):
    compare(construct, ("jit", "grad", "vmap"))


@pytest.mark.parametrize("construct", [name for name in CONSTRUCTS if "scan" in name])
def test_short_loops_unrolled(construct, monkeypatch):
    monkeypatch.setattr(type(pg.zeros(1).device.backend), "unroll_limit", 2000)
    program, real, _ = CONSTRUCTS[construct]
    assert "loop[" not in str(pg.jit(lambda x: program(real, x)).graph(X))
    for names in NESTINGS:
        if "jit" in names:
            compare(construct, names)


def test_every_triple_of_transforms_against_finite_differences():
    def numerical_jacobian(f, x):
        return np.stack([(f(x + h) - f(x - h)) / 2e-3 for h in np.eye(3) * 1e-3], axis=1)

    numerical = {
        "grad": lambda f: lambda x: X @ numerical_jacobian(f, x),
        "jvp": lambda f: lambda x: numerical_jacobian(f, x) @ np.cos(x),
        "vmap": lambda f: lambda x: f(x) + 2 * f(-x),
        "jit": lambda f: f,
    }
    for names in itertools.product(LEVELS, repeat=3):
        reference = lambda x: np.sin(x * x[::-1]) + np.exp(x / 2)  # noqa: E731
        for name in reversed(names):
            reference = numerical[name](reference)
        got = transformed(names, lambda x: pg.sin(x * x[::-1]) + pg.exp(x / 2))(pg.asarray(X))
        assert_allclose(got.numpy(), reference(X), rtol=1e-4, atol=1e-5, err_msg=str(names))


@pytest.mark.parametrize("outer", [pg.grad, pg.jacfwd])
@pytest.mark.parametrize("inner", [pg.grad, pg.jacfwd])
def test_perturbations_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0).item() == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(1.0))(3.0).item() == 6


class Boom(Exception):
    pass


WRAPPERS = {
    **TRANSFORMS,
    "checkpoint": pg.checkpoint,
    "hessian": pg.hessian,
    "scan": lambda f: lambda x: pg.scan(lambda c, _: (f(c), None), x, length=2)[0],
    "while_loop": lambda f: lambda x: pg.while_loop(lambda c: c[0] < 9, f, x),
    "cond": lambda f: pg.jit(lambda x: pg.cond(x[0] > 0, f, f, x)),
}


@pytest.mark.parametrize("error", [Boom, KeyboardInterrupt])
@pytest.mark.parametrize("name", WRAPPERS)
def test_an_exception_inside_a_transform_leaves_everything_as_it_was(name, error):
    def fails(x):
        with pg.no_grad(), pg.use_backend("numpy"):
            raise error

    def in_force():
        now = pg.engine.context.current()
        return [getattr(now, name) for name in now.__slots__]

    before = in_force()
    for outer in (pg.jit, TRANSFORMS["vmap"] if name != "tape" else lambda f: f):
        with pytest.raises(error):
            outer(WRAPPERS[name](fails))(pg.asarray(X))
        assert in_force() == before
    assert pg.jit(pg.grad(pg.sin))(0.0).item() == 1


@pytest.mark.parametrize("name", sorted(WRAPPERS.keys() - {"jit", "tape", "cond", "checkpoint"}))
def test_a_tensor_that_outlives_its_transform_raises(name):
    leaked = []

    def leaks(x):
        leaked.append(x * 2)
        return x + 5

    WRAPPERS[name](leaks)(pg.asarray(X))
    for use in (lambda x: x + 1, pg.Tensor.tolist, pg.jit(pg.sin)):
        with pytest.raises(pg.TraceError):
            use(leaked[0])


def test_ctrl_c_at_any_moment_commits_a_whole_step_or_none():
    counters = [pg.zeros(2, requires_grad=True) for _ in range(30)]

    @pg.jit
    def step():
        for counter in counters:
            counter.data += 1
            counter.grad = counter.detach() * 2

    step(), step()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for microseconds in range(50, 350):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, microseconds * 1e-6)
                for _ in range(10_000):
                    step()
            count = counters[0].tolist()[0]
            assert {(*c.tolist(), *c.grad.tolist()) for c in counters} == {
                (count, count, 2 * count, 2 * count)
            }
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
