"""Slices, transposes and reshapes share their elements, as in NumPy and PyTorch."""

import contextlib
import copy
import gc
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import plugrad as pg
from plugrad import _internal, nn

START = np.linspace(-1, 1, 12).reshape(3, 4)


def clear(part):
    part[...] = 0


def function_of(statement, **names):
    """`statement` as a function of `u`."""
    scope = {"np": np, "nn": nn, "clear": clear, "jit": lambda function: function} | names
    exec(f"def function(u):\n    {statement}", scope)
    return scope["function"]


@pytest.mark.parametrize(
    "statement",
    [
        "np.add.at(u[:, 0], [0, 1], 5.0)",
        "inner = u[1:-1]; inner += 10",
        "for row in u: row *= 2",
        "first, *rest = u; first -= 1",
        "np.copyto(u[:2], 0)",
        "np.multiply(u[1], 3, out=u[0])",
        "clear(u[0])",
        "jit(clear)(u[0])",
        "u[1:-1] += 1; u[0, 0] *= 2; u[1:] = u[:-1]",
        "row = u[0]; u += 1; u[1] = row",
        "row = u[0].copy(); row += 1",
        "total = u[0, 0]; total += u[1, 1]; kept = u[0, 0]; u[0, 0] = 1; u[1, 1] = kept",
        "flat = u.flatten(); flat[0] = 1; flat += 1",
        "y = (u + 1).reshape(-1); y += 1",
        "y = u.T.reshape(-1); y += 1",
        "y = (u + 1).T; y += 1; y.reshape(-1)[0] = 5; u[...] = y.T",
        "y = (u + 1).T; y += 1; y.T.reshape(-1)[0] = 5; u[...] = y.T",
        "y = u[[0, 1]]; y *= 2",
        "y = np.sort(u); y += 1; y = np.roll(u, 0); y += 1; y = np.tile(u, 1); y += 1",
        "y = np.array(u, like=u); y += 1; y = np.copy(u); y += 1; y = np.repeat(u, 1); y += 1",
    ],
)
@pytest.mark.on_jax("extended")
def test_a_write_reaches_what_it_does_in_numpy(statement, backend, maybe_jit):
    u, expected = pg.tensor(START), START.copy()
    ours = maybe_jit(function_of(statement, jit=pg.jit))
    for _ in range(2):
        ours(u)
        function_of(statement)(expected)
        np.testing.assert_allclose(u.numpy(), expected)


@pytest.mark.parametrize(
    "statement",
    [
        "u[0].data.zero_()",
        "u.data[0].zero_()",
        "u[0, 0].zero_()",
        "u[0][1].add_(1)",
        "[u[i].zero_() for i in (0, 2)]",
        "for part in u.chunk(3): nn.init.zeros_(part)",
        "u.detach().mul_(2)",
        "u.flatten().add_(1)",
        "u.diagonal().fill_(9)",
        "u.view(-1).add_(1)",
        "u.T.unsqueeze(0).clamp_(max=0)",
        "u.contiguous().add_(1)",
        "u.T.contiguous().add_(1)",
        "u.T.flatten().add_(1)",
        "u.flip(0).zero_()",
    ],
)
@pytest.mark.on_jax("extended")
def test_a_write_reaches_what_it_does_in_pytorch(statement, backend, maybe_jit):
    torch = pytest.importorskip("torch")
    u, expected = pg.tensor(START), torch.tensor(START)
    ours = maybe_jit(function_of(statement))
    for _ in range(2):
        ours(u)
        function_of(statement, nn=torch.nn)(expected)
        np.testing.assert_allclose(u.numpy(), expected.numpy())


def test_the_gradient_of_a_scatter_into_a_column(backend, maybe_jit):
    def total(x):
        forces = np.zeros((2, 2), like=x)
        np.add.at(forces[:, 0], [0, 1], x)
        return forces.sum()

    assert maybe_jit(pg.grad(total))(pg.ones(2)).tolist() == [1, 1]


def test_parts_of_complex_numbers(backend, maybe_jit):
    def turn(z):
        real, imag = z.real, z.imag
        real += imag
        imag[0] = 7
        return z

    assert maybe_jit(turn)(pg.tensor([1 + 2j, 3j])).tolist() == [3 + 7j, 3 + 3j]


def test_a_view_follows_training_and_outlives_a_backward_pass():
    w = pg.ones(4, requires_grad=True)
    half, optimizer = w[:2], pg.optim.SGD([w], lr=0.25)
    for _ in range(2):
        (half * half).sum().backward()
    optimizer.step()
    assert half.tolist() == [0, 0] and w.tolist() == [0, 0, 1, 1]
    with pytest.raises(RuntimeError, match="leaf"):
        half += 1


