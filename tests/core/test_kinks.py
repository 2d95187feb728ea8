"""Second derivatives at the kinks of `abs` and the norms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.linalg import matrix_norm, norm, vector_norm
from plugrad.nn import functional as F


def on_the_tape(f):
    def hessian(w):
        w = w.detach().requires_grad_()
        (slope,) = pg.autograd.grad(f(w), w, create_graph=True)
        return pg.stack([pg.autograd.grad(s, w, retain_graph=True)[0] for s in slope])

    return hessian


def by_products(f):
    return lambda w: pg.stack([pg.jvp(pg.grad(f), (w,), (v,))[1] for v in pg.eye(len(w))])


REVERSE_FIRST = {
    "hessian": pg.hessian,
    "products": by_products,
    "tape": on_the_tape,
    "reverse twice": lambda f: pg.jacrev(pg.jacrev(f)),
}
MODES = REVERSE_FIRST | {
    "forward twice": lambda f: pg.jacfwd(pg.jacfwd(f)),
    "reverse of forward": lambda f: pg.jacrev(pg.jacfwd(f)),
}

# At 0, each has a second derivative along either axis, and it is not 0.
SMOOTHED = {
    "norm": lambda w: norm(w) ** 2,
    "abs": lambda w: pg.sum(abs(w) ** 2),
    "product": lambda w: norm(w) * norm(w),
    "scaled": lambda w: pg.square(norm(w) / 3),
    "cosine": lambda w: pg.cos(norm(w)),
    "selected": lambda w: pg.where(norm(w) < 1, norm(w) ** 2, 0),
    "std": lambda w: pg.std(w) ** 2,
    "hypot": lambda w: pg.hypot(w[0], w[1]) ** 2,
    "copysign": lambda w: pg.sum(pg.copysign(w, 1) ** 2),
    "complex": lambda w: abs(w[0] + 1j * w[1]) ** 2,
    "complex norm": lambda w: norm(w * 1j) ** 2,
    "norm of abs": lambda w: norm(abs(w)) ** 2,
    "compiled": lambda w: pg.jit(norm)(w) ** 2,
    "distance": lambda w: F.pdist(w[:, None]).sum() ** 2,
    **{f"p={p}": lambda w, p=p: vector_norm(w, ord=p) ** 2 for p in (1, 3, math.inf)},
    **{
        f"matrix {p}": lambda w, p=p: matrix_norm(w[None], ord=p) ** 2
        for p in ("fro", "nuc", 1, 2, math.inf)
    },
}


def hessians(mode, functions, maybe_jit):
    together = maybe_jit(lambda w: {name: MODES[mode](f)(w) for name, f in functions.items()})
    return {name: found.numpy() for name, found in together(pg.zeros(2)).items()}


def assert_right_or_nan(mode, functions, maybe_jit):
    for name, found in hessians(mode, functions, maybe_jit).items():
        f, step = functions[name], 1e-4
        exact = [2 * (f(step * axis) - f(0 * axis)).item() / step**2 for axis in pg.eye(2)]
        known = ~np.isnan(found.diagonal())
        assert_allclose(found.diagonal()[known], np.array(exact)[known], 1e-5, err_msg=name)


@pytest.mark.parametrize("mode", MODES)
def test_a_smoothed_kink_is_right_or_nan(mode):
    assert_right_or_nan(mode, SMOOTHED, lambda f: f)


@pytest.mark.parametrize("mode", ["hessian", "tape", "forward twice"])
def test_a_ridge_penalty_on_every_backend(mode, backend, maybe_jit):
    assert_right_or_nan(mode, {name: SMOOTHED[name] for name in ("norm", "abs")}, maybe_jit)


def test_first_derivatives_stay_zero(maybe_jit):
    def slopes(w):
        kinks = [norm, pg.std, lambda w: abs(w).sum(), lambda w: pg.sqrt(norm(w, math.inf))]
        return pg.stack([mode(f)(w) for f in kinks for mode in (pg.grad, pg.jacfwd)])

    assert not maybe_jit(slopes)(pg.zeros(2)).numpy().any()


def with_a_bowl(functions):
    return {name: lambda w, f=f: f(w) + pg.sum(w * w) for name, f in functions.items()}


@pytest.mark.parametrize("mode", MODES)
def test_losses_keep_their_conventional_curvature(mode):
    target = pg.zeros(2)
    flat = {
        "relu": lambda w: pg.tanh(pg.relu(w)).sum(),
        "l1": lambda w: pg.exp(F.l1_loss(w, target)),
        "huber": lambda w: pg.exp(F.huber_loss(w, target)) - pg.sum(w * w) / 4,
        "normalize": lambda w: F.normalize(w, dim=0, eps=1).sum(),
        "softsign": lambda w: F.softsign(w).sum(),
        "guarded": lambda w: pg.where(w.any(), 1 / norm(pg.where(w.any(), w, 1)), 0),
        "from itself": lambda w: norm(w - w) ** 2,
    }
    for name, found in hessians(mode, with_a_bowl(flat), lambda f: f).items():
        assert_allclose(found, 2 * np.eye(2), err_msg=name)


@pytest.mark.parametrize("mode", REVERSE_FIRST)
def test_true_and_unselected_kinks_add_nothing(mode, maybe_jit):
    flat = {
        "lasso": lambda w: pg.exp(abs(w).sum()) + norm(w),
        "weight of zero": lambda w: 0 * abs(w).sum(),
        "where abs": lambda w: pg.where(w > 1, abs(w) ** 2, 0).sum(),
        "where log": lambda w: pg.where(w != 0, pg.log(abs(w)), 0).sum(),
        "where norm": lambda w: pg.where(norm(w) > 1, norm(w) - 1, 0),
    }
    for name, found in hessians(mode, with_a_bowl(flat), maybe_jit).items():
        assert_allclose(found, 2 * np.eye(2), err_msg=name)
