"""With views on, tensors alias as NumPy's arrays do. With them off, no write is lost in silence."""

import operator
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import Phase, given, settings, strategies as st

import plugrad as pg
from plugrad import nn

CUTS = [
    lambda x, n: x[n % len(x) :],
    lambda x, n: x[:: [2, -1][n % 2]],
    lambda x, n: x[n % len(x)] if x.ndim > 1 else x[None],
    lambda x, n: x[..., n % x.shape[-1], None],
    lambda x, n: x.T,
    lambda x, n: x.reshape(-1),
    lambda x, n: x.reshape(x.shape[::-1]),
    lambda x, n: np.ravel(x),
    lambda x, n: np.swapaxes(x, 0, -1),
    lambda x, n: np.expand_dims(x, n % x.ndim),
    lambda x, n: np.array_split(x, min(2, len(x)))[-1],
    lambda x, n: np.flip(x),
    lambda x, n: next(iter(x[None])),
    lambda x, n: x.real,
    lambda x, n: x.copy(),
    lambda x, n: x.flatten(),
    lambda x, n: x[[n % len(x)]],
]
WRITES = [
    lambda x, s: operator.iadd(x, s),
    lambda x, s: operator.imul(x, np.cos(s)),
    lambda x, s: operator.setitem(x, 0, s),
    lambda x, s: operator.setitem(x, [-1], s * s),
    lambda x, s: operator.setitem(x, ..., x[::-1].copy()),
    lambda x, s: np.sin(x, out=x),
    lambda x, s: np.copyto(x[:1], s),
    lambda x, s: np.add.at(x, [0, 0], s),
]
ACTIONS = st.tuples(st.sampled_from(CUTS + WRITES), st.integers(0, 11), st.integers(0, 11))
PROGRAMS = st.lists(ACTIONS, min_size=3, max_size=10)
START = np.linspace(-1, 1, 12).reshape(3, 4)


def run(program, start):
    """Every array that the program makes, as it ends up."""
    arrays = [start * 1]
    for action, first, second in program:
        target = arrays[-1 - first % len(arrays)]
        if action in CUTS:
            arrays.append(action(target, second))
        else:
            action(target, np.mean(arrays[second % len(arrays)]))
    return arrays


def score(program, start):
    ramps = [(x, np.arange(x.size).reshape(x.shape)) for x in run(program, start)]
    return sum(np.sum(np.sin(x + ramp)) for x, ramp in ramps)


@pytest.fixture
def views():
    with pg.use_views(), warnings.catch_warnings():
        warnings.filterwarnings("error", "this write")
        yield


def check_against_numpy(program, transform):
    with pg.use_views():
        actual = transform(lambda x: run(program, x))(pg.tensor(START))
        for ours, theirs in zip(actual, run(program, START), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-12)
        gradient = transform(pg.grad(lambda x: score(program, x)))(START).numpy()
    direction = np.cos(np.arange(12.0)).reshape(START.shape)
    ahead, behind = (score(program, START + step * direction) for step in (1e-6, -1e-6))
    slope = (ahead - behind) / 2e-6
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6, abs=1e-6)
    return direction, slope


@settings(max_examples=120, deadline=None, derandomize=True, phases=[Phase.generate])
@given(PROGRAMS)
def test_random_programs_alias_as_in_numpy(program):
    direction, slope = check_against_numpy(program, lambda function: function)
    expected = pytest.approx(slope, rel=1e-6, abs=1e-6)
    with pg.use_views():
        assert pg.jvp(lambda x: score(program, x), (START,), (direction,))[1].item() == expected
        leaf = pg.tensor(START, requires_grad=True)
        score(program, leaf).backward()
        assert np.sum(leaf.grad.numpy() * direction) == expected
        batch = pg.vmap(lambda x: score(program, x))(np.stack([START, -START]))
    assert batch.tolist() == pytest.approx([score(program, START), score(program, -START)])


@pytest.mark.parametrize("name", ["numpy", "jax"])
@settings(max_examples=6, deadline=None, derandomize=True, phases=[Phase.generate])
@given(program=st.lists(ACTIONS, min_size=8, max_size=10))
@pytest.mark.extended
def test_random_programs_under_jit(name, program):
    with pg.use_backend(name):
        check_against_numpy(program, pg.jit)


