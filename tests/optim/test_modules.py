"""Each first-order module against its formula, alone and in random nested chains."""

import random

import numpy as np
import pytest
import scipy.special

import plugrad as pg
from plugrad.optim import modules as m

U = np.array([-0.8, -0.3, 0.2, 0.6])

FORMULAS = {
    m.Add: lambda u, v: u + v,
    m.Sub: lambda u, v: u - v,
    m.RSub: lambda u, v: v - u,
    m.Mul: lambda u, v: u * v,
    m.Div: lambda u, v: u / v,
    m.RDiv: lambda u, v: v / u,
    m.Pow: lambda u, v: u**v,
    m.RPow: lambda u, v: v**u,
    m.Subtract: lambda u, a, b: a - b,
    m.Divide: lambda u, a, b: a / b,
    m.Power: lambda u, a, b: a**b,
    m.Lerp: lambda u, end, w: u + w * (end - u),
    m.Interpolate: lambda u, a, b, w: a + w * (b - a),
    m.Sum: lambda u, a, b, c: a + b + c,
    m.Mean: lambda u, a, b, c: (a + b + c) / 3,
    m.Product: lambda u, a, b: a * b,
    m.MagnitudePower: lambda u, p: np.sign(u) * abs(u) ** p,
    m.AddMagnitude: lambda u, v: u + v * np.where(u < 0, -1, 1),
    m.Reciprocal: lambda u: 1 / u,
    m.Negate: lambda u: -u,
    m.Sign: lambda u: np.sign(u),
    m.Abs: lambda u: abs(u),
    m.Sin: lambda u: np.sin(u),
    m.Cos: lambda u: np.cos(u),
}
NUMPY_NAMES = "abs sign sin cos tan asin acos atan sinh cosh tanh log log1p log2 log10 exp"
NAMED = {name: getattr(np, name) for name in NUMPY_NAMES.split()} | {
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "copy": np.copy,
    "zero": np.zeros_like,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the formulas may give NaN


def updates(module, gradients, params=None):
    """What `module` makes of each gradient in turn."""
    gradients = [pg.tree_map(pg.asarray, grad) for grad in gradients]
    params = gradients[0] if params is None else params
    state, results = module.init(params), []
    for grad in gradients:
        update, state = module.update(grad, state, params)
        results.append(update)
    return results


def assert_close(ours, expected, rtol=1e-12):
    pg.tree_map(lambda a, b: np.testing.assert_allclose(a.numpy(), b, rtol, 1e-14), ours, expected)


@pytest.mark.on_jax("extended")
def test_each_operation_alone(backend, maybe_jit):
    cases = [(m.Operation(name), function(U)) for name, function in NAMED.items()]
    cases.append((m.Operation(lambda u: u * 3), U * 3))
    for kind, formula in FORMULAS.items():
        count = formula.__code__.co_argcount - 1
        for operands, values in [
            ([2, 0.5, 3.0], [2.0, 0.5, 3.0]),
            ([m.Cos(), [m.Abs(), m.Add(1)], []], [np.cos(U), abs(U) + 1, U]),
        ]:
            cases.append((kind(*operands[:count]), formula(U, *values[:count]) + 0 * U))
    results = maybe_jit(lambda u: [updates(module, [u])[0] for module, _ in cases])(pg.tensor(U))
    for result, (module, expected) in zip(results, cases, strict=True):
        np.testing.assert_allclose(
            result.numpy(), expected, 1e-12, err_msg=repr(module), strict=True
        )


def random_module(rng, depth):
    """A module, and a NumPy function with the same state that does the same."""
    if rng.random() < 0.25:
        buffer = np.zeros_like(U)

        def heavy_ball(u):
            buffer[:] = 0.5 * buffer + u
            return buffer.copy()

        return m.HeavyBall(0.5), heavy_ball
    kind, formula = rng.choice(list(FORMULAS.items()))
    operands = [random_operand(rng, depth - 1) for _ in range(formula.__code__.co_argcount - 1)]
    module = kind(*(operand for operand, _ in operands))
    return module, lambda u: formula(u, *(f(u) for _, f in operands)) + np.zeros_like(u)


def random_chain(rng, depth):
    links = [random_module(rng, depth) for _ in range(rng.randrange(4))]

    def run(u):
        for _, function in links:
            u = function(u)
        return u

    return [module for module, _ in links], run


def random_operand(rng, depth):
    if depth == 0 or rng.random() < 0.4:
        number = np.float64(rng.choice([0.7, 2.0, 3.0]))
        return number, lambda u: number
    return rng.choice([random_module, random_chain])(rng, depth)


def test_random_nested_chains(backend, maybe_jit):
    rng, gradients = random.Random(0), [U + 1, U[::-1] + 1.5]
    chains = [random_chain(rng, depth=3) for _ in range(15 if maybe_jit is pg.jit else 100)]
    modules = [m.Chain(*links) for links, _ in chains]
    results = maybe_jit(lambda grads: [updates(module, grads) for module in modules])(gradients)
    compared = 0
    for result, (_, formula) in zip(results, chains, strict=True):
        expected = [formula(grad) for grad in gradients]
        compared += np.isfinite(expected).all()
        assert_close(result, expected, rtol=1e-7)
    assert compared > len(chains) / 2


def test_zeros_and_non_finite_elements(backend):
    for module, u, expected in [
        (m.AddMagnitude(0.5), [-3, 0, 2], [-3.5, 0.5, 2.5]),
        (m.AddMagnitude(0.5, add_to_zero=False), [-3, 0, 2], [-3.5, 0, 2.5]),
        (m.MagnitudePower(-1), [-4, 0, 2], [-0.25, 0, 0.5]),
        (m.NanToNum(1, 2, 3), [np.nan, np.inf, -np.inf], [1, 2, 3]),
        (m.Normalize(), [0, 0, 0], [0, 0, 0]),
        (m.ClipNorm(1), [0, 0, 0], [0, 0, 0]),
    ]:
        assert updates(module, [np.array(u, float)])[0].tolist() == expected


def test_methods_without_state(backend):
    a, b = np.array([3.0, 0.0]), np.array([-4.0, 12.0])
    for module, expected in [
        (m.ClipNorm(6.5), (a / 2, b / 2)),
        (m.ClipNorm(20), (a, b)),
        (m.ClipNorm(8, norm_type=1, per_tensor=True), (a, b / 2)),
        (m.ClipValue(3.5), (a, np.array([-3.5, 3.5]))),
        (m.Normalize(26), (2 * a, 2 * b)),
        (m.Normalize(norm_type=np.inf, per_tensor=True), (a / 3, b / 12)),
        (m.WeightDecay(0.5), (1.5 * a, 1.5 * b)),
        (
            m.Graft(m.Sign(), [], per_tensor=False),
            (13 / 3**0.5 * np.sign(a), 13 / 3**0.5 * np.sign(b)),
        ),
        (m.Graft(m.Sign(), m.Mul(2)), (2 * a, 320**0.5 * np.sign(b))),
        (m.Chain(m.Abs(), m.Cautious()), (2 * a, np.array([0, 24]))),
        (m.Chain(m.Abs(), m.Cautious(normalize=False)), (a, np.array([0, 12]))),
    ]:
        assert_close(updates(module, [(a, b)]), [expected])


def test_methods_with_state(backend):
    for module, gradients, expected in [
        (m.HeavyBall(0.5), [4, 2, 1], [4, 4, 3]),
        (m.Nesterov(0.5), [4, 2, 1], [6, 4, 2.5]),
        (m.EMA(0.5), [4, 2, 1], [2, 2, 1.5]),
        (m.EMA(0.5, debias=True), [4, 4, 4], [4, 4, 4]),
        (m.Chain(m.Accumulate(2), m.HeavyBall(0.5)), [1, 3, 5, 7], [0, 2, 0, 7]),
        (m.Accumulate(2, mean=False), [1, 3, 5], [0, 4, 0]),
        (m.Chain(m.SkipNonFinite(), m.HeavyBall(0.5)), [4, np.nan, np.inf, 2], [4, 0, 0, 4]),
    ]:
        assert [u.item() for u in updates(module, map(float, gradients))] == expected


def test_a_missing_gradient_leaves_its_state_alone(backend):
    params = {"a": pg.tensor(1.0), "b": pg.tensor(1.0)}
    gradients = [{"a": 4.0, "b": 4.0}, {"a": None, "b": 2.0}, {"a": 2.0, "b": None}]
    expected = [{"a": 4, "b": 4}, {"a": 0, "b": 4}, {"a": 4, "b": 0}]
    assert_close(updates(m.HeavyBall(0.5), gradients, params), expected)


def test_soap_is_adam_in_the_eigenbasis(backend):
    first, *rest = gradients = np.random.default_rng(0).normal(size=(4, 3, 3))
    left, _, right = np.linalg.svd(first)
    mean, square = 0.1 * left.T @ first @ right.T, 0.2 * (left.T**2) @ first**2 @ (right.T**2)
    expected = [first / (abs(first) + 1e-8)]
    for count, grad in enumerate(rest, 2):
        rotated = left.T @ grad @ right.T
        mean, square = 0.9 * mean + 0.1 * rotated, 0.8 * square + 0.2 * rotated**2
        step = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.8**count)) + 1e-8)
        expected.append(left @ step @ right)
    assert_close(updates(m.SOAP((0.9, 0.8)), gradients), expected, rtol=1e-9)
    unrotated = updates(m.SOAP((0.9, 0.8), max_dim=2), gradients)
    assert_close(unrotated, [u.numpy() for u in updates(m.Adam((0.9, 0.8)), gradients)])


