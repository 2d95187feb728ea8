"""A pattern holds every nonzero of the dense Jacobian, and for ordinary code no other place."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import linalg, sparse
from plugrad.sparse import control, detection
from tests.fuzz.programs import OPERATIONS, SHAPE, program, written

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(8, 12))
EDGES = np.array([[0, 3], [3, 7], [11, 2], [5, 5], [-2, 1]])
BAND = np.eye(12) - 2 * np.eye(12, k=3)


def places(matrix):
    return matrix.with_data(pg.ones(matrix.nnz)).toarray().numpy() != 0


def check(f, points, is_exact):
    nonzero = False
    for x in points:
        matrix = sparse.jacobian(f)(x)
        dense = pg.jacfwd(f)(x).numpy().reshape(matrix.shape)
        assert_allclose(matrix.toarray().numpy(), dense, rtol=1e-9, atol=1e-12)
        nonzero |= dense != 0
    if is_exact:
        assert_array_equal(places(matrix), nonzero)


@pg.custom_vjp
def mirrored(x):
    """Its rule has another structure than its value."""
    return x


mirrored.defvjp(lambda x: (x, None), lambda _, g: (g[::-1],))


@pg.custom_jvp
def with_a_branching_rule(x):
    return abs(x)


with_a_branching_rule.defjvps(lambda t, _, x: pg.cond(x > 0, lambda: t, lambda: -t).detach())


def without_grad(x):
    with pg.no_grad():
        total = x.sum()
    return x * total


def blocks(x):
    return x.reshape(3, 2, 2) + 4 * pg.eye(2)


EXACT = {
    "broadcasting": lambda x: x[:3, None] * pg.sin(x[8:]),
    "movement": lambda x: pg.concat([x.reshape(3, 4).T[::-2].ravel(), pg.roll(x, 2)[:3]]),
    "padding": lambda x: pg.pad(x, (2, 1))[1:] + pg.tile(x[:7], 2),
    "window written": lambda x: written(x, slice(1, 7, 2), x[9:] ** 2),
    "rows written": lambda x: written(x, np.array([2, 0, 2]), x[9:] ** 2),
    "gather": lambda x: x[EDGES].prod(axis=1),
    "computed indices": lambda x: x[(pg.arange(12) * 5 + 1) % 12] * x,
    "scatter": pg.grad(lambda x: (x[EDGES].sum(axis=1) ** 3).sum()),
    "reductions": lambda x: x.reshape(3, 4).var(axis=0) + pg.logsumexp(x.reshape(3, 4), 0),
    "cumulative": lambda x: pg.cumsum(x.reshape(3, 4), 1) + pg.cumprod(x.reshape(3, 4), 0),
    "constant matrix": lambda x: BAND @ x**2 + pg.sin(x) @ BAND,
    "matrix of constants": lambda x: (pg.eye(4) + pg.eye(4, k=1)) @ x.reshape(4, 3),
    "stacked products": lambda x: blocks(x) @ blocks(x**2),
    "einsum": lambda x: pg.einsum("bij,bj->bi", blocks(x), x[:6].reshape(3, 2)),
    "sparse product": lambda x: sparse.csr_array(BAND) @ x**2,
    "sparse values": lambda x: sparse.diags_array([x, x[1:]], offsets=[0, 1]) @ x,
    "sparse solve": lambda x: sparse.spsolve(sparse.csr_array(BAND + 0.3 * BAND.T), x),
    "triangle": lambda x: pg.tril(x.reshape(3, 4)),
    "convolution": lambda x: F.conv1d(x.reshape(1, 1, 12), x[:3].reshape(1, 1, 3), stride=2),
    "pooling": lambda x: F.avg_pool2d(x.reshape(1, 1, 3, 4), 2, 1),
    "maxima": lambda x: F.max_pool1d(x.reshape(1, 1, 12), 2),
    "inverses": lambda x: linalg.inv(blocks(x)) * linalg.det(blocks(x))[:, None, None] ** 2,
    "Fourier": lambda x: abs(pg.fft.rfft(x.reshape(4, 3))),
    "where": lambda x: pg.where(x > 0, x, x[::-1] ** 2),
    "cond": lambda x: pg.cond(x[0] > 0, pg.sin, lambda x: pg.roll(x, 1), x),
    "no derivative": lambda x: x * x.sum().detach() * pg.floor(x.max() + 9) + without_grad(x),
    "custom rule": mirrored,
    "batched rule": pg.vmap(with_a_branching_rule),
    "checkpoint": pg.checkpoint(pg.jit(lambda x: x[1:] * x[:-1])),
    "nothing": pg.floor,
}
LOOPS = {
    "short memory": lambda x: pg.scan(lambda last, row: (row, last * row), 1.0, x)[1],
    "backwards": lambda x: pg.scan(lambda last, row: (row, last * row), x[3], x, reverse=True)[1],
    "elements": lambda x: pg.scan(lambda _, edge: (None, x[edge].prod()), None, EDGES)[1],
    "last": lambda x: pg.scan(lambda last, row: (row**2, None), 1.0, x)[0],
}
OTHERS = {
    "long memory": lambda x: pg.scan(lambda c, row: (c * row, c), 1.0, pg.tile(x, 2))[1],
    "counter": lambda x: pg.scan(lambda i, row: (i + 1, x[11 - i] * row), 0, x)[1],
    "stencil": lambda x: pg.scan(lambda u, _: (u * pg.roll(u, 1), None), x, pg.arange(3))[0],
}


@pytest.mark.parametrize("name", EXACT)
def test_ordinary_code_has_its_exact_pattern(name):
    check(EXACT[name], POINTS if name in ("where", "cond", "maxima") else POINTS[:1], True)


@pytest.mark.parametrize("name", LOOPS | OTHERS)
@pytest.mark.parametrize("way", ["step by step", "side by side", "at any step"])
def test_a_scan_of_any_length(name, way, monkeypatch, request):
    detection._findings.cache_clear()
    request.addfinalizer(detection._findings.cache_clear)
    if way != "step by step":
        monkeypatch.setattr(control, "_MOST_UNROLLED", 0)
    if way == "at any step":
        monkeypatch.setattr(control, "_MOST_SIDE_BY_SIDE", 0)
    is_exact = way == "step by step" or (way == "side by side" and name in LOOPS)
    check((LOOPS | OTHERS)[name], POINTS[:1], is_exact)


@pytest.mark.parametrize("max_steps", [None, 5])
def test_a_while_loop_may_take_any_number_of_steps(max_steps):
    def f(x, steps):
        def step(state):
            return state[0] + 1, pg.sin(pg.roll(state[1], 1, axis=1))

        start = 0.0, x.reshape(4, 3)
        return pg.while_loop(lambda state: state[0] < steps, step, start, max_steps=max_steps)[1]

    matrix = sparse.jacobian(f)(POINTS[0], pg.tensor(1.0))
    assert_array_equal(places(matrix), np.kron(np.eye(4), np.ones((3, 3))))


def test_a_root_has_the_structure_of_its_equation():
    def f(a):
        return pg.custom_root(lambda x: x**3 - a[1:] * a[:-1], a[1:], lambda *_: 1 + a[1:] ** 2)

    check(f, POINTS[:1], True)


def test_indices_that_depend_on_the_argument_may_point_anywhere():
    def f(x):
        rows = x.reshape(4, 3)
        return rows[pg.argsort(rows[:, 0])]

    check(f, POINTS[:2], False)
    assert_array_equal(places(sparse.jacobian(f)(POINTS[0])), np.tile(np.eye(3), (4, 4)))


@pytest.mark.parametrize(
    "f",
    [
        pg.sort,
        pg.vmap(lambda row: row * row[row.argmax()]),
        pg.vmap(lambda row: written(row, row.argmin(), row.prod())),
        pg.grad(lambda x: (pg.top_k(x, 2).values.prod(axis=1) ** 2).sum()),
    ],
)
def test_but_only_within_their_own_row(f):
    check(f, POINTS[:2].reshape(2, 4, 3), False)
    matrix = sparse.jacobian(f)(POINTS[0].reshape(4, 3))
    assert_array_equal(places(matrix), np.kron(np.eye(4), np.ones((3, 3))))


def test_a_bad_index_in_a_branch_that_is_not_taken():
    def f(x):
        return pg.cond(x[0] > 9, lambda: x[pg.arange(12) + 1], lambda: x)

    assert sparse.jacobian(f)(POINTS[0]).diagonal().tolist() == [1] * 12


def check_among_others(f):
    """Two copies side by side, so that a wrong pattern has columns to mix up."""
    x = np.sin(np.arange(24.0) ** 2).reshape(2, *SHAPE)
    check(lambda x: pg.stack([f(x[0]), f(x[1])]), [x], False)


@pytest.mark.extended
@pytest.mark.parametrize("number", range(len(OPERATIONS)))
def test_every_op(number):
    check_among_others(lambda x: OPERATIONS[number](x, pg.cos(x[::-1])))


@pytest.mark.parametrize(
    "seed", [*range(2, 7), *(pytest.param(n, marks=pytest.mark.extended) for n in range(7, 40))]
)
def test_random_programs(seed):
    check_among_others(program(seed, length=2, operations=OPERATIONS))


@pytest.mark.parametrize("kind", [np.array, pg.tensor])
@pytest.mark.parametrize("is_in_loop", [False, True])
def test_indices_are_read_and_never_stale(kind, is_in_loop, maybe_jit):
    edges = kind(EDGES)

    def entries(x):
        ends = edges[:, 1]
        matrix = sparse.jacobian(lambda x: x[edges[:, 0]] * x[ends])(x)
        return matrix.toarray(), matrix.with_data(pg.ones(matrix.nnz)).sum()

    def in_loop(x):
        return [y[0] for y in pg.scan(lambda _, x: (None, entries(x)), None, x[None])[1]]

    function, x = maybe_jit(in_loop if is_in_loop else entries), pg.asarray(POINTS[0])
    for change, expected in [(5, 9), (5, 9), (6, 10)]:
        edges[3, 1] = change
        dense, count = function(x)
        assert count == expected
        assert_allclose(dense.numpy(), pg.jacfwd(lambda x: x[edges].prod(axis=1))(x).numpy())


def test_indices_that_are_arguments_of_jit_or_vmap_are_unknown():
    derivative = sparse.jacobian(lambda x, rows: x[rows] ** 2)
    x, batch = pg.asarray(POINTS[0]), pg.tensor([[0, 1], [7, 3]])
    jitted = pg.jit(derivative)
    mapped = pg.vmap(lambda rows: derivative(x, rows).toarray())(batch)
    for rows, dense in zip(batch, mapped, strict=True):
        assert (derivative(x, rows).nnz, jitted(x, rows).nnz) == (2, 24)
        assert_allclose(jitted(x, rows).toarray().numpy(), dense.numpy())
        assert_allclose(derivative(x, rows).toarray().numpy(), dense.numpy())


def test_indices_that_a_jitted_function_replaces():
    class Walker:
        rows = pg.tensor([0, 1])

    def step(x):
        matrix = sparse.jacobian(lambda x: x[walker.rows])(x)
        walker.rows = walker.rows + 1
        return matrix.toarray().argmax(axis=1)

    walker, jitted = Walker(), pg.jit(step)
    assert [jitted(POINTS[0]).tolist() for _ in range(4)] == [[i, i + 1] for i in range(4)]


def test_a_loop_that_writes_to_the_indices_is_an_error():
    rows = pg.tensor([0, 1])

    def step(_, x):
        matrix = sparse.jacobian(lambda x: x[rows])(x)
        rows.add_(1)
        return None, matrix.data

    with pytest.raises(ValueError, match="changes the indices"):
        pg.scan(step, None, POINTS)


def test_the_zeros_of_an_array_are_used_but_not_those_of_a_tensor(maybe_jit):
    array, tensor, x = BAND.copy(), pg.tensor(BAND), pg.asarray(POINTS[0])
    derivative = maybe_jit(sparse.jacobian(lambda x: array @ x))
    assert derivative(x).nnz == 21
    array[11, 0] = 3
    assert_array_equal(derivative(x).toarray().numpy(), array)
    assert maybe_jit(sparse.jacobian(lambda x: tensor @ x))(x).nnz == 144


def test_new_numbers_need_no_new_pattern():
    derivative = sparse.jacobian(lambda x, p, q: pg.where(p > 0, p * x, q * x[::-1]))
    first, second = (derivative(x, float(x[0]), x**2) for x in POINTS[:2] * [[1], [-1]])
    assert first.indices is second.indices and first.nnz == 24