@settings(max_examples=200, deadline=None, derandomize=True, phases=[Phase.generate])
@given(PROGRAMS)
def test_without_views_a_program_agrees_with_numpy_or_warns(program):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actual = [x.numpy() for x in run(program, pg.tensor(START))]
    assert caught or all(map(np.allclose, actual, run(program, START)))


def clear(part):
    part[...] = 0


LOST = [
    "np.add.at(u[:, 0], [0, 1], 5.0)",
    "inner = u[1:-1]; inner += 10",
    "for row in u: row *= 2",
    "first, *rest = u; first -= 1",
    "np.copyto(u[:2], 0)",
    "np.multiply(u[1], 3, out=u[0])",
    "clear(u[0])",
    "pg.jit(clear)(u[0])",
    "u[0].data.zero_()",
    "u.data[0].zero_()",
    "u[0, 0].zero_()",
    "[u[i].zero_() for i in (0, 2)]",
    "for part in u.chunk(3): nn.init.zeros_(part)",
    "u.detach().mul_(2)",
    "u.flatten().zero_()",
    "u.diagonal().fill_(9)",
    "u.view(-1).add_(1)",
    "u.T.unsqueeze(0).clamp_(max=0)",
]


@pytest.mark.parametrize("statement", LOST)
def test_a_write_that_misses_its_base_warns_once_at_its_line(statement, maybe_jit):
    code = compile(statement, "user.py", "exec")
    u = pg.tensor(START)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        maybe_jit(lambda: exec(code, globals() | {"u": u}))()
    (warning,) = caught
    assert ".copy()" in str(warning.message) and "use_views" in str(warning.message)
    assert warning.filename in ("user.py", __file__)
    np.testing.assert_array_equal(u.numpy(), START)


@pytest.mark.parametrize("statement", LOST)
@pytest.mark.on_jax("extended")
def test_with_views_it_arrives(statement, backend, maybe_jit, views):
    torch = pytest.importorskip("torch")
    u = pg.tensor(START)
    maybe_jit(lambda u: exec(statement, globals() | {"u": u}))(u)
    if "_(" in statement:
        expected = torch.tensor(START)
        exec(statement, {"u": expected, "nn": torch.nn})
    else:
        expected = START.copy()
        exec(statement.replace("pg.jit(clear)", "clear"), globals() | {"u": expected})
    np.testing.assert_array_equal(u.numpy(), np.asarray(expected))


@pytest.mark.parametrize(
    "statement",
    [
        "u[1:-1] += 1; u[0, 0] *= 2; u[1:] = u[:-1]",
        "row = u[0].copy(); row += 1",
        "total = u[0, 0]; total += u[1, 1]; kept = u[0, 0]; u[0, 0] = 1; u[1, 1] = kept",
        "flat = u.flatten(); flat[0] = 1; flat += 1",
        "y = (u + 1).reshape(-1); y += 1",
        "y = u.T.reshape(-1); y += 1",
        "y = u.T.contiguous(); y += 1",
        "row = u[0]; u[1] = 0; row + 1",
        "row = u[0]; u += 1",
        "y = u[[0, 1]]; y *= 2",
        "y = np.sort(u); y += 1; y = np.roll(u, 0); y += 1; y = np.tile(u, 1); y += 1",
        "y = np.array(u, like=u); y += 1; y = np.copy(u); y += 1; y = np.repeat(u, 1); y += 1",
    ],
)
@pytest.mark.parametrize("enabled", [False, True])
def test_ordinary_code_is_left_alone(statement, enabled):
    u, expected = pg.tensor(START), START.copy()
    with pg.use_views(enabled), warnings.catch_warnings():
        warnings.simplefilter("error")
        exec(statement, {"np": np, "u": u})
    exec(statement.replace("contiguous", "copy"), {"np": np, "u": expected})
    np.testing.assert_array_equal(u.numpy(), expected)


def test_a_part_that_a_write_missed_warns_when_it_is_used():
    u = pg.zeros((2, 2))
    row = u[0]
    u += 1
    with pytest.warns(UserWarning, match="did not reach a part"):
        assert row.tolist() == [0, 0]


