"""The signatures of `grad`, `vjp`, `jvp`, `vmap` and the Jacobians."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg

JACOBIANS = pytest.mark.parametrize("jacobian", [pg.jacfwd, pg.jacrev])


def as_lists(tree):
    return pg.tree_map(lambda x: x.tolist() if isinstance(x, pg.Tensor) else x, tree)


def test_pytrees_argnums_and_aux(backend, maybe_jit):
    def loss(params, x, *, power):
        y = params["w"] * x**power
        return y.sum(), {"y": y, "note": "text"}

    both = maybe_jit(pg.value_and_grad(loss, (0, 1), has_aux=True))
    result = both({"w": np.array([1.0, 2.0]), "unused": [1.0, None]}, 3.0, power=2)
    aux, gradients = {"y": [9, 18], "note": "text"}, ({"w": [9, 9], "unused": [0, None]}, 18)
    assert as_lists(result) == ((27, aux), gradients)


def test_a_pullback_can_be_called_again():
    result, pullback = pg.vjp(lambda x, y: {"a": x * y, "b": x}, 2.0, 3.0)
    assert as_lists(result) == {"a": 6, "b": 2}
    assert as_lists(pullback({"a": 1.0, "b": 0.0})) == (3, 2)
    assert as_lists(pullback({"a": None, "b": 5.0})) == (5, 0)


def test_a_python_float_argument_does_not_widen_float32():
    value, _ = pg.value_and_grad(lambda s: (pg.ones(2, pg.float32) * s).sum())(2.0)
    assert value.dtype == pg.float32


def test_a_gradient_stays_on_the_tape_of_what_it_closed_over(maybe_jit):
    w = pg.tensor(3.0, requires_grad=True)
    maybe_jit(pg.grad(lambda x: w * w * x))(1.0).backward()
    assert w.grad.item() == 6


def test_stop_gradient_takes_pytrees():
    assert pg.grad(lambda x: x * pg.stop_gradient({"x": x, "n": 1})["x"])(3.0).item() == 3


def test_vmap_axes():
    x = np.arange(6.0).reshape(2, 3)
    mapped = pg.vmap(lambda p, s: (p["x"] * s, p["k"]), ({"x": 1, "k": None}, 0), (-1, None))
    scaled, k = mapped({"x": x, "k": 7.0}, np.array([1.0, 10.0, 100.0]))
    assert (scaled.tolist(), k.item()) == ((x * [1, 10, 100]).tolist(), 7)
    assert pg.vmap(lambda: pg.ones(2), axis_size=3)().shape == (3, 2)


@JACOBIANS
def test_jacobian_of_pytrees(jacobian, backend):
    def function(a, tree):
        return {"y": a @ tree["x"], "s": tree["s"] ** 2}, a.sum()

    a, x = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])
    blocks, aux = pg.jit(jacobian(function, (0, 1), has_aux=True))(a, {"x": x, "s": 4.0})
    y = (np.einsum("ij,k->ijk", np.eye(2), x).tolist(), {"x": a.tolist(), "s": [0, 0]})
    s = ([[0] * 3] * 2, {"x": [0] * 3, "s": 8})
    assert (as_lists(blocks), aux.item()) == ({"y": y, "s": s}, 15)


@JACOBIANS
def test_an_infinite_entry_of_a_jacobian_stays_alone(jacobian, maybe_jit):
    result = jacobian(maybe_jit(pg.sqrt))(pg.asarray([0.0, 4.0]))
    assert result.tolist() == [[np.inf, 0], [0, 0.25]]


@JACOBIANS
def test_a_jacobian_runs_its_function_once(jacobian):
    pg.random.seed(0)
    noise, following = pg.random.normal(size=2).numpy(), pg.random.normal().item()
    pg.random.seed(0)
    blocks = jacobian(lambda x, y: (x + y) * pg.random.normal(size=2), (0, 1))(*pg.ones((2, 2)))
    assert as_lists(blocks) == (np.diag(noise).tolist(),) * 2
    assert pg.random.normal().item() == following


@JACOBIANS
def test_complex_jacobians(jacobian):
    assert_allclose(jacobian(lambda z: z**3, holomorphic=True)(1 + 2j).item(), 3 * (1 + 2j) ** 2)
    with pytest.raises(TypeError, match="holomorphic"):
        jacobian(lambda z: z**3)(1 + 2j)


def test_hessian_and_hvp(maybe_jit):
    optimize = pytest.importorskip("scipy.optimize")

    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    x, v = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, 3.0])
    assert_allclose(maybe_jit(pg.hessian(rosenbrock))(x).numpy(), optimize.rosen_hess(x))
    assert_allclose(pg.hvp(rosenbrock, (x,), (v,)).numpy(), optimize.rosen_hess_prod(x, v))
    assert as_lists(pg.hvp(lambda x, y: x * x * y, (1.0, 3.0), (1.0, 0.0))) == (6, 2)


OUTSIDE = pg.zeros(())
MISTAKES = {
    "Write 3.0 for 3": lambda: pg.grad(pg.sin)(3),
    "real scalar": lambda: pg.grad(pg.sin)(pg.ones(2)),
    "has_aux": lambda: pg.grad(lambda x: (x, x))(1.0),
    "return a pair": lambda: pg.grad(pg.sin, has_aux=True)(1.0),
    "argnums": lambda: pg.grad(pg.sin, 1)(1.0),
    "must be tuples": lambda: pg.jvp(pg.sin, 1.0, 1.0),
    r"has shape \(3,\)": lambda: pg.jvp(pg.sin, (pg.ones(2),), (pg.ones(3),)),
    "lose the derivative": lambda: pg.grad(lambda x: float(x))(1.0),
    "made outside it": lambda: pg.grad(lambda x: OUTSIDE.add_(x))(1.0),
    "nest pg.grad": lambda: pg.grad(lambda x: x.backward())(1.0),
    r"lengths \[2, 3\]": lambda: pg.vmap(pg.add)(pg.ones(2), pg.ones(3)),
    "does not match": lambda: pg.vmap(pg.add, (0,))(pg.ones(2), pg.ones(2)),
    "holds a batch": lambda: pg.vmap(lambda x: x if x > 0 else -x)(pg.ones(2)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        MISTAKES[message]()