def test_a_detached_view_has_a_history_of_its_own(maybe_jit):
    x, y = pg.ones(2, requires_grad=True), pg.ones(2, requires_grad=True)

    def step():
        doubled = x * 2
        detached = doubled.detach()
        detached += 3 * y
        (doubled + 10 * detached).sum().backward()
        return doubled.detach()

    assert maybe_jit(step)().tolist() == [5, 5]
    assert (x.grad.tolist(), y.grad.tolist()) == ([2, 2], [30, 30])


def test_a_view_can_be_a_leaf(maybe_jit):
    data = pg.ones((2, 2))
    row = data[0].requires_grad_()
    data *= 3
    maybe_jit(lambda row: (row * row).sum().backward())(row)
    assert row.is_leaf and row.grad.tolist() == [6, 6] and not data.requires_grad


def test_loop_bodies_write_through_views(backend, maybe_jit):
    def total(x):
        u = pg.zeros(3)
        tail = u[1:]
        pg.scan(lambda carry, step: (carry, tail.add_(step * x).sum()), None, pg.arange(3.0))
        pg.cond(x > 0, lambda: tail.mul_(2).sum(), lambda: tail.sum())
        return u.sum()

    assert [x.item() for x in maybe_jit(pg.value_and_grad(total))(2.0)] == [24, 12]


def test_a_position_in_a_tensor_is_like_an_int(backend, maybe_jit):
    u = pg.ones((2, 2))
    maybe_jit(lambda i: u[i].zero_())(pg.tensor(1))
    assert u.tolist() == [[1, 1], [0, 0]]


def test_a_long_line_of_views_stays_shallow():
    x = base = pg.zeros(2)
    for _ in range(1200):
        x = x.detach()[:]
    x += 1
    assert base.tolist() == [1, 1]


def test_a_broadcast_view_refuses_a_write_and_follows_its_base(backend):
    row = pg.zeros(2)
    rows = pg.broadcast_to(row, (2, 2))
    with pytest.raises(ValueError, match="clone"):
        rows[0] = 1
    row += 2
    assert rows.tolist() == [[2, 2], [2, 2]]


def test_scipy_can_write_through_views():
    code = (
        "import plugrad as pg, scipy.signal\n"
        "assert round(scipy.signal.oaconvolve(pg.ones(1000), pg.ones(8)).sum().item()) == 8000"
    )
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True
    )


@pytest.mark.parametrize("wrap", [lambda a: np.ma.masked_equal(a, -999), np.asmatrix])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arrays_that_mean_more_than_their_elements_are_refused(wrap, backend, maybe_jit):
    data = wrap(np.array([[1.0, -999.0]]))
    uses = [lambda m: m - data, lambda m: m + pg.tensor([data]), lambda m: pg.stack([m, data])]
    for use in uses:
        with pytest.raises(TypeError, match=r"masked array|np\.matrix"):
            maybe_jit(use)(pg.zeros((1, 2)))


# Views as the arguments of a jitted function


def test_jit_sees_that_its_arguments_overlap(backend):
    @pg.jit
    def step(part, whole):
        part += 1
        return whole.sum()

    u, other = pg.zeros(4), pg.zeros(4)
    calls = [(u[:2], other), (u[:2], u), (u[2:], u), (u[2:], other)]
    with pytest.warns(UserWarning, match="runs uncompiled"):
        assert [step(*arguments).item() for arguments in calls] == [0, 4, 6, 0]
    assert u.tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("writes", [False, True])
def test_jit_traces_once_for_columns_of_any_rows(writes, backend):
    def step(inputs, targets):
        pg.while_tracing(traces.append, 1)
        if writes:
            targets -= inputs[:, :1]
        return (inputs * targets).sum()

    traces, table = [], np.arange(24.0).reshape(6, 4)
    data, jitted = pg.tensor(table), pg.jit(step)
    batches = [slice(start, start + 2) for start in (0, 2, 4, 1)]
    actual = [jitted(data[rows, :2], data[rows, 2:]).item() for rows in batches]
    assert len(traces) == 1
    assert actual == [step(table[rows, :2], table[rows, 2:]) for rows in batches]
    np.testing.assert_array_equal(data.numpy(), table)


def test_a_view_that_is_returned_shares_with_the_argument(backend, maybe_jit):
    tail = maybe_jit(lambda x: x[1:])
    u = pg.zeros(4)
    for part in (u, u, u[1:], u[1:]):
        tail(part)[...] += 1
    assert u.tolist() == [0, 2, 4, 4]


def test_a_view_that_is_closed_over_keeps_its_layout(backend, maybe_jit):
    backwards = pg.ones((4, 3))[::-1]
    maybe_jit(lambda: backwards[2:])()[::-1].reshape(-1)[0] = 5
    assert backwards[-1, 0].item() == 5


def test_a_function_that_only_takes_a_view_can_be_differentiated(backend, maybe_jit):
    tail = maybe_jit(lambda x: x[1:])
    assert pg.grad(lambda x: tail(x * 2).sum())(pg.ones(3)).tolist() == [0, 2, 2]


# Memory. Only NumPy's arrays show in tracemalloc.