@pytest.mark.on_jax("extended")
def test_differentiating_through_a_chain(backend, maybe_jit):
    def final_loss(lr, beta):
        chain = m.Chain(m.ClipNorm(1.0), m.Adam((beta, 0.9)), m.LR(lr))
        x = pg.tensor([1.0, -2.0, 0.0])  # the last element's gradient is always 0
        state = chain.init(x)
        for _ in range(3):
            update, state = chain.update(4 * x**3, state, x)
            x = x - update
        return (x**4).sum()

    h = 1e-6
    expected = [
        (final_loss(0.3 + a, 0.8 + b) - final_loss(0.3 - a, 0.8 - b)).item() / (2 * h)
        for a, b in [(h, 0), (0, h)]
    ]
    assert_close(list(maybe_jit(pg.grad(final_loss, (0, 1)))(0.3, 0.8)), expected, rtol=1e-6)


def test_mistakes_are_named():
    x = pg.ones(2)
    for mistake, message in [
        (lambda: m.Operation("cube"), "unknown operation 'cube'.* abs, acos"),
        (lambda: m.Chain(m.Adam), r"write Adam\(\)"),
        (lambda: m.Chain(0.1), "expected an update module"),
        (lambda: m.Add("1"), "expected an update module"),
        (lambda: m.Add(x), "must be a scalar"),
        (lambda: m.Mean(), "at least one operand"),
        (lambda: m.Accumulate(0), "steps must be an integer of at least 1"),
        (lambda: m.Split(([x], m.Adam())).init([x]), "must select by a test"),
        (lambda: m.Abs().update(pg.ones(3), {}, x), r"shape \(3,\), its parameter \(2,\)"),
        (lambda: m.Adam().init({}), "no parameters"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()