def test_a_warning_that_is_an_error_loses_nothing():
    u = pg.zeros(3)
    inner = u[1:]
    with warnings.catch_warnings(), pytest.raises(UserWarning):
        warnings.simplefilter("error")
        inner += 1
    assert inner.tolist() == [0, 0]


def test_the_gradient_of_a_scatter_into_a_column(backend, maybe_jit, views):
    def total(x):
        forces = np.zeros((2, 2), like=x)
        np.add.at(forces[:, 0], [0, 1], x)
        return forces.sum()

    assert maybe_jit(pg.grad(total))(pg.ones(2)).tolist() == [1, 1]


def test_parts_of_complex_numbers(backend, maybe_jit, views):
    def turn(z):
        real, imag = z.real, z.imag
        real += imag
        imag[0] = 7
        return z

    assert maybe_jit(turn)(pg.tensor([1 + 2j, 3j])).tolist() == [3 + 7j, 3 + 3j]


def test_a_weight_average_through_state_dicts(backend, maybe_jit, views):
    model, average = nn.Linear(2, 2), nn.Linear(2, 2)
    expected = (model.weight + average.weight).detach().numpy() / 2

    def update():
        for kept, new in zip(*(m.state_dict().values() for m in (average, model)), strict=True):
            kept.copy_((kept + new) / 2)

    maybe_jit(update)()
    np.testing.assert_allclose(average.weight.detach().numpy(), expected, rtol=1e-6)
    assert average.weight.is_leaf and average.weight.requires_grad


def test_a_view_follows_training_and_outlives_a_backward_pass(views):
    w = pg.ones(4, requires_grad=True)
    half, optimizer = w[:2], pg.optim.SGD([w], lr=0.25)
    for _ in range(2):
        (half * half).sum().backward()
    optimizer.step()
    assert half.tolist() == [0, 0] and w.tolist() == [0, 0, 1, 1]
    with pytest.raises(RuntimeError, match="leaf"):
        half += 1


def test_a_detached_view_has_a_history_of_its_own(views, maybe_jit):
    x, y = pg.ones(2, requires_grad=True), pg.ones(2, requires_grad=True)

    def step():
        doubled = x * 2
        detached = doubled.detach()
        detached += 3 * y
        (doubled + 10 * detached).sum().backward()
        return doubled.detach()

    assert maybe_jit(step)().tolist() == [5, 5]
    assert (x.grad.tolist(), y.grad.tolist()) == ([2, 2], [30, 30])


def test_a_view_can_be_a_leaf(views, maybe_jit):
    data = pg.ones((2, 2))
    row = data[0].requires_grad_()
    data *= 3
    maybe_jit(lambda row: (row * row).sum().backward())(row)
    assert row.is_leaf and row.grad.tolist() == [6, 6] and not data.requires_grad


def test_loop_bodies_write_through_views(backend, maybe_jit, views):
    def total(x):
        u = pg.zeros(3)
        tail = u[1:]
        pg.scan(lambda carry, step: (carry, tail.add_(step * x).sum()), None, pg.arange(3.0))
        pg.cond(x > 0, lambda: tail.mul_(2).sum(), lambda: tail.sum())
        return u.sum()

    assert [x.item() for x in maybe_jit(pg.value_and_grad(total))(2.0)] == [24, 12]


def test_jit_sees_that_its_arguments_overlap(views):
    @pg.jit
    def step(part, whole):
        part += 1
        return whole.sum()

    u, other = pg.zeros(4), pg.zeros(4)
    calls = [(u[:2], other), (u[:2], u), (u[2:], u), (u[2:], other)]
    assert [step(*arguments).item() for arguments in calls] == [0, 4, 6, 0]
    assert u.tolist() == [2, 2, 2, 2]


def test_jit_traces_once_for_views_at_any_offset(views):
    traces = []
    total = pg.jit(lambda batch: traces.append(1) or batch.sum())
    data = pg.arange(8.0)
    assert [total(data[i : i + 2]).item() for i in (0, 2, 4)] == [1, 5, 9]
    assert len(traces) == 1


