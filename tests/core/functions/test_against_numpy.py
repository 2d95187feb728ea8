"""Each expression is evaluated with `xp` as NumPy and as plugrad."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg

rng = np.random.default_rng(0)
FLOATS = {
    "v": rng.normal(size=4),
    "m": rng.normal(size=(3, 4)),
    "t": rng.normal(size=(2, 3, 4)),
}
OTHERS = {
    "i": np.array([[3, 1, 3], [0, -2, 1]], np.int8),
    "z": np.array([1 + 2j, -3j, 0.5, 0]),
    "odd": np.array([1.0, np.nan, -np.inf, 1.0, np.inf, 0.0]),
}

# Differentiable in v, m and t.
SMOOTH = [
    "xp.sort(t, axis=1)",
    "xp.sort(m, axis=None)",
    "xp.cumsum(t)",
    "xp.cumprod(t, 1)",
    "xp.cumulative_sum(m, axis=1, include_initial=True)",
    "xp.cumulative_prod(v, include_initial=True)",
    "xp.diff(t, 2, prepend=1.0, append=t[..., :2])",
    "xp.tensordot(t, m)",
    "xp.tensordot(t, m, axes=([2, 1], [1, 0]))",
    "xp.tensordot(v, m, axes=0)",
    "xp.dot(m, t.mT)",
    "xp.dot(t, v) + xp.dot(2, v[0])",
    "xp.vecdot(t, m, axis=-2)",
    "xp.outer(m, v)",
    "xp.diagonal(t, 1, 2, 0)",
    "xp.diagonal(m, -1)",
    "xp.trace(t, 1, 1, 2)",
    "xp.diag(v, -2)",
    "xp.tril(t, 1) + 2 * xp.triu(t, -1)",
    "xp.repeat(m, 2, axis=0)",
    "xp.repeat(v, [0, 3, 1, 2])",
    "xp.tile(m, (2, 1, 2))",
    "xp.tile(t, 2)",
    "xp.roll(t, (1, -5), axis=(0, 2))",
    "xp.roll(m, 5) + xp.roll(m, 1, axis=(0, 1)) + xp.roll(m, (1, 2), axis=1)",
    "xp.stack(xp.meshgrid(v, m[:, 0], v[:2]))",
    "xp.stack(xp.split(t, 2, axis=-1))",
    "xp.concat(xp.split(v, [3, 1, 9])[::-1])",
    "xp.concat(xp.array_split(m, 3, axis=1)[::-1], axis=1)",
    "xp.concat([v, m], axis=None)",
    "xp.stack(xp.unstack(t, axis=1), axis=-1)",
    "xp.moveaxis(t, (0, 1), (-1, 0))",
    "xp.flip(t, (0, -1))",
    "xp.expand_dims(m, (0, -1)).squeeze(0)",
    "xp.take(t, [[0, -1], [1, 1]], axis=1)",
    "xp.take_along_axis(t, xp.argsort(m)[None], axis=2)",
    "xp.pad(m, ((1, 0), (2, 3)))",
    "xp.pad(m, 1, constant_values=2.5)",
    "xp.pad(m, [[1], [2]], constant_values=((1, 2), (3, 4)))",
    *(f"xp.pad(m, (2, 6), {mode!r})" for mode in ("edge", "reflect", "symmetric", "wrap")),
    "xp.clip(m, v * 0.1 - 0.5, 0.7)",
    "xp.linspace(v, 3, 5) + xp.linspace(0, v, 5, endpoint=False)",
    "xp.var(t, (0, 2), ddof=1) + xp.std(t, (0, 2)) + xp.prod(m, 1)",
    "xp.hypot(m, v) + xp.logaddexp(m, 2) + xp.copysign(m, v)",
    "xp.abs(xp.vecdot(v * z, m + 1j))",
    "xp.abs(xp.cumprod(v + z) + xp.cumsum(v * z))",
    "xp.real(xp.sign(v + z) * (v + z) ** 2.5)",
    "xp.einsum('ij,kj', m, m)",
    "xp.einsum('ba', m)",
    "xp.einsum('ii', m[:, :3])",
    "xp.einsum('iji->j', t[:, :, :2])",
    "xp.einsum('...j,j->...', t, v)",
    "xp.einsum('i...,...->...i', t, m[:1])",
    "xp.einsum('bij,ij,j,k->kb', t, m, v, v)",
    "xp.einsum('ij,ij->ij', m[:, :1], m)",
    "xp.einsum(',i,->', v[0], v, 2.0)",
    "xp.einsum(t, [0, ..., 30], v, [30], [..., 0])",
]
EXACT = [
    "xp.sort(odd)",
    "xp.argsort(i, axis=0, stable=True)",
    "xp.searchsorted(xp.sort(odd), odd, side='right')",
    "xp.searchsorted(v, 0.1, sorter=xp.argsort(v))",
    "xp.cumsum(i, 0)",
    "xp.cumprod(i > 0)",
    "xp.diff(i > 0)",
    "xp.diff(i, 5)",
    "xp.diagonal(m, 7)",
    "xp.diag(i[0] > 1)",
    "xp.triu(i > 0)",
    "xp.einsum('ij,kj', i > 0, i < 0)",
    "xp.einsum('ij,jk', m[:, :0], m[:0])",
    "xp.einsum('ij->', i)",
    "xp.stack(xp.nonzero(i))",
    "xp.count_nonzero(z)",
    "xp.unique_all(i).inverse_indices",
    "xp.unique_all(i).indices",
    "xp.unique_counts(odd).counts",
    "xp.unique_inverse(odd).values",
    "xp.isclose(odd, odd * (1 + 1e-7), equal_nan=True)",
    "xp.nan_to_num(odd, posinf=9)",
    "xp.round(m * 100, -1) + xp.round(v, 2)",
    "xp.stack(divmod(i, -2))",
    "xp.arange(10, -3, -4)",
    "xp.arange(0.5, 2, 0.25)",
    "xp.eye(2, 4, k=1)",
    "xp.mean(i, 1)",
    "xp.any(i[:0], 0)",
]


def evaluate(expression, xp, floats):
    arrays = {name: xp.asarray(x) for name, x in {**floats, **OTHERS}.items()}
    return eval(expression, {"xp": xp, **arrays})


@pytest.mark.parametrize("expression", SMOOTH + EXACT)
def test_values(expression):
    expected = evaluate(expression, np, FLOATS)
    assert_allclose(evaluate(expression, pg, FLOATS).numpy(), expected, rtol=1e-12, strict=True)


@pytest.mark.extended
def test_values_under_jit_on_every_backend(backend):
    """In one graph, which compiles far sooner than a graph for each expression."""
    traceable = [e for e in SMOOTH + EXACT if "unique" not in e and "xp.nonzero" not in e]
    run = pg.jit(lambda floats: [evaluate(e, pg, floats) for e in traceable])
    results = run({name: pg.asarray(x) for name, x in FLOATS.items()})
    for expression, result in zip(traceable, results, strict=True):
        expected = evaluate(expression, np, FLOATS)
        assert_allclose(result.numpy(), expected, rtol=1e-12, strict=True, err_msg=expression)


@pytest.mark.parametrize("expression", SMOOTH)
def test_derivatives(expression):
    """Both modes give the finite difference. The conformance suite carries this to each backend."""
    rng = np.random.default_rng(1)
    direction = {name: rng.normal(size=x.shape) for name, x in FLOATS.items()}
    weights = rng.normal(size=np.shape(evaluate(expression, np, FLOATS)))

    def along(step, xp=pg):
        moved = {name: x + step * direction[name] for name, x in FLOATS.items()}
        return xp.sum(evaluate(expression, xp, moved) * weights)

    expected = (along(1e-6, np) - along(-1e-6, np)) / 2e-6
    assert_allclose(pg.grad(along)(0.0).item(), expected, rtol=1e-6)
    assert_allclose(pg.jvp(along, (0.0,), (1.0,))[1].item(), expected, rtol=1e-6)
    batch = pg.vmap(along)(pg.tensor([0.0, 0.01]))
    assert_allclose(batch.numpy(), [along(0.0, np), along(0.01, np)], rtol=1e-10)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("m + t.T", ValueError, r"add: shapes \(3, 4\) and \(4, 3, 2\) do not broadcast"),
        ("m @ m", ValueError, r"matmul: shapes \(3, 4\) and \(3, 4\)"),
        ("m.reshape(5, -1)", ValueError, r"cannot reshape \(3, 4\) into \(5, -1\)"),
        ("m.sum(2)", IndexError, "sum: axis 2 is out of bounds"),
        ("m.sum((1, -1))", ValueError, "axis is repeated"),
        ("m[:0].max(0)", ValueError, "max: cannot reduce an empty axis"),
        ("m & m", TypeError, "bitwise_and: is not defined for float64"),
        ("i + 1000", OverflowError, "1000"),
        ("i ** -i", ValueError, "negative integer powers"),
        ("xp.sort(z)", TypeError, "sort: complex numbers have no order"),
        ("xp.top_k(v, 5)", ValueError, "cannot take 5 elements"),
        ("xp.searchsorted(m, 1)", ValueError, "must be 1-d"),
        ("xp.cumulative_sum(m)", ValueError, "choose one"),
        ("xp.concat([m, v])", ValueError, "concat: shapes"),
        ("xp.stack([m, v])", ValueError, "stack: needs one or more arrays of one shape"),
        ("xp.split(v, 3)", ValueError, "does not divide into 3"),
        ("xp.repeat(v, [1, 2])", ValueError, "do not fit an axis of 4"),
        ("xp.repeat(v, -1)", ValueError, "non-negative integers"),
        ("xp.pad(m, -1)", ValueError, "pad: widths"),
        ("xp.pad(m, [(1, 1)] * 3)", ValueError, "pad: widths"),
        ("xp.pad(m, 1, 'mean')", ValueError, "pad: mode"),
        ("xp.tensordot(m, m, 1)", ValueError, "tensordot: axes"),
        ("xp.vecdot(m, v[:1])", ValueError, "differ along axis -1"),
        ("xp.einsum('ij,jk', m, m)", ValueError, "einsum: label 'j' has both length 4 and 3"),
        ("xp.einsum('ij,j', m)", ValueError, r"has 2 operand\(s\), got 1"),
        ("xp.einsum('i', m)", ValueError, "does not fit shape"),
        ("xp.einsum('ii', m)", ValueError, "unequal axes"),
        ("xp.einsum('i->ii', v)", ValueError, "must appear once"),
        ("xp.einsum('...j->j', m)", ValueError, "needs a '...'"),
        ("xp.einsum('i1', m)", ValueError, "letters"),
        ("xp.asarray('a')", TypeError, "cannot make a tensor from str"),
        ("xp.jit(xp.nonzero)(v)", pg.TraceError, "nonzero needs the value"),
    ],
)
def test_errors_name_their_cause(backend, expression, error, message):
    with pytest.raises(error, match=message):
        evaluate(expression, pg, FLOATS)


def test_descending_order_is_stable(backend):
    x = pg.tensor([[1, 0, 255, 1, 0]], pg.uint8)
    assert pg.argsort(x, descending=True).tolist() == [[2, 0, 3, 1, 4]]
    assert pg.sort(x, descending=True).tolist() == [[255, 1, 1, 0, 0]]
    values, indices = pg.top_k(x.T, 3, axis=0, largest=False)
    assert (values.tolist(), indices.tolist()) == ([[0], [0], [1]], [[1], [4], [0]])


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (pg.cumprod, [2.0, 0, 5], [1, 12, 0]),
        (pg.cumprod, [0.0, 3, 0, 2], [4, 0, 0, 0]),
        (lambda x: pg.top_k(x, 2).values * pg.tensor([10, 1]), [3.0, 9, 1, 4], [0, 10, 0, 1]),
        (lambda x: pg.top_k(-pg.log(x), 1, largest=False).values, [2.0, 0], [-0.5, 0]),
        (lambda x: pg.hypot(x, 0), [0.0, -2], [0, -1]),
        (lambda x: pg.logaddexp(x, -pg.inf), [1.0, 1000], [1, 1]),
        (lambda x: pg.nan_to_num(pg.sqrt(x)), [-1.0, 4], [0, 0.25]),
        (lambda x: pg.clip(x, 0, 1), [-1.0, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: pg.arange(x[0], 3, x[1]), [0.0, 1], [3, 3]),
        (pg.unique_values, [2.0, 1, 2], [1, 1, 0]),
    ],
)
@pytest.mark.on_jax("extended")
def test_gradients_at_zeros_kinks_and_infinities(backend, function, x, expected):
    assert pg.grad(lambda x: function(x).sum())(pg.tensor(x)).tolist() == expected


def test_floor_division_follows_the_standard_at_infinities(backend):
    x, y = pg.tensor([pg.inf, -1, 1, -0.0, 1, -7]), pg.tensor([2, pg.inf, 0, 3, 0.1, 2])
    assert str((x // y).tolist()) == "[inf, -0.0, inf, -0.0, 9.0, -4.0]"


def test_a_remainder_has_the_sign_of_the_divisor(backend):
    assert str((pg.tensor([-4.0, 4, 5]) % pg.tensor([2, -2, -2])).tolist()) == "[0.0, -0.0, -1.0]"


def test_einsum_avoids_large_intermediates():
    """From left to right this would build an outer product of 8 TB."""
    v = pg.ones(10**6)
    assert pg.einsum("i,j,i,j->", v, v, v, v).item() == 1e12


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16])
def test_half_precision_adds_up_in_float32(backend, dtype):
    x = pg.ones(4096, dtype)
    for total in (x.sum(), x.cumsum()[-1], x @ x, pg.vecdot(x, x), pg.einsum("i,i", x, x)):
        assert (total.dtype, total.item()) == (dtype, 4096)
