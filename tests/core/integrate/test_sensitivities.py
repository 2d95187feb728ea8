"""Derivatives that the solution's own steps would get wrong, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.integrate import solve_ivp

extended = pytest.mark.extended
METHODS = ["RK45", pytest.param("Radau", marks=extended)]
MODES = pytest.mark.parametrize("mode", [pg.jacrev, pg.jacfwd])


def driven(a, method="RK45"):
    """A fast component that is excited only if `a` is not 0."""
    field = lambda t, y: [-0.1 * y[0], -5 * y[1] + a * y[0]]  # noqa: E731
    return solve_ivp(field, (0, 20), [1.0, 0.0], method, [20]).y[1, 0]


@MODES
@pytest.mark.parametrize("method", METHODS)
def test_a_fit_can_start_at_zero(method, mode):
    slope = pg.jit(mode(lambda a: driven(a, method)))
    for a in 0.0, 1e-6, 1.0:
        assert slope(a).item() == pytest.approx(np.exp(-2) / 4.9, rel=3e-3)


@extended
def test_every_backend_and_transform(backend):
    points, expected = np.array([0.0, 1.0]), np.exp(-2) / 4.9
    for slopes in pg.vmap(pg.grad(driven)), pg.grad(lambda a: pg.vmap(driven)(a).sum()):
        assert_allclose(pg.jit(slopes)(points).numpy(), expected, rtol=3e-3)
    assert_allclose(pg.jvp(pg.vmap(driven), (points,), (np.ones(2),))[1].numpy(), expected, 3e-3)


@extended
def test_the_length_of_a_direction_does_not_matter():
    forward = pg.jit(lambda v: pg.jvp(driven, (0.0,), (v,))[1])
    backward = pg.jit(lambda g: pg.vjp(driven, 0.0)[1](g)[0])
    for length in 1e-30, 1e9, 0.0:
        for derivative in forward, backward:
            assert derivative(length).item() == pytest.approx(length * np.exp(-2) / 4.9, 3e-3, 0)


@extended
@MODES
def test_fast_forcing_of_amplitude_zero_beside_a_large_parameter(mode):
    def final(p):
        field = lambda t, y: 1e9 * p[0] + p[1] * pg.cos(80 * t) - y  # noqa: E731
        return solve_ivp(field, (0, 3), [1.0], t_eval=[3], rtol=1e-6, atol=1e-9).y[0, 0]

    expected = [1e9 * (1 - np.exp(-3)), (np.cos(240) + 80 * np.sin(240) - np.exp(-3)) / 6401]
    assert_allclose(pg.jit(mode(final))(np.zeros(2)).numpy(), expected, rtol=1e-4)


@extended
@pytest.mark.parametrize("outer", [pg.jacrev, pg.jacfwd])
@MODES
def test_a_mode_that_only_the_second_derivative_excites(outer, mode):
    curvature = pg.jit(outer(mode(lambda a: driven(a * a))))(0.0)
    assert curvature.item() == pytest.approx(2 * np.exp(-2) / 4.9, rel=3e-3)

    def final(a):
        field = lambda t, y: [-0.1 * y[0], -5 * y[1] + a * a * y[0]]  # noqa: E731
        return solve_ivp(field, (0, 20), [1.0, 0.0], t_eval=[20]).y[1, 0]

    assert pg.jit(outer(mode(final)))(0.0).item() == pytest.approx(curvature.item(), rel=3e-3)


@extended
def test_a_gradient_through_many_segments_and_repeated_times():
    times = np.array([0, 0, 1, 1, 7.5, 60])

    def total(w):
        field = lambda t, y: [y[1], -w * w * y[0]]  # noqa: E731
        options = {"rtol": 1e-7, "atol": 1e-9, "max_steps": 2000}
        return solve_ivp(field, (0, 60), [1.0, 0.0], t_eval=times, **options).y[0].sum()

    assert pg.grad(total)(2.0).item() == pytest.approx(-times @ np.sin(2 * times), rel=1e-5)


@extended
@MODES
def test_a_complex_state(mode):
    def final(w):
        y = solve_ivp(lambda t, y: 1j * w[0] * y, (0, 2), (1 + 1j) * w[1:], rtol=1e-8).y[0, -1]
        return pg.real(y) + 3 * pg.imag(y)

    def exact(w):
        y = (1 + 1j) * w[1] * pg.exp(2j * w[0])
        return pg.real(y) + 3 * pg.imag(y)

    w = np.array([1.3, 0.5])
    assert_allclose(pg.jit(mode(final))(w).numpy(), pg.grad(exact)(w).numpy(), rtol=1e-4)


@extended
@MODES
def test_doses_that_act_briefly(mode):
    starts = np.array([3.0, 7, 11, 15])

    def final(u):
        field = lambda t, y: (u * ((starts < t) & (t < starts + 0.25))).sum() - 0.01 * y  # noqa: E731
        return solve_ivp(field, (0, 20), [1.0], t_eval=[20], rtol=1e-6, atol=1e-9).y[0, 0]

    expected = 100 * np.exp(0.01 * (starts - 20)) * np.expm1(0.0025)
    assert_allclose(pg.jit(mode(final))(np.zeros(4)).numpy(), expected, rtol=1e-3)


@extended
@MODES
def test_a_bump_of_height_zero_along_the_way(mode):
    def speed(height):
        field = lambda t, y: [1.0, height * pg.exp(-4 * (y[0] - 7) ** 2)]  # noqa: E731
        return solve_ivp(field, (0, 20), [0.0, 1.0], t_eval=[20]).y[1, 0]

    assert pg.jit(mode(speed))(0.0).item() == pytest.approx(np.pi**0.5 / 2, rel=3e-3)


@extended
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_small_jump_is_told_from_a_steep_kink(dtype):
    def final(s, jump):
        field = lambda t, y: 1 + pg.where(y < s, 0, jump - 5 * (y - s))  # noqa: E731
        return solve_ivp(field, (0, 2), pg.full(1, 293, dtype), t_eval=[2], rtol=2e-5).y[0, 0]

    slope, level = pg.jit(pg.grad(final)), pg.tensor(293.5, dtype)
    assert slope(level, pg.tensor(0, dtype)).item() == pytest.approx(1 - np.exp(-7.5), rel=0.02)
    with pytest.raises(RuntimeError, match="events"):
        slope(level, pg.tensor(0.005, dtype))


def in_a_scan(t, y, s):
    return pg.scan(lambda total, part: (total + part * (t < s), None), 0.0, pg.ones(2) / 2)[0]


JUMPS = {
    "at a time": lambda t, y, s: pg.where(t < s, 1.0, 0.0),
    "at a state": lambda t, y, s: pg.where(y < 1, s, 2.0),
    "floor": lambda t, y, s: pg.floor(t / s),
    "remainder": lambda t, y, s: t % s,
    "sign": lambda t, y, s: 2 + pg.sign(y - s),
    "in a branch": lambda t, y, s: pg.cond(t >= 0, lambda: 1.0 * (t < s), lambda: 0.0 * t),
    "in a scan": in_a_scan,
    "by abs": lambda t, y, s: 2 + (y - s) / abs(y - s),
    "by a root": lambda t, y, s: (s - t) / pg.sqrt((s - t) ** 2),
}


def at_two(fun):
    return lambda s: solve_ivp(fun, (0, 2), [0.0], t_eval=[2], args=(s,), rtol=1e-7).y[0, 0]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("at a time", pg.jacrev),
        *(pytest.param(name, pg.jacfwd, marks=extended) for name in JUMPS),
    ],
)
def test_a_jump_that_moves_is_refused(name, mode):
    with pytest.raises(RuntimeError, match="events"):
        pg.jit(mode(at_two(JUMPS[name])))(1.0)


@extended
@pytest.mark.parametrize(
    ("fun", "slope"),
    [
        (lambda t, y, s: pg.where(t < 1, s, 0.0), 1),
        (lambda t, y, s: pg.where(t < s, s - t, 0.0), 1),
        (lambda t, y, s: s * pg.where(y > 0, 1.0, 2.0), 2),
        (lambda t, y, s: pg.where(y < 5, s, 0.0), 2),
    ],
    ids=["a fixed time", "a kink", "left at the start", "never reached"],
)
def test_other_switches_are_differentiated(fun, slope):
    assert pg.jit(pg.grad(at_two(fun)))(1.0).item() == pytest.approx(slope, rel=1e-4)


@extended
def test_multiple_shooting_has_a_sparse_jacobian():
    def defects(z):
        def end(y):
            field = lambda t, y: [y[1], -gravity * pg.sin(y[0])]  # noqa: E731
            return solve_ivp(field, (0, 0.3), y, rtol=1e-9, atol=1e-12).y[:, -1]

        gravity, nodes = z[0], z[1:].reshape(-1, 2)
        return (pg.vmap(end)(nodes[:-1]) - nodes[1:]).ravel()

    z, direction = np.random.default_rng(0).uniform(size=(2, 101))
    matrix, (after, before) = (
        pg.sparse.jacobian(defects)(z),
        (z + h * direction for h in (1e-4, -1e-4)),
    )
    assert matrix.nnz == 98 * 4
    difference = (defects(pg.asarray(after)) - defects(pg.asarray(before))) / 2e-4
    assert_allclose((matrix @ direction).numpy(), difference.numpy(), atol=1e-6)
