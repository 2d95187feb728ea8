import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.integrate import solve_ivp

extended = pytest.mark.extended


def event(function, **attributes):
    vars(function).update(attributes)
    return function


def spring(t, y):
    return [y[1], -y[0]]


@pytest.mark.parametrize(
    ("span", "t_eval", "terminal"),
    [
        ((0, 20), None, 2),
        pytest.param((0, -20), np.linspace(0, -20, 9), 2, marks=extended),
        pytest.param((0, 300), [1.0], False, marks=extended),
        pytest.param((0, 1), None, True, marks=extended),
    ],
)
def test_events_are_scipys(span, t_eval, terminal):
    events = [
        lambda t, y: y[0],
        event(lambda t, y: y[1] - 0.5, direction=1, terminal=terminal),
        event(lambda t, y: y[1] - 0.49, direction=-1),
    ]
    found, expected = (
        solve(spring, span, [0.0, 1.0], t_eval=t_eval, events=events)
        for solve in (solve_ivp, scipy.integrate.solve_ivp)
    )
    assert found.status == expected.status and found.success
    ours, theirs = ([x.t, x.y, *x.t_events, *x.y_events] for x in (found, expected))
    for got, wanted in zip(ours, theirs, strict=True):
        assert got.size == wanted.size
        assert_allclose(got.numpy().ravel(), wanted.ravel(), atol=1e-9)


def landing(p, method="RK45", end=10):
    """The time and speed at which a ball from height p[0], under gravity p[1], reaches p[2]."""
    ground = event(lambda t, y: y[0] - p[2], terminal=True)
    y0 = pg.stack([p[0], 0 * p[0]])
    found = solve_ivp(lambda t, y: [y[1], -p[1]], (0, end), y0, method, events=ground, rtol=1e-8)
    return pg.stack([found.t_events[0][0], found.y_events[0][0, 1], found.t[-1], found.y[1, -1]])


def exact_landing(p):
    time = pg.sqrt(2 * (p[0] - p[2]) / p[1])
    return pg.stack([time, -p[1] * time] * 2)


POINT = np.array([10.0, 9.8, 1.0])


@pytest.mark.parametrize(
    ("mode", "method"),
    [
        (pg.jacrev, "RK45"),
        pytest.param(pg.jacfwd, "RK45", marks=extended),
        pytest.param(pg.jacfwd, "Radau", marks=extended),
    ],
)
def test_derivatives_of_an_events_time_and_state(mode, method):
    found = pg.jit(mode(lambda p: landing(p, method)))(POINT)
    assert_allclose(found.numpy(), pg.jacfwd(exact_landing)(POINT).numpy(), rtol=1e-6)


@extended
def test_the_gradient_of_an_event_is_one_native_call(capsys):
    with pg.use_backend("numpy"):
        pg.jit(pg.grad(lambda p: landing(p)[0])).explain(POINT)
    assert "1 native call, 0 ops outside" in capsys.readouterr().out


@extended
def test_second_derivatives_of_an_event():
    found, expected = (pg.hessian(lambda p, f=f: f(p).sum()) for f in (landing, exact_landing))
    assert_allclose(pg.jit(found)(POINT).numpy(), expected(POINT).numpy(), rtol=1e-5)


@extended
def test_the_tape_reaches_an_event():
    p = pg.tensor(POINT, requires_grad=True)
    landing(p).sum().backward()
    assert_allclose(p.grad.numpy(), pg.jacfwd(exact_landing)(POINT).sum(0).numpy(), rtol=1e-6)


@extended
def test_under_vmap_each_example_has_its_own_events(backend):
    points = np.array([POINT, [1e4, 9.8, 0]])  # the second does not land in time
    times, slopes = pg.jit(pg.vmap(pg.value_and_grad(lambda p: landing(p)[0])))(points)
    assert times[0].item() == pytest.approx(exact_landing(POINT)[0].item())
    assert_allclose(slopes[0].numpy(), pg.jacfwd(exact_landing)(POINT)[0].numpy(), rtol=1e-6)
    assert pg.isnan(times[1]) and pg.isnan(slopes[1, :2]).all()


@extended
def test_under_jit_spare_rows_are_nan_and_too_few_raise():
    def crossings(w, end):
        field = lambda t, y: [y[1], -w * w * y[0]]  # noqa: E731
        options = {"events": lambda t, y: y[0], "max_events": 3, "rtol": 1e-8, "atol": 1e-10}
        times = solve_ivp(field, (0, end), [1.0, 0.0], **options).t_events[0]
        return pg.where(pg.isnan(times), 0, times).sum(), times

    jitted = pg.jit(pg.grad(crossings, has_aux=True))
    slope, times = jitted(1.0, pg.tensor(5.0))
    assert_allclose(times.numpy(), [np.pi / 2, 3 * np.pi / 2, np.nan], rtol=1e-7)
    assert slope.item() == pytest.approx(-2 * np.pi, rel=1e-6)
    with pytest.raises(ValueError, match="max_events"):
        jitted(1.0, pg.tensor(20.0))


@extended
def test_solving_on_from_an_event_differentiates_a_jump():
    def final(s):
        switch = event(lambda t, y: t - s, terminal=True)
        first = solve_ivp(lambda t, y: 1.0, (0, 2), [0.0], events=switch)
        return solve_ivp(lambda t, y: 0.25, (first.t[-1], 2), first.y[:, -1]).y[0, -1]

    assert pg.jit(pg.grad(final))(1.0).item() == pytest.approx(0.75)


@extended
@pytest.mark.parametrize("mode", [pg.jacrev, pg.jacfwd])
def test_an_event_function_that_jumps_has_no_derivative(mode):
    def moments(speed):
        events = [lambda t, y: pg.where(y[0] < 1, -1, 1), lambda t, y: y[0] + (y[0] > 1) - 1.5]
        found = solve_ivp(lambda t, y: speed, (0, 2), [0.0], events=events, max_events=1)
        return pg.concat(found.t_events), pg.concat(found.t_events)

    slopes, times = pg.jit(mode(moments, has_aux=True))(2.0)
    assert_allclose(times.numpy(), 0.5)
    assert pg.isnan(slopes).all()


@extended
def test_jit_notices_that_an_event_is_no_longer_terminal():
    half = event(lambda t, y: y[0] - 0.5, terminal=True)
    end = pg.jit(lambda y0: solve_ivp(lambda t, y: -y, (0, 3), y0, events=half).t[-1])
    assert [round(end(pg.ones(1)).item(), 2) for _ in range(3)] == [0.69] * 3
    half.terminal = False
    assert end(pg.ones(1)).item() == 3
