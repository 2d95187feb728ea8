"""One trace serves many sizes, and each call still gives what the plain one does."""

import dataclasses
import functools
import json
import math
import random
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad.backends.numpy.compiler import executable
from plugrad.engine import recency
from plugrad.engine.graph import trace
from tests.core.transforms.jit import sized_functions

SIZES = [5, 9, 12, 3, 1, 40, 16, 17, 8, 0, 2, 65, 9]


def rows(count, width=3):
    return pg.tensor(np.random.default_rng(count).normal(size=(count, width)))


def assert_same(ours, wanted, tolerance=1e-9):
    ours, wanted = pg.tree_leaves(ours), pg.tree_leaves(wanted)
    for x, y in zip(ours, wanted, strict=True):
        if isinstance(y, pg.Tensor):
            x, y = x.detach().numpy(), y.detach().numpy()
            assert_allclose(x, y, tolerance, tolerance, strict=True)
        else:
            assert (type(x), x) == (type(y), y)


@pytest.fixture
def builds(monkeypatch, native):
    """A list that grows each time the compiler's passes run."""
    made, original = [], executable.Blueprint
    monkeypatch.setattr(executable, "Blueprint", lambda *a: made.append(a) or original(*a))
    return made


@dataclasses.dataclass
class Record:
    count: int


def by_type(x):
    return x * 2 if type(x.shape[0]) is int else x


WHOLE, NUMBERS = int, (int, float)


def kind_of(number):
    return type(number)


def by_type_of_other(x):
    x, tensor = x.shape[0], x
    return tensor * (type(x) in NUMBERS)


def caught(x):
    try:
        return x.reshape(-1, 2)
    except ValueError as error:
        return str(error)


