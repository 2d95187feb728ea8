import inspect
import re

import numpy as np
import pytest

import plugrad as pg


def test_gradcheck_accepts_right_derivatives():
    def function(tree, z, n):
        return pg.sin(tree["a"]) * abs(z) ** n, z * z.conj() * z

    inputs = ({"a": np.ones(2, np.float32)}, pg.asarray(1 + 2j), 2)
    assert pg.gradcheck(function, inputs, order=2)


@pytest.mark.parametrize(
    ("slope", "options", "message"),
    [
        (lambda y: 2.01 * y, {}, "the forward derivative by floating input 1"),
        (lambda y: 2.01 * y, {"modes": ["rev"]}, "the reverse derivative by floating input 1"),
        (lambda y: 2 * y.detach(), {"order": 2}, "forward over forward derivative"),
        (lambda y: y * np.nan, {}, "nan"),
    ],
)
def test_gradcheck_names_a_wrong_derivative(slope, options, message):
    function = pg.custom_jvp(lambda x, y: x + y * y)
    function.defjvps(lambda t, out, x, y: t, lambda t, out, x, y: t * slope(y))
    with pytest.raises(AssertionError, match=message):
        pg.gradcheck(function, (1.0, 3.0), **options)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (pg.sin, 1, "floating"),
        (lambda x: x.astype(pg.float32), 1.0, "float64"),
        (pg.log, -1.0, "not finite"),
        (lambda x: x * pg.random.normal(), 1.0, "random draws"),
    ],
)
def test_gradcheck_refuses_what_it_cannot_judge(function, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pg.gradcheck(function, x)


def length(x):
    y = x * x
    return pg.sqrt(y - x[0])


def test_detect_anomaly_names_the_op_and_the_line(backend, maybe_jit):
    place = rf"test_debug.py:{inspect.getsourcelines(length)[1] + 2}\n +return pg.sqrt"
    with pg.detect_anomaly(), pytest.raises(FloatingPointError, match=f"^sqrt made.*{place}"):
        pg.vmap(maybe_jit(length))(pg.asarray([[2.0], [0.5]]))


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda f, x: pg.grad(f)(x),
        lambda f, x: pg.jvp(f, (x,), (x,)),
        lambda f, x: f(x.requires_grad_()).backward(),
    ],
)
def test_detect_anomaly_blames_a_nan_derivative_on_the_forward_line(differentiate):
    def norm(x):
        return pg.sqrt(x * x)

    message = r"(?s)of (sqrt|multiply) made a NaN.*return pg.sqrt\(x \* x\)"
    with pg.detect_anomaly(), pytest.raises(FloatingPointError, match=message):
        differentiate(norm, pg.tensor(0.0))


def test_detect_anomaly_ignores_a_nan_that_is_given_or_discarded():
    with pg.detect_anomaly():
        assert np.isnan((pg.asarray([np.nan]) + 1).item())
        assert pg.grad(lambda x: pg.where(x > 0, pg.sqrt(x), x))(0.0).item() == 1
    assert np.isnan(pg.log(-1.0).item())


def test_the_tape_as_text():
    x = pg.tensor([1.0, 2.0], requires_grad=True)
    assert pg.to_text(pg.sin(x * 3) + x).splitlines() == [
        "graph(v0: float64[2]):",
        "  v1: float64[2] = multiply(v0, 3.0)",
        "  v2: float64[2] = sin(v1)",
        "  v3: float64[2] = add(v2, v0)",
        "  return v3",
    ]
    with pytest.raises(RuntimeError, match="does not require a gradient"):
        pg.to_text(x.detach())


def test_a_graph_shows_its_bodies_and_quotes_its_text():
    def step(c, x):
        pg.extend.raise_if(x < 0, ValueError, 'a "quoted" \\ message')
        return pg.tanh(c + x), None

    graph = pg.jit(lambda xs: pg.scan(step, 0.0, xs)[0]).graph(pg.ones(4000))
    assert re.search(
        r"loop\[.*length=4000.*\n    graph\((.*\n)+      v\d+: .* = tanh", pg.to_text(graph)
    )
    dot = pg.to_dot(graph)
    bare = re.sub(r'"(\\.|[^"\\])*"', "", dot)
    assert dot.startswith("digraph {") and "cluster" in dot and "quoted" in dot
    assert "quoted" not in bare and bare.count("{") == bare.count("}") == 2
    assert set(re.findall(r"(n\d+) ->", bare)) <= set(re.findall(r"(?m)^ +(n\d+) \[", bare))
