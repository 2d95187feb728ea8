"""`custom_jvp`, `custom_vjp` and `pure_callback`. See also test_composition.py."""

import functools

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import plugrad as pg


def slope_by_jvp(function):
    return lambda x: pg.jvp(function, (x,), (pg.ones_like(x),))[1]


def slope_by_tape(function):
    def slope(x):
        x = pg.tensor(x, requires_grad=True)
        function(x).backward()
        return x.grad

    return slope


@pg.custom_jvp
def softplus(x):
    return pg.log(1 + pg.exp(x))


softplus.defjvps(lambda t, result, x: t * pg.sigmoid(x))


@pytest.mark.parametrize("slope", [pg.grad, slope_by_jvp, slope_by_tape])
def test_a_rule_replaces_an_unstable_derivative(slope, backend, maybe_jit):
    assert slope(maybe_jit(softplus))(1000.0).item() == 1


def test_one_function_has_both_rules_and_vmap_keeps_them(maybe_jit):
    @pg.custom_jvp
    @pg.custom_vjp
    def f(w, x):
        return pg.round(w * x)

    f.defjvp(lambda primals, tangents: (f(*primals), 2 * tangents[1]))
    f.defvjp(lambda w, x: (f(w, x), x), lambda x, g: (g * x, 3 * g))
    mapped = maybe_jit(pg.vmap(pg.vmap(f, (None, 0)), (None, 0)))
    xs = pg.asarray([[1.0, 2.0], [3.0, 4.0]])
    assert slope_by_jvp(lambda x: mapped(1.0, x))(xs).tolist() == [[2, 2], [2, 2]]
    dw, dx = pg.grad(lambda w, x: mapped(w, x).sum(), (0, 1))(1.0, xs)
    assert (dw.item(), dx.tolist()) == (10, [[3, 3], [3, 3]])


def test_a_nonlinear_backward_rule_with_other_arguments(maybe_jit):
    @functools.partial(pg.custom_vjp, nondiff_argnums=(0,))
    def clip_gradient(limit, tree, unused=1.0):
        return tree["x"]

    clip_gradient.defvjp(
        lambda limit, tree, unused: (tree["x"], None),
        lambda limit, _, g: ({"x": pg.clip(g, -limit, limit), "n": None}, None),
    )
    gradient = maybe_jit(pg.grad(lambda x, limit: 9 * clip_gradient(limit, tree={"x": x, "n": 1})))
    assert [gradient(1.0, limit).item() for limit in (2, 3.0, pg.tensor(4.0))] == [2, 3, 4]


def test_a_rule_sees_state_as_it_is_at_the_call(maybe_jit):
    number, tensor = 2.0, pg.tensor(1.0)
    reverse = pg.custom_vjp(lambda x: x)
    reverse.defvjp(lambda x: (x, None), lambda _, g: (-number * tensor * g,))
    gradient = maybe_jit(pg.grad(reverse))
    assert gradient(1.0).item() == -2
    number = 3.0
    assert gradient(1.0).item() == -3
    tensor.fill_(10)
    assert gradient(1.0).item() == -30


@pytest.mark.parametrize("slope", [pg.grad, slope_by_jvp, slope_by_tape])
def test_closed_over_tensors_are_differentiated_as_usual(slope):
    def outer(w):
        inner = pg.custom_jvp(lambda x: x * w)
        inner.defjvps(lambda t, result, x: 100 * t)
        return inner(w + 1)

    assert slope(outer)(2.0).item() == 100 + 3


@pg.custom_jvp(nondiff_argnums=0)
def bessel(n, x):
    return pg.pure_callback(functools.partial(scipy.special.jv, n), x, x)


@bessel.defjvp
def _(n, primals, tangents):
    (x,), (t,) = primals, tangents
    return bessel(n, x), t * (bessel(n - 1, x) - bessel(n + 1, x)) / 2


def test_a_recursive_rule_around_host_code_gives_every_order(maybe_jit):
    x = np.array([0.5, 2.0])
    third = maybe_jit(pg.vmap(pg.grad(slope_by_jvp(pg.grad(lambda x: bessel(1, x))))))
    assert_allclose(third(x).numpy(), scipy.special.jvp(1, x, 3))


def test_an_implicit_derivative_solves_once():
    @pg.custom_vjp
    def root(a):
        return pg.while_loop(lambda x: abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, a)

    root.defvjp(lambda a: (root(a),) * 2, lambda x, g: (g / (2 * x),))
    assert_allclose(pg.grad(pg.grad(root))(4.0).item(), -1 / 32)
    assert pg.to_text(pg.jit(pg.grad(root)).graph(4.0)).count("loop[") == 1


def with_bwd(bwd):
    function = pg.custom_vjp(lambda x, y: x + y)
    function.defvjp(lambda x, y: (x + y, None), bwd)
    return pg.grad(lambda x: function(x, x).sum())(pg.ones(2))


MISTAKES = {
    "call defjvp or defvjp": lambda: pg.custom_jvp(pg.sin)(1.0),
    "must have the structure": lambda: with_bwd(lambda _, g: g),
    r"has shape \(\)": lambda: with_bwd(lambda _, g: (g, g.sum())),
    "cannot draw": lambda: with_bwd(lambda _, g: (g, g * pg.random.normal())),
    "nondiff_argnums": lambda: softplus("one"),
    "custom_jvp or custom_vjp": lambda: pg.grad(lambda x: pg.pure_callback(np.sin, x, x))(1.0),
    r"expected shape \(2,\)": lambda: pg.pure_callback(np.sum, np.empty(2), np.ones(2)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        MISTAKES[message]()


def test_a_rule_may_apply_its_own_function_to_the_tangents(backend, maybe_jit):
    @pg.custom_jvp
    def solve(a, b):
        return b / a

    @solve.defjvp
    def rule(primals, tangents):
        x = solve(*primals)
        return x, solve(primals[0], tangents[1] - tangents[0] * x)

    double = pg.custom_jvp(lambda x: 2 * x)
    double.defjvp(lambda primals, tangents: (double(*primals), double(*tangents)))
    assert maybe_jit(pg.grad(double))(3.0).item() == 2
    assert [g.item() for g in maybe_jit(pg.grad(solve, (0, 1)))(2.0, 8.0)] == [-2, 0.5]
    assert maybe_jit(pg.grad(pg.grad(solve)))(2.0, 8.0).item() == 2
    assert pg.grad(lambda x: pg.vmap(double)(x).sum())(pg.ones(2)).tolist() == [2, 2]
