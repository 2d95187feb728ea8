"""The methods that evaluate the loss themselves."""

import numpy as np
import pytest
import scipy.optimize

import plugrad as pg
from plugrad import optim
from plugrad.optim import Modular, modules as m


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def rosenbrock_residuals(x):
    return pg.concat([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])


@pytest.mark.extended
@pytest.mark.on_jax("slow")
def test_lbfgs_is_as_frugal_as_scipys(backend):
    start = np.tile([-1.2, 1.0], 50)
    theirs = scipy.optimize.minimize(
        scipy.optimize.rosen, start, jac=scipy.optimize.rosen_der, method="L-BFGS-B"
    )
    x, losses = pg.tensor(start, requires_grad=True), []
    compiled = pg.jit(rosenbrock)

    def loss():
        value = compiled(x)
        losses.append(value.item())
        return value

    opt = Modular([x], m.LBFGS(), m.StrongWolfe())
    while len(losses) <= 1.5 * theirs.nfev and not (losses and losses[-1] <= theirs.fun):
        opt.minimize(loss, steps=20)
    assert min(losses) <= theirs.fun
    assert len(losses) <= 1.5 * theirs.nfev
    np.testing.assert_allclose(x.tolist(), 1, atol=1e-3)


SOLVERS = {
    "lbfgs": (m.Chain(m.LBFGS(), m.StrongWolfe()), rosenbrock, 45),
    "newton": (m.Chain(m.NewtonCG(rtol=1e-8), m.Backtracking()), rosenbrock, 30),
    "gauss-newton": (m.GaussNewton(), rosenbrock_residuals, 4),
    "levenberg": (m.LevenbergMarquardt(), rosenbrock_residuals, 30),
}


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.on_jax("extended")
def test_solvers_reach_the_minimum(backend, name):
    chain, function, steps = SOLVERS[name]
    x, unused = pg.tensor([-1.2, 1.0], requires_grad=True), pg.ones(2, requires_grad=True)
    frozen = pg.ones(())
    opt = Modular([unused, x, frozen], chain)
    assert opt.minimize(lambda: function(x) * frozen).item() == pytest.approx(24.2)
    opt.minimize(lambda: function(x) * frozen, steps)
    np.testing.assert_allclose(x.tolist(), 1, atol=1e-6)
    assert (unused.tolist(), frozen.item(), x.grad) == ([1, 1], 1, None)


@pytest.mark.parametrize("name", SOLVERS)
def test_solvers_work_without_a_tape(backend, name):
    chain, function, _ = SOLVERS[name]
    x = pg.tensor([-1.2, 1.0], requires_grad=True)
    params, opt = {"x": x.detach()}, Modular([x], chain)
    state = chain.init(params)
    for _ in range(3):
        update, state = chain.update(None, state, params, lambda p: function(p["x"]))
        params = pg.tree_map(pg.subtract, params, update)
        opt.minimize(lambda: function(x))
    np.testing.assert_allclose(params["x"].tolist(), x.tolist(), rtol=1e-7)


def test_newton_solves_a_quadratic_in_one_step(backend, maybe_jit):
    matrix, b = np.array([[3.0, 1.0], [1.0, 2.0]]), np.array([1.0, -4.0])
    x = pg.zeros(2, requires_grad=True)
    opt = Modular([x], m.NewtonCG(rtol=1e-12), m.Backtracking())
    maybe_jit(lambda: opt.minimize(lambda: x @ matrix @ x / 2 - x @ b))()
    np.testing.assert_allclose(x.tolist(), np.linalg.solve(matrix, b))


@pytest.mark.parametrize("loss", [lambda x: pg.cos(x), lambda x: -x])
def test_newton_descends_without_positive_curvature(loss):
    x = pg.tensor(0.5, requires_grad=True)
    before = Modular([x], m.NewtonCG()).minimize(lambda: loss(x))
    assert loss(x) < before


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e3])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_strong_wolfe_conditions_hold(scale, dtype):
    def loss(x):  # NaN below 0, where a long step lands
        return x - pg.log(x)

    x = pg.tensor(5.0, dtype, requires_grad=True)
    Modular([x], m.LR(scale), m.StrongWolfe(c2=0.1)).minimize(lambda: loss(x))
    assert x.dtype == dtype
    assert loss(x) <= loss(pg.tensor(5.0)) - 1e-4 * 0.8 * (5 - x)
    assert abs(1 - 1 / x) <= 0.1 * 0.8


@pytest.mark.parametrize("search", [m.Backtracking(), m.StrongWolfe()])
def test_a_search_uphill_stays_put(search):
    x = pg.tensor(1.0, requires_grad=True)
    Modular([x], m.Negate(), search).minimize(lambda: x * x)
    assert x.item() == 1


def test_an_error_during_a_search_restores_the_parameters():
    x = pg.tensor(1.0, requires_grad=True)

    def loss():
        if x != 1:
            raise KeyboardInterrupt
        return x * x

    with pytest.raises(KeyboardInterrupt):
        Modular([x], m.Backtracking()).minimize(loss)
    assert (x.item(), x.requires_grad, pg.is_grad_enabled()) == (1, True, True)


def test_spsa_needs_no_derivatives(backend):
    x = pg.tensor([2.0, -1.0, 0.5], requires_grad=True)
    opt = Modular([x], m.SPSA(samples=2), m.LR(0.15))
    opt.minimize(lambda: ((x.detach() - 1) ** 2).sum(), steps=40)
    np.testing.assert_allclose(x.tolist(), 1, atol=1e-3)


def test_closures(backend):
    x = pg.tensor([-1.2, 1.0], requires_grad=True)

    def closure():
        x.grad = None
        loss = rosenbrock(x)
        loss.backward()
        return loss

    assert optim.SGD([x], lr=1e-3).step(closure).item() == pytest.approx(24.2)
    np.testing.assert_allclose(x.tolist(), [-0.9844, 1.088])
    optim.LBFGS([x], max_iter=100, history_size=10, line_search_fn="strong_wolfe").step(closure)
    np.testing.assert_allclose(x.tolist(), 1, atol=1e-4)
    with pytest.raises(RuntimeError, match=r"opt.minimize\(loss_fn\)"):
        Modular([x], m.NewtonCG()).step(closure)


def test_mistakes_are_named():
    x = pg.ones(2, requires_grad=True)
    x.grad = x.detach()
    for mistake, message in [
        (lambda: Modular([x], m.StrongWolfe()).step(), "StrongWolfe needs the loss function"),
        (lambda: optim.LBFGS([x]).step(), r"call step\(closure\)"),
        (pg.jit(lambda: optim.LBFGS([x]).minimize(x.sum)), "Apply jit to the loss function"),
        (lambda: Modular([x]).minimize(lambda: x * 2), "must return a scalar"),
        (lambda: Modular([x]).minimize(lambda: 1.0), "must return a tensor"),
        (lambda: Modular([x]).step(lambda: None), "closure must return the loss"),
        (lambda: Modular([pg.ones(2)]).minimize(x.sum), "requires a gradient"),
    ]:
        with pytest.raises((RuntimeError, TypeError, ValueError, pg.TraceError), match=message):
            mistake()
