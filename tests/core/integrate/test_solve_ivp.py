"""Each different `fun`, method or number of times is a program to compile, so tests share them."""

import itertools

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.integrate import solve_ivp

METHODS = ["RK45", "Radau"]
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def predators(t, y, rate):
    return [rate * y[0] - y[0] * y[1] + 0.1 * t, y[0] * y[1] - 3 * y[1]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param(
            {"rtol": 1e-7, "atol": [1e-9, 1e-4], "first_step": 0.5, "max_step": 0.125},
            marks=pytest.mark.extended,
        ),
    ],
    ids=["default", "options"],
)
@pytest.mark.parametrize("span", [(0, 6), (2, -1)])
def test_rk45_takes_scipys_steps(span, options):
    arguments = {"t_span": span, "y0": [3, 1], "args": (1.5,), **options}
    found = solve_ivp(predators, **arguments)
    expected = scipy.integrate.solve_ivp(predators, **arguments)
    assert found.success and found.status == 0 and found.nfev == expected.nfev
    assert_allclose(found.t.numpy(), expected.t, rtol=1e-7)
    assert_allclose(found.y.numpy(), expected.y, rtol=1e-7)


@pytest.mark.extended
def test_rk45_interpolates_as_scipy_does():
    arguments = {"t_eval": [0, 0.1, 0.1 + 1e-9, 2.5, 6], "args": (1.5,), "dense_output": True}
    found = solve_ivp(predators, (0, 6), [3, 1], **arguments)
    expected = scipy.integrate.solve_ivp(predators, (0, 6), [3, 1], **arguments)
    assert_allclose(found.y.numpy(), expected.y, rtol=1e-9)
    unsorted = [5, 0.3, 6, 0.3, 1]
    assert_allclose(found.sol(unsorted).numpy(), expected.sol(unsorted), rtol=1e-9)


def robertson(t, y, rates):
    slow, fast, back = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


@pytest.mark.extended
def test_radau_crosses_sixteen_decades_of_a_stiff_problem():
    arguments = {"method": "Radau", "t_eval": [1e-5, 1, 1e5, 1e11], "args": ([0.04, 3e7, 1e4],)}
    problem, tolerances = (robertson, (0, 1e11), [1, 0, 0]), {"rtol": 1e-6, "atol": 1e-16}
    found = solve_ivp(*problem, **arguments, **tolerances)
    exact = scipy.integrate.solve_ivp(*problem, **arguments, rtol=1e-8, atol=1e-18)
    assert_allclose(found.y.numpy(), exact.y, rtol=1e-5, atol=1e-15)
    assert found.nfev < 6000


@pytest.mark.slow
def test_stiff_sensitivities_match_finite_differences_of_scipy():
    def final(solve, logs, rtol):
        rates = np.exp(logs)
        problem = robertson, (0, 1e3), [1.0, 0, 0], "Radau", [1e3]
        return solve(*problem, args=(rates,), rtol=rtol, atol=1e-14).y[0, 0]

    logs = np.log([0.04, 3e7, 1e4])
    ends = [
        [final(scipy.integrate.solve_ivp, logs + h, 1e-9) for h in (e, -e)]
        for e in 1e-3 * np.eye(3)
    ]
    gradient = pg.grad(lambda logs: final(solve_ivp, logs, 1e-7))(logs)
    assert_allclose(gradient.numpy(), np.dot(ends, [1, -1]) / 2e-3, rtol=1e-5)


def forced(method):
    """y' = t - rate y, exactly and by the solver. `p` is y0, rate, t0, tf and a time between."""

    def exact(p):
        y0, rate, t0, t = p[0], p[1], p[2], p[3:]
        return ((y0 - t0 / rate + rate**-2) * pg.exp(rate * (t0 - t)) + t / rate - rate**-2).sum()

    def solved(p):
        field, times = (lambda t, y: t - p[1] * y), pg.flip(p[3:])
        return solve_ivp(field, p[2:4], p[:1], method, times, **TIGHT).y.sum()

    return exact, solved


POINT = np.array([2.0, 0.7, 0.3, 1.9, 1.1])


@pytest.mark.parametrize(
    ("backend", "method"),
    [
        ("numpy", "RK45"),
        pytest.param("numpy", "Radau", marks=pytest.mark.extended),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in itertools.product(["jax", "cupy"], METHODS)
        ),
    ],
    indirect=["backend"],
)
@pytest.mark.extended
def test_the_gradient_by_state_parameter_and_times(method, backend):
    exact, solved = (pg.jit(pg.value_and_grad(f))(POINT) for f in forced(method))
    assert_allclose(solved[0].item(), exact[0].item(), rtol=1e-9)
    assert_allclose(solved[1].numpy(), exact[1].numpy(), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "outer", "inner"),
    [
        ("RK45", pg.jacfwd, pg.jacrev),
        ("RK45", pg.jacrev, pg.jacrev),
        ("RK45", pg.jacrev, pg.jacfwd),
        ("RK45", pg.jacfwd, pg.jacfwd),
        ("Radau", pg.jacfwd, pg.jacrev),
    ],
)
def test_second_derivatives(method, outer, inner):
    exact, solved = forced(method)
    backwards = POINT[[0, 1, 3, 2, 4]]
    hessian = pg.jit(outer(inner(solved)))
    for point in POINT, backwards:
        assert_allclose(hessian(point).numpy(), pg.hessian(exact)(point).numpy(), 2e-4, 1e-7)