USES = {
    "a branch": lambda x: x.sum(0) if x.shape[0] > 10 else x[:2] * 2,
    "one odd size": lambda x: -x if x.shape[0] == 17 else x + 1,
    "parity": lambda x: x[::2] if x.shape[0] % 2 else x[1::2],
    "a crop": lambda x: x[:10].sum(0),
    "a crop from the end": lambda x: x[-4:] * 2,
    "min and max": lambda x: pg.zeros(max(min(x.shape[0], 12), 4)),
    "len": lambda x: x.sum() * len(x),
    "a loop": lambda x: sum((row for row in x), start=pg.zeros(3)),
    "int and float": lambda x: x * int(x.shape[0] * 0.3) + float(x.shape[0]),
    "math": lambda x: x * math.log(1 + x.shape[0]),
    "NumPy": lambda x: x * np.sqrt(x.shape[0]) + np.arange(x.shape[0])[:, None],
    "a dict's key": lambda x: x * {8: 2, 9: 3}.get(x.shape[0], 1),
    "a set": lambda x: x * (x.shape in {(9, 3), (16, 3)}),
    "a list's index": lambda x: x * [2, 3, 5][x.shape[0] % 3],
    "text": lambda x: (x, f"{x.shape[0]} rows", str(x.shape)),
    "sizes as results": lambda x: (x.shape, x.size + 1, x.shape[0] / 4, {"n": x.shape[0] // 2}),
    "a record": lambda x: Record(x.shape[0]),
    "isinstance": lambda x: x * isinstance(x.shape[0], int),
    "type": by_type,
    "type, among others": lambda x: x * (type(x.shape[0]) in NUMBERS),
    "type, by an alias": lambda x: x * (type(x.shape[0]) is WHOLE),
    "type, by name": lambda x: x * len(type(x.shape[0] / 2).__name__),
    "type, in a helper": lambda x: x * (kind_of(x.shape[0]) is int),
    "type, of a parameter that is reused": by_type_of_other,
    "type, mapped": lambda x: x * (set(map(type, x.shape)) == {int}),
    "type, of two sizes": lambda x: x * (type(x.shape[0]) is type(x.shape[1])),
    "a narrow dtype": lambda x: pg.full(2, 3 * x.shape[0], pg.uint8),
    "a negative quotient": lambda x: x * ((7 - x.shape[0]) // 3) + (7 - x.shape[0]) % 4,
    "a huge dividend": lambda x: x[: (x.shape[0] ** 4) ** 3 % 7].sum(0) * 2,
    "a huge operand": lambda x: x * 1e-20 * (x.shape[0] ** 8 * x.shape[0] ** 4),
    "a key of the result": lambda x: [*{x.shape[0]: x.sum()}.items()],
    "a weak number in NumPy": lambda x: pg.asarray(np.clip(np.ones(2, np.float32), 0, x.shape[0])),
    "a caught error": caught,
    "a constant's length": lambda x: x + pg.arange(100.0)[: x.shape[0], None],
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.filterwarnings("ignore:jit. .* has been traced")
def test_any_use_of_a_size_gives_the_plain_result(name):
    jitted = pg.jit(USES[name])
    for size in SIZES:
        assert_same(jitted(rows(size)), USES[name](rows(size)))


by_table = pg.extend.Op(
    "test_by_table",
    lambda x, shape: x.like(dtype=pg.float32 if x.shape in {(9, 3)} else pg.float64),
    decomposition=lambda x, shape: (x + (shape in {(12, 3)})).astype(
        pg.float32 if x.shape[0] == 9 else pg.float64
    ),
)
SHAPE_USES = """
pg.zeros(s); pg.full(s, 2); pg.empty(s); pg.randn(s); pg.rand(*s); pg.randint(0, 5, s)
x.reshape(s); x.view(s); x.expand(s); pg.broadcast_to(x, s); x.flatten().unflatten(0, s)
x.new_zeros(s); pg.zeros_like(x); pg.roll(x, s, (0, 1)); pg.tile(x, s)
pg.ones((99, 9))[s]; pg.pad(x, (s, s)); F.pad(x, s); F.layer_norm(x, s); pg.split(x, s[:1])
F.interpolate(x[None, None], s); F.adaptive_avg_pool2d(x[None], s); pg.fft.fft2(x, s)
pg.random.normal(size=s); pg.distributions.Normal(0.0, 1.0).sample(s); by_table(x, shape=s)
pg.jit(lambda x, s: x)(x, s); s = x.size()
s = pg.distributions.Normal(x, 1.0).expand(s).batch_shape; s = (x + 1).shape
"""


@pytest.mark.parametrize("statement", SHAPE_USES.strip().replace("\n", "; ").split("; "))
def test_a_table_is_searched_rightly_for_a_shape_that_plugrad_has_had(statement):
    """Since Python 3.14, a tuple remembers its hash."""
    names = {"pg": pg, "F": F, "by_table": by_table}
    exec(f"def f(x):\n s = (x.shape[0], 3)\n {statement}\n return s in {{(9, 3)}}", names)
    jitted = pg.jit(names["f"])
    assert [jitted(rows(size)) for size in (5, 6, 9)] == [False, False, True]


def test_the_rules_of_a_users_op_search_a_table_rightly():
    def function(x):
        return by_table(x, shape=x.shape)

    jitted = pg.jit(function)
    for size in (5, 6, 9, 12):
        assert_same(jitted(rows(size)), function(rows(size)))


def test_asking_for_the_types_of_other_things_leaves_sizes_free(counted):
    def careful(x):
        if isinstance(x, type) or type(x.shape) is not tuple or kind_of(x) is list:
            raise TypeError(f"not a tensor: {type(x.T).__name__}")
        return x * x.shape[0]

    jitted = counted(careful)
    for size in (4, 6, 9, 12):
        assert_same(jitted(rows(size)), rows(size) * size)
    assert jitted.traces == 2


@pytest.mark.parametrize(
    "expression",
    [
        pytest.param(x, marks=[pytest.mark.extended] * bool(n % 8))
        for n, x in enumerate(sized_functions.EXPRESSIONS)
    ],
)
def test_the_library_leaves_sizes_free(expression, counted):
    def with_gradient():
        function = sized_functions.function_of(expression)

        def run(x, v, ids, t, image):
            def total(floats):
                result = function(*floats[:2], ids, *floats[2:])
                return pg.sin(result * 1.0).sum(), result

            return pg.grad(total, has_aux=True)((x, v, t, image))

        return run

    jitted, plain = counted(with_gradient()), with_gradient()
    for sizes in [(10, 14), (12, 10), (21, 37)]:
        inputs = sized_functions.inputs(*sizes)
        pg.manual_seed(1)
        wanted = plain(*inputs)
        pg.manual_seed(1)
        assert_same(jitted(*inputs), wanted, 2e-3)
    assert jitted.traces == 2


@pytest.mark.on_jax("extended")
def test_a_training_step_with_dropout_is_traced_for_two_sizes(backend, counted, native):
    def training():
        pg.manual_seed(0)
        embedding = nn.Embedding(20, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        optimizer = optim.SGD([*embedding.parameters(), *layer.parameters()], 0.1, 0.9)

        def step(tokens):
            optimizer.zero_grad()
            x = layer(embedding(tokens), src_key_padding_mask=tokens == 19)
            loss = F.cross_entropy(x.flatten(0, 1), tokens.flatten() % 8)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    shapes = [(2, 9), (3, 12), (7, 8)]
    batches = [np.random.default_rng(0).integers(19, size=shape) for shape in shapes]
    with pg.use_backend("numpy"):
        wanted = list(map(training(), map(pg.tensor, batches)))
    step = counted(training())
    assert_same(list(map(step, batches)), wanted, 1e-4)
    assert step.traces == 2


def test_a_cache_and_its_mask_grow_together(counted, native):
    def attend(cache, mask, new):
        keys = pg.concat([cache, new])
        return keys, pg.softmax(pg.where(mask, keys @ new[0], -math.inf)) @ keys

    jitted, cache = counted(attend), rows(2)
    for length in range(3, 30):
        arguments = cache, pg.arange(length) % 3 != 1, rows(length)[:1]
        assert_same(jitted(*arguments), attend(*arguments))
        cache = jitted(*arguments)[0]
    assert jitted.traces == 2


@pytest.mark.parametrize("threads", [1, 2])
def test_a_cache_that_is_an_attribute_grows(threads, counted, native, monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: threads)

    class Decoder:
        def __init__(self):
            self.keys, self.seen = rows(2), 0

        def step(self, new):
            self.keys = pg.concat([self.keys, new])
            self.seen += self.keys.shape[0]
            return self.keys.mean(0)

    plain, compiled = Decoder(), Decoder()
    step = counted(compiled.step)
    for number in range(1, 30):
        assert_same(step(rows(number)[:1]), plain.step(rows(number)[:1]))
    assert_same((compiled.keys, compiled.seen), (plain.keys, plain.seen))
    assert step.traces <= 4


def test_axes_that_changed_together_may_part(counted):
    jitted = counted(lambda x, y: x @ y.T)
    for sizes in [(4, 5), (6, 7), (9, 10), (9, 4), (20, 30), (5, 5)]:
        x, y = map(rows, sizes)
        assert_same(jitted(x, y), x @ y.T)
    assert jitted.traces == 3


def test_writes_and_views_of_arguments(counted, native):
    def function(x):
        x[1:] += x[:-1]
        x[-1] *= x.shape[0]
        return x[x.shape[0] // 2 :]

    jitted = counted(function)
    for size in (6, 8, 11, 5000):
        given, same = rows(size), rows(size)
        for view in (jitted(given), function(same)):
            view *= 2
        assert_same(given, same)
    assert jitted.traces == 2


def test_a_reshape_of_a_strided_argument_is_a_copy_at_every_size():
    flat = pg.jit(lambda x: x.reshape(-1))
    for size, turned in [(4, False), (6, True), (7, False), (8, True), (9, False)]:
        x = rows(size).T.clone().T if turned else rows(size)
        flat(x)[0] = 100
        assert (x[0, 0].item() == 100) is not turned


def test_transforms_around_a_call_with_free_sizes(counted):
    def function(x):
        return (pg.sin(x) * pg.arange(x.shape[0])[:, None]).mean()

    jitted = counted(function)
    for size in (4, 6, 9):
        for transform in (pg.grad, pg.hessian, lambda f: lambda x: pg.vmap(f)(pg.stack([x, -x]))):
            assert_same(transform(jitted)(rows(size)), transform(function)(rows(size)))
    assert jitted.traces <= 6


def test_a_custom_derivative_that_closes_over_a_size():
    def function(x):
        scaled = pg.custom_vjp(pg.sin)
        scaled.defvjp(lambda y: (pg.sin(y), None), lambda _, g, n=x.shape[0]: (g * n,))
        return scaled(x).sum()

    jitted = pg.jit(function)
    for size in (4, 6, 9):
        assert_same(pg.grad(jitted)(rows(size)), pg.full((size, 3), float(size)))


def test_an_error_names_the_sizes_of_its_call(native):
    pick, add = pg.jit(lambda x, i: x[i]), pg.jit(lambda x, y: x + y)
    for size in (4, 6):
        pick(rows(size), pg.tensor(0)), add(rows(size), rows(size))
    with pytest.raises(IndexError, match="of size 11"):
        pick(rows(11), pg.tensor(11))
    with pytest.raises(ValueError, match=r"\(8, 3\) and \(13, 3\)"):
        add(rows(8), rows(13))


@pytest.mark.parametrize("impurity", [time.time, random.random])
def test_a_trace_that_cannot_be_repeated_runs_once_and_leaves_plain_numbers(impurity):
    log = []

    @pg.jit
    def function(x):
        if x.shape[0] > 5:
            log.append((x.shape[0], impurity(), x[1:]))
        return x * 2

    function(rows(4))
    random.seed(0)
    with pytest.warns(UserWarning, match="runs uncompiled"):
        assert_same(function(rows(7)), rows(7) * 2)
    [(count, drawn, view)] = log
    assert_same((count, view), (7, rows(7)[1:]))
    assert impurity is time.time or drawn == random.Random(0).random()


def test_tables_by_size_hold_plain_numbers():
    table, shapes, doubled = {}, [], functools.lru_cache(lambda n: 2 * n)

    @pg.jit
    def function(x):
        pg.while_tracing(shapes.append, x.shape)
        table[x.shape[0]] = x.sum() * doubled(x.shape[0])

    for size in (5, 9, 12):
        function(rows(size))
    assert_same(table, {n: rows(n).sum() * 2 * n for n in (5, 9, 12)})
    assert json.dumps([*table, doubled(9), shapes[-1]]) == "[5, 9, 12, 18, [12, 3]]"


def test_einops_leaves_sizes_free(counted):
    einops = pytest.importorskip("einops")
    jitted = counted(lambda x: einops.rearrange(x, "n (a b) -> (b n) a", a=2))
    for size in (5, 9, 12, 7):
        x = rows(size, 4)
        assert_same(jitted(x), x.reshape(size, 2, 2).permute(2, 0, 1).reshape(-1, 2))
    assert jitted.traces == 2


def test_explain_shows_the_sizes_and_the_line_of_each_condition(capsys):
    @pg.jit
    def function(tokens, mask):
        kept = tokens[:100]
        return kept.sum() * len(mask)

    function(rows(4), rows(5))
    function.explain(rows(6), rows(9))
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "tokens: [n0, 3]" in lines and "mask: [n1, 3]" in lines
    assert any(x.startswith("2 <= n0 <= 100") and x.endswith("tokens[:100]") for x in lines)
    assert any(x.startswith("n1 == 9") and x.endswith("len(mask)") for x in lines)


def test_the_warning_names_the_line_that_fixes_a_size():
    jitted = pg.jit(lambda x: x / len(x))
    with pytest.warns(UserWarning, match=r"traced 10 times.*x / len\(x\)"):
        for size in range(2, 12):
            jitted(rows(size))


def test_a_bucket_is_compiled_once_and_results_do_not_depend_on_the_order(builds):
    def function(x):
        return pg.softmax(x @ x.T).sum(0) / x.shape[0]

    results = []
    for sizes in ([2, 64, 100, 511, 300], [3, 511, 300, 64, 100]):
        jitted = pg.jit(function)
        results.append({n: jitted(rows(n, 40)).numpy().tobytes() for n in sizes}[300])
    assert results[0] == results[1] and len(builds) == 4


def test_a_long_padding_mask_takes_one_compilation_for_its_bucket(builds):
    def attend(x, keep):
        mask = (pg.arange(x.shape[2])[:, None] >= 0) & keep[:, None, None, :]
        return F.scaled_dot_product_attention(x, x, x, mask)

    jitted = pg.jit(attend)
    for length in (70, 66, 81, 100):
        x = pg.tensor(np.random.default_rng(0).normal(size=(3, 2, length, 4)))
        keep = pg.arange(length) < pg.tensor([[9], [40], [length]])
        found, count = jitted(x, keep), len(builds)
        assert_same(found, attend(x, keep))
        del builds[count:]
    assert len(builds) == 2


def test_a_plugin_is_given_concrete_graphs_of_one_trace(plug_in, counted):
    seen = []

    def note(graph):
        seen.extend(var.spec.shape for var in graph.inputs)
        assert all(type(n) is int for e in graph.walk() for x in e.outputs for n in x.spec.shape)
        return graph

    plug_in(plugrad_passes=lambda: [pg.extend.PassOffer(note)])
    jitted = counted(lambda x: pg.sin(x) / x.shape[0])
    for size in (4, 6, 9):
        assert_same(jitted(rows(size)), pg.sin(rows(size)) / size)
    assert (jitted.traces, seen) == (2, [(4, 3), (6, 3), (9, 3)])


def eager_step(model, size):
    x = pg.tensor(np.random.default_rng(size).normal(size=(size, 96)).astype(np.float32))
    picked = model(x)[pg.arange(size) // 2].reshape(size, 2, -1).transpose(1, 2).flatten(1)
    return pg.autograd.grad(F.cross_entropy(picked, pg.arange(size) % 9), list(model.parameters()))


def test_eager_mode_neither_traces_nor_compiles_for_a_new_size(builds, monkeypatch):
    model = nn.Sequential(nn.Linear(96, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 100))
    eager_step(model, 200)
    traces, original = [], trace.Trace.__init__
    monkeypatch.setattr(trace.Trace, "__init__", lambda *a, **k: traces.append(original(*a, **k)))
    builds.clear()
    results = [eager_step(model, size) for size in (301, 444)]
    assert (traces, builds) == ([], [])
    wide = eager_step(model.double(), 444)
    assert_same([x.double() for x in results[1]], wide, 1e-5)


def test_eager_mode_forgets_old_sizes():
    for size in range(10, 10 + 4 * recency.MAX_SHAPES):
        pg.cos(pg.ones(size, requires_grad=True)[1:]).sum().backward()
    assert len(pg.cos.plans) < 2 * recency.MAX_SHAPES