def test_scipy_can_write_through_views(views):
    code = (
        "import plugrad as pg, scipy.signal; pg.set_views(True)\n"
        "assert round(scipy.signal.oaconvolve(pg.ones(1000), pg.ones(8)).sum().item()) == 8000"
    )
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"SCIPY_ARRAY_API": "1"}, check=True
    )


@pytest.mark.parametrize("enabled", [False, True])
def test_no_function_returns_a_view_where_numpy_copies(enabled):
    shapes = [(3,), (1, 1), (2, 2)]
    extras = [(), (0,), (1,), ((),), ([0],), (0, 0), (1, 0)]
    aliased = set()
    for name in sorted(set(dir(np)) & set(pg.__all__) | {"copy", "take", "append", "delete"}):
        function = getattr(np, name)
        for shape, extra in ((shape, extra) for shape in shapes for extra in extras):
            array, tensor = np.ones(shape), pg.ones(shape)
            try:
                with pg.use_views(enabled), warnings.catch_warnings(action="ignore"):
                    theirs, ours = function(array, *extra), function(tensor, *extra)
            except Exception:
                continue  # not a call that it takes
            if isinstance(ours, pg.Tensor) and not np.shares_memory(theirs, array):
                with warnings.catch_warnings(record=True, action="always") as caught:
                    ours[...] = 0
                if caught or not tensor.numpy().all():
                    aliased.add(name)
    assert aliased == set()


@pytest.mark.parametrize("wrap", [lambda a: np.ma.masked_equal(a, -999), np.asmatrix])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_arrays_that_mean_more_than_their_elements_are_refused(wrap, backend, maybe_jit):
    data = wrap(np.array([[1.0, -999.0]]))
    uses = [lambda m: m - data, lambda m: m + pg.tensor([data]), lambda m: pg.stack([m, data])]
    for use in uses:
        with pytest.raises(TypeError, match=r"masked array|np\.matrix"):
            maybe_jit(use)(pg.zeros((1, 2)))


@pytest.mark.parametrize("transform", [lambda f: f, pg.jit], ids=["eager", "jit"])
def test_new_data_leaves_the_old_with_its_views(transform):
    p, q = nn.Parameter(pg.ones(2)), nn.Parameter(pg.zeros(2))

    @transform
    def step():
        old = p.data
        p.data = p.data * 2
        p.data = old
        p.data += 1
        p.data, q.data = q.data, p.data

    with pg.use_views():
        step()
    assert (p.tolist(), q.tolist()) == ([0, 0], [2, 2])


def test_a_position_in_a_tensor_is_like_an_int():
    u, i = pg.ones((2, 2)), pg.tensor(1)
    with pytest.warns(UserWarning, match="use_views"):
        u[i].zero_()
    with pg.use_views():
        u[i].zero_()
        u.flip(0).zero_()  # PyTorch's method copies
    assert u.tolist() == [[1, 1], [0, 0]]


def test_a_long_line_of_views_stays_shallow():
    x = base = pg.zeros(2)
    with pg.use_views():
        for _ in range(1200):
            x = x.detach()[:]
        x += 1
    assert base.tolist() == [1, 1]


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("kind", [nn.Parameter, nn.Buffer])
def test_initializing_the_source_of_a_parameter_warns_when_that_is_used(kind, enabled):
    with pg.use_views(enabled), warnings.catch_warnings():
        warnings.simplefilter("error")
        source = pg.zeros((2, 2))
        copy, unused = kind(source), kind(source)
        nn.init.ones_(copy)
        assert (copy + source).sum().item() == 4
        nn.init.ones_(source)
        with pytest.raises(UserWarning, match="Parameter or Buffer"):
            unused.sum()


def test_a_slice_of_running_statistics_warns_or_arrives():
    x, mean, variance = pg.ones((4, 2)), pg.zeros(3), pg.ones(3)
    with pytest.warns(UserWarning, match="this write is lost"):
        nn.functional.batch_norm(x, mean[:2], variance[:2], training=True)
    with pg.use_views():
        nn.functional.batch_norm(x, mean[:2], variance[:2], training=True, momentum=0.5)
    assert mean.tolist() == [0.5, 0.5, 0]