@pytest.mark.slow
def test_the_tape_reaches_a_modules_parameters():
    layer, y0 = pg.nn.Linear(2, 2, bias=False).to(pg.float64), np.array([[1.0, 2], [0, -1]])
    solve_ivp(lambda t, y: layer(y), (0, 1), y0, **TIGHT).y[..., -1].sum().backward()
    expected = pg.grad(lambda w: (y0 @ pg.linalg.expm(w.T)).sum())(layer.weight.detach())
    assert_allclose(layer.weight.grad.numpy(), expected.numpy(), rtol=1e-7)


@pytest.mark.extended
def test_a_solution_at_rest_still_has_accurate_derivatives():
    def final(p):
        field = lambda t, y: p[1] * pg.cos(5 * t) - y  # noqa: E731
        return solve_ivp(field, (0, 4), p[:1], t_eval=[4]).y[0, 0]

    expected = [np.exp(-4), (np.cos(20) + 5 * np.sin(20) - np.exp(-4)) / 26]
    assert_allclose(pg.jacfwd(final)(np.zeros(2)).numpy(), expected, rtol=1e-5)


@pytest.mark.extended
def test_a_rejected_step_leaves_no_nan_in_the_gradient():
    def final(matrix):
        field = lambda t, y: -matrix @ pg.sqrt(y) ** 2  # noqa: E731 (NaN after an overshoot)
        return solve_ivp(field, (0, 1), pg.ones(2), t_eval=[1], first_step=1, **TIGHT).y.sum()

    assert_allclose(pg.grad(final)(8 * np.eye(2)).numpy(), -np.exp(-8), rtol=1e-6)