@contextlib.contextmanager
def measured():
    """A list that ends up as the bytes that the block still holds, and the most that it held."""
    sizes = []
    tracemalloc.start()
    try:
        yield sizes
        gc.collect()
        sizes += tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "statement",
    [
        "u[5:7] += 1",
        "u[5] += 1",
        "u[5:7] = u[7:9] + 1",
        "window = u[5:7]; window += 1",
        "u[5:7].add_(1)",
        "u[5].add_(1)",
        "u.data[5:7].fill_(1)",
        "u.reshape(1000, -1)[3, 5:7] += 1",
    ],
)
def test_a_write_to_a_window_costs_the_window(statement, maybe_jit):
    u, write = pg.zeros(1_000_000, backend="numpy"), maybe_jit(function_of(statement))
    for _ in range(3):
        write(u)
    with measured() as sizes:
        write(u)
    assert sizes[1] < 100_000 and u.sum().item() > 0


KEEPS = {
    "clone": lambda y: y[:, 0].clone(),
    "copy method": lambda y: y[:, 0].copy(),
    "copy": lambda y: copy.copy(y[:, 0]),
    "deepcopy": lambda y: copy.deepcopy(y[:, 0]),
    "tensor": lambda y: pg.tensor(y[:, 0]),
    "astype": lambda y: y[:, 0].astype(y.dtype),
    "flatten": lambda y: y[:1].flatten(),
    "element": lambda y: y[0, 0, 0],
    "detached": lambda y: y[:, 0].detach().clone(),
}


@pytest.mark.parametrize("keep", KEEPS.values(), ids=KEEPS)
@pg.no_grad()
def test_a_copy_of_a_part_lets_go_of_the_whole(keep, maybe_jit):
    with pg.use_backend("numpy"):
        layer, x = nn.Linear(16, 16), pg.ones((64, 256, 16), pg.float32)
    encode = maybe_jit(lambda x: keep(layer(x)))
    for _ in range(3):
        encode(x)
    with measured() as sizes:
        kept = [encode(x) for _ in range(10)]
    assert sizes[0] < 2 * x.numpy().nbytes and len(kept) == 10


@pg.no_grad()
def test_a_jitted_result_lets_go_of_the_temporary_that_it_is_a_part_of():
    x = pg.ones((64, 4096), backend="numpy")
    column = pg.jit(lambda x: pg.sort(x)[:, 0])
    column(x)
    with measured() as sizes:
        kept = [column(x) for _ in range(10)]
    assert sizes[0] < 2 * x.numpy().nbytes and len(kept) == 10


def test_a_hook_can_write_to_the_gradient(backend, maybe_jit):
    def clip(gradient):
        gradient.clamp_(-1, 1)
        gradient[0] = 0

    p, q = nn.Parameter(pg.ones(3)), nn.Parameter(pg.ones(3))
    p.register_hook(clip)
    maybe_jit(lambda: ((p + q) * 5).sum().backward())()
    assert (p.grad.tolist(), q.grad.tolist()) == ([0, 1, 1], [5, 5, 5])


def test_each_key_of_a_tied_weight_passes_writes_on():
    first, second = nn.Linear(1, 3), nn.Linear(1, 3)
    second.weight = nn.init.ones_(first.weight)
    state = nn.Sequential(first, second).state_dict()
    state["0.weight"][0] = 0
    state["1.weight"][1] = 0
    assert first.weight[:, 0].tolist() == [0, 0, 1]


def test_the_flatten_that_only_pytorch_has_is_a_view():
    x = pg.ones((2, 2))
    pg.flatten(x)[0], x.flatten(start_dim=0)[1], x.data.flatten()[2], x.flatten()[3] = 7, 7, 7, 7
    assert x.tolist() == [[7, 7], [7, 1]]


def test_the_parts_of_a_complex_tensor_can_be_assigned_to(backend):
    ours, theirs = pg.tensor([1 + 2j, 3j]), np.array([1 + 2j, 3j])
    for z in (ours, theirs):
        z.real *= 2
        z.imag = 5
    assert ours.tolist() == theirs.tolist()
    with pytest.raises(TypeError, match="no imaginary part"):
        pg.ones(2).imag = 1


def test_vmap_writes_to_an_array_that_it_is_given():
    def double(row):
        row *= 2
        return row.sum()

    array = START.copy()
    pg.vmap(double, in_axes=1)(array)
    assert array.tolist() == (2 * START).tolist()


@pytest.mark.parametrize(
    "write", [lambda z, x: z.__setitem__(..., x), lambda z, x: _internal.assign([(z, x)])]
)
def test_a_tensor_that_is_filled_from_a_slice_does_not_hold_its_base(write):
    kept = [pg.zeros(100) for _ in range(10)]
    tracemalloc.start()
    try:
        for z in kept:
            write(z, pg.tensor(np.ones((100, 1000)))[:, 0])
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2 * 100 * 1000 * 8 and all(z.sum() == 100 for z in kept)