def blow_up(y0, method="RK45", **options):
    """y0 / (1 - y0 t), which ends at t = 1 / y0."""
    return solve_ivp(lambda t, y: y * y, (0, 2), y0, method, rtol=1e-7, **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_under_vmap_a_failure_stays_with_its_example(method):
    def last(y0):
        found = blow_up(y0, method, t_eval=[0.5, 2])
        return found.y[1], found

    slopes, found = pg.jit(pg.vmap(pg.grad(last, has_aux=True)))(np.array([0.25, 1, np.nan]))
    assert found.success.tolist() == [True, False, False] and found.status.tolist() == [0, -1, -1]
    assert_allclose(found.y.numpy(), [[2 / 7, 0.5], [2, np.nan], [np.nan] * 2], rtol=1e-4)
    assert slopes[0].item() == pytest.approx(4, rel=1e-4) and pg.isnan(slopes[1:]).all()


@pytest.mark.extended
def test_without_t_eval_a_failure_still_ends_in_nan():
    found = blow_up([1.0])
    assert not found.success and "blows up" in found.message
    assert found.t[-2].item() == pytest.approx(1, abs=1e-4) and found.t[-1] == 2
    assert pg.isfinite(found.y[0, :-1]).all() and pg.isnan(found.y[0, -1])


@pytest.mark.extended
def test_max_steps_is_a_failure():
    found = blow_up([0.45], max_steps=3)
    assert found.status == -2 and "max_steps" in found.message
    assert found.t.shape == (5,) and pg.isnan(found.y[0, -1])


@pytest.mark.parametrize("transform", [pg.jit, pytest.param(pg.vmap, marks=pytest.mark.extended)])
def test_without_t_eval_a_transform_can_read_only_the_ends(transform):
    found = transform(blow_up)(np.array([0.25]))
    assert (found.t[..., 0].item(), found.t.T[-1].item()) == (0, 2)
    (row,) = found.y
    for last in found.y[0, -1], found.y[:, -1], found.y[..., -1:], row[-1], found.y.T[-1]:
        assert last.item() == pytest.approx(0.5, rel=1e-5)
    uses = [
        *(lambda y: y[0].max(), lambda y: y[0, 1], lambda y: y[:, 1:], lambda y: y[0, -2]),
        *(lambda y: y.shape, lambda y: len(y[0]), lambda y: 2 * y, lambda y: pg.ones(2) - y),
        *(pg.sum, pg.sin, np.asarray, np.max, lambda y: list(y.T), lambda y: pg.stack([y, y])),
    ]
    for use in uses:
        with pytest.raises(ValueError, match="t_eval"):
            use(found.y)


def test_float32_states_keep_wide_times(maybe_jit):
    def final(y0):
        field = lambda t, y: -0.01 * y + 0 * (t - 1.7e9)  # noqa: E731
        found = solve_ivp(field, (1.7e9, 1.7e9 + 60), y0)
        return found.y[0, -1], found.t[-1]

    y, t = maybe_jit(final)(pg.ones(1, pg.float32))
    assert y.dtype == pg.float32 and y.item() == pytest.approx(np.exp(-0.6), rel=1e-3)
    assert t.item() == 1.7e9 + 60


def test_an_empty_span():
    found = solve_ivp(predators, (1, 1), [3, 1], args=(1.5,))
    assert found.success and found.t.tolist() == [1, 1] and found.y.tolist() == [[3, 3], [1, 1]]


@pytest.mark.parametrize("dtype", [pg.float32, pg.complex128])
@pytest.mark.extended
def test_the_state_keeps_its_dtype(dtype):
    rate = np.array(1j if dtype == pg.complex128 else -1.0)
    found = solve_ivp(lambda t, y: rate * y, (0, 1), pg.ones(1, dtype), t_eval=[1], rtol=0)
    assert found.y.dtype == dtype
    assert_allclose(found.y.numpy(), np.exp(rate), rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"method": "LSODA"}, ValueError, "'RK45' or 'Radau'"),
        ({"events": 1}, TypeError, "an event must be a function"),
        ({"events": lambda t, y: y}, ValueError, "one real number"),
        ({"events": lambda t, y: y[0] > 1}, ValueError, "changes its sign"),
        ({"args": 1.5}, TypeError, "tuple"),
        ({"t_span": (0, 1, 2)}, ValueError, "pair"),
        ({"t_span": (0, np.inf)}, ValueError, "finite"),
        ({"t_eval": [0.5, 0.2]}, ValueError, "sorted"),
        ({"t_eval": [0.5, 1.2]}, ValueError, "within"),
        ({"t_eval": [np.nan]}, ValueError, "within"),
        ({"t_eval": 0.5}, ValueError, "vector"),
        ({"atol": -1}, ValueError, "atol must not be negative"),
        ({"atol": [1, 2, 3]}, ValueError, "shape of y0"),
        ({"max_step": 0}, ValueError, "max_step must be positive"),
        ({"y0": []}, ValueError, "empty"),
        ({"fun": lambda t, y: y[:1]}, ValueError, r"fun returns shape \(1,\)"),
        ({"fun": lambda t, y: 1j * y}, TypeError, "complex"),
        ({"fun": lambda t, y: pg.randn(2)}, pg.TraceError, "random"),
    ],
)
def test_bad_input(change, error, words):
    with pytest.raises(error, match=words):
        solve_ivp(**{"fun": lambda t, y: -y, "t_span": (0, 1), "y0": [1.0, 2.0]} | change)


@pytest.mark.extended
@pytest.mark.parametrize("mode", [pg.jacrev, pg.jacfwd])
def test_radau_on_thousands_of_unknowns(mode):
    """Heat along a rod, in its slowest mode. A dense Jacobian would take minutes."""
    n = 5000
    profile, rate = np.sin(np.pi * np.arange(1, n + 1) / (n + 1)), 2 - 2 * np.cos(np.pi / (n + 1))

    def middle(k):
        field = lambda t, y: k * n**2 * pg.diff(pg.pad(y, 1), n=2)  # noqa: E731
        y = solve_ivp(field, (0, 0.1), profile, "Radau", [0.1], rtol=1e-5).y[n // 2, 0]
        return y, y

    slope, y = pg.jit(mode(middle, has_aux=True))(1.0)
    exact = profile[n // 2] * np.exp(-0.1 * rate * n**2)
    assert_allclose([y.item(), slope.item()], [exact, -0.1 * rate * n**2 * exact], rtol=1e-4)


@pytest.mark.extended
def test_radau_takes_a_pattern():
    arguments = (robertson, (0, 10), [1.0, 0, 0], "Radau", [10])
    options = {"args": ([0.04, 3e7, 1e4],), "jac_sparsity": np.triu(np.ones((3, 3)), -1)}
    found, expected = (f(*arguments, **options) for f in (solve_ivp, scipy.integrate.solve_ivp))
    assert_allclose(found.y.numpy(), expected.y, rtol=1e-3)


def test_scipys_way_to_return_slopes_is_told_what_to_write():
    with pytest.raises(pg.TraceError, match=r"(?s)solve_ivp traces.*np\.stack"):
        solve_ivp(lambda t, y: np.array([y[1], -y[0]]), (0, 1), [1.0, 0.0])
