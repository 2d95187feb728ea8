"""Whole functions and modules in ONNX Runtime."""

import sys

import numpy as np
import pytest

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return pg.tensor(rng.standard_normal(shape).astype(dtype))


def agrees(model, function, *args, tolerance=1e-5):
    expected = pg.tree_leaves(function(*args))
    for got, want in zip(model(*(x.numpy() for x in args)), expected, strict=True):
        want = want.detach().numpy()
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


def shaken(module):
    """In inference mode, and off the zeros and ones behind which a mistake could hide."""
    with pg.no_grad():
        for x in module.state_dict(keep_vars=True).values():
            if x.dtype == pg.float32:
                x += 0.3 * abs(normal(*x.shape))
    return module.eval()


def names(ports):
    return [port.name for port in ports]


def shape_of(port):
    return [dim.dim_param or dim.dim_value or None for dim in port.type.tensor_type.shape.dim]


LAYERS = [
    (lambda: nn.Linear(4, 3), (4,), ["Gemm"]),
    (lambda: nn.Linear(4, 3), (5, 4), ["Transpose", "MatMul", "Add"]),
    (lambda: nn.Conv1d(4, 6, 4, padding="same", groups=2), (4, 7), ["Conv"]),
    (lambda: nn.Conv2d(2, 3, (3, 2), 2, 1, dilation=2), (2, 7, 8), ["Conv"]),
    (lambda: nn.Conv3d(2, 3, 2, bias=False), (2, 3, 4, 3), ["Conv"]),
    (lambda: nn.ConvTranspose2d(4, 2, 3, 2, (1, 0), 1, groups=2), (4, 3, 4), ["ConvTranspose"]),
    (lambda: nn.BatchNorm1d(4), (4,), ["BatchNormalization"]),
    (lambda: nn.BatchNorm2d(3), (3, 4, 2), ["BatchNormalization"]),
    (lambda: nn.BatchNorm1d(3, affine=False), (3, 4), ["Expand", "Expand", "BatchNormalization"]),
    (lambda: nn.LayerNorm((3, 4), 0.1), (2, 3, 4), ["LayerNormalization"]),
    (lambda: nn.LayerNorm(4, bias=False), (4,), ["LayerNormalization"]),
    (lambda: nn.MaxPool2d(3, 2, 1), (2, 7, 6), ["MaxPool"]),
    (lambda: nn.MaxPool1d(2, 2, dilation=2, ceil_mode=True), (2, 8), ["MaxPool"]),
    (lambda: nn.AvgPool2d(3, 2, 1), (2, 7, 6), ["AveragePool"]),
    (lambda: nn.AvgPool1d(3, 2, 1, count_include_pad=False), (2, 7), ["AveragePool", "Div", "Mul"]),
    (lambda: nn.AdaptiveAvgPool2d(1), (2, 3, 4), ["GlobalAveragePool"]),
    (lambda: nn.GELU(), (4,), ["Gelu"]),
    (lambda: nn.GELU("tanh"), (4,), ["Gelu"]),
    (lambda: nn.Softmax(1), (3, 4), ["Softmax"]),
    (lambda: nn.LogSoftmax(-1), (3, 4), ["LogSoftmax"]),
    (lambda: nn.ReLU(), (4,), ["Relu"]),
]


@pytest.mark.parametrize(("make", "shape", "ops"), LAYERS)
def test_a_layer_becomes_onnx_s_own(make, shape, ops, to_onnx):
    layer = shaken(make())
    model = to_onnx(layer, normal(1, *shape), batch_axes=0)
    assert model.ops == ops
    agrees(model, layer, normal(5, *shape))


@pytest.mark.parametrize(("make", "shape"), [layer[:2] for layer in LAYERS[2:15]])
@pytest.mark.extended
def test_the_gradient_of_a_layer(make, shape, to_onnx):
    layer = shaken(make())

    def gradients(x):
        return pg.autograd.grad(pg.sin(layer(x)).mean(), [x, *layer.parameters()])

    model = to_onnx(gradients, normal(2, *shape).requires_grad_(), batch_axes=0)
    agrees(model, gradients, normal(5, *shape).requires_grad_())


@pytest.mark.parametrize(
    ("make", "shape", "op"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), (5, 8), "Softmax"),
        (lambda: nn.LSTM(3, 4, batch_first=True, bidirectional=True), (40, 3), "Scan"),
        (lambda: nn.GroupNorm(2, 4), (4, 3), "LayerNormalization"),
        (lambda: nn.InstanceNorm2d(2, affine=True), (2, 3, 4), "LayerNormalization"),
        (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (2, 3, 4), "Mul"),
    ],
)
@pytest.mark.extended
def test_larger_layers(make, shape, op, to_onnx):
    layer = shaken(make())
    model = to_onnx(layer, normal(2, *shape), batch_axes=0)
    assert op in model.ops
    for batch in (1, 6):
        agrees(model, layer, normal(batch, *shape))


def test_float64_is_not_narrowed(to_onnx):
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.GELU(), nn.AvgPool2d(2), nn.LayerNorm(2)
    net = shaken(nn.Sequential(*layers)).double()

    def function(x):
        y = net(x)
        return (y @ y.mT) * 0.1, (y / 3) @ y.mT, F.scaled_dot_product_attention(y, y, y)

    x = normal(2, 2, 6, 6, dtype="float64")
    agrees(to_onnx(function, x), function, x, tolerance=1e-12)


@pytest.mark.parametrize("causal", [False, True])
def test_a_query_that_sees_nothing_gives_zeros(causal, to_onnx):
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask, is_causal=causal)

    x, mask = normal(2, 3, 4), pg.tensor([[0, 1, 1], [0, 0, 0], [1, 0, 1]], pg.bool)
    agrees(to_onnx(attend, x, mask), attend, x, mask)


def test_inputs_outputs_and_weights_have_their_names(to_onnx):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 2)

        def forward(self, features, unused):
            y = self.head(features)
            return {"logits": y, "again": y, "given": features, "bias": self.head.bias}

    net, args = Net(), (normal(4, 3), normal(4))
    model = to_onnx(net, *args)
    assert names(model.graph.input) == ["features", "unused"]
    assert sorted(names(model.graph.output)) == ["again", "bias", "given", "logits"]
    assert sorted(names(model.graph.initializer)) == ["head.bias", "head.weight"]
    agrees(model, net, *args)


@pytest.mark.parametrize("name", ['a"*/b', "two words\n", "../größe", "constant", "multiply"])
def test_a_name_stays_text(name, to_onnx):
    holder = nn.Module()
    holder.register_buffer(name.replace(".", "_") + "!", normal(3))
    [(weight, buffer)] = holder.named_buffers()
    holder.forward = lambda x: x * buffer * 2
    model = to_onnx(holder, normal(3), input_names=[name], output_names=[name * 2])
    assert (names(model.graph.input), names(model.graph.output)) == ([name], [name * 2])
    assert weight in names(model.graph.initializer)
    agrees(model, holder, normal(3))


def test_a_training_step_carries_its_state(to_onnx):
    net = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2))
    optimizer = optim.SGD(net.parameters(), lr=0.1, momentum=0.9)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    model, state = to_onnx(step, normal(4, 3), pg.tensor([0, 1, 1, 0]), batch_axes=0), {}
    for batch in (4, 9, 6):
        x, labels = normal(batch, 3), pg.tensor(rng.integers(2, size=batch))
        loss, *new = model(x.numpy(), labels.numpy(), **state)
        state = dict(zip(names(model.graph.input)[2:], new, strict=True))
        assert loss == pytest.approx(step(x, labels).item(), rel=1e-5)
    assert names(model.graph.output)[1:] == [f"new_{name}" for name in state]
    np.testing.assert_allclose(state["net.3.weight"], net[3].weight.detach().numpy(), atol=1e-6)


def scanned(x):
    return pg.scan(lambda carry, row: (pg.tanh(carry * row) + 1, carry), x[0], x, reverse=True)


def counted(x):
    return pg.scan(lambda carry, _: (pg.sin(carry), carry), x, None, length=50, reverse=True)


def halved(x, max_steps=None):
    return pg.while_loop(
        lambda y: (y * y).sum() > 1, lambda y: pg.sin(y) / 2, x, max_steps=max_steps
    )


def branched(x):
    return pg.cond(x.sum() > 1, lambda: scanned(x)[1], lambda: -x)


CONTROL = [
    (scanned, "Scan"),
    (counted, "Scan"),
    (halved, "Loop"),
    (lambda x: halved(x, 9), "Loop"),
    (branched, "If"),
]


@pytest.mark.parametrize(("function", "op"), CONTROL)
@pytest.mark.parametrize("differentiated", [False, True])
def test_loops_and_branches(function, op, differentiated, to_onnx):
    if differentiated:
        plain = function
        function = pg.grad(lambda x: sum((y * y).sum() for y in pg.tree_leaves(plain(x))))
    model = to_onnx(function, normal(4, 2), batch_axes=0)
    assert op in model.ops
    for x in (abs(normal(6, 2)) + 1, -abs(normal(2, 2)) - 1, normal(5, 2) / 100):
        agrees(model, function, x)


def test_a_layer_in_a_loop_stays_whole(to_onnx):
    layer = nn.Conv1d(2, 2, 3, padding=1)

    def repeated(x):
        return pg.scan(lambda y, _: (layer(y), None), x, None, length=3)[0]

    model = to_onnx(repeated, normal(1, 2, 5))
    body = next(a.g for a in model.graph.node[-1].attribute if a.name == "body")
    assert [node.op_type for node in body.node] == ["Conv"]
    agrees(model, repeated, normal(1, 2, 5))


def test_an_ode_solve(to_onnx):
    def solve(y0):
        return pg.integrate.solve_ivp(lambda t, y: -y * y, (0, 2), y0, t_eval=[1, 2], rtol=1e-8).y

    [found] = to_onnx(solve, pg.ones(2))(np.array([0.5, 3]))
    np.testing.assert_allclose(found, 1 / (1 / np.array([[0.5], [3]]) + [1, 2]), rtol=1e-5)


def test_a_failed_check_is_an_error_with_its_message(to_onnx):
    def guarded(x):
        pg.extend.raise_if(x > 9, ValueError, "x is too large")
        return x

    model = to_onnx(
        lambda x: pg.scan(lambda c, row: (c + guarded(row), None), 0, x)[0], pg.arange(3)
    )
    assert model(np.array([1, 2, 9])) == [12]
    with pytest.raises(Exception, match="x is too large"):
        model(np.array([1, 10, 2]))
    model = to_onnx(nn.Embedding(5, 2), pg.arange(3))
    with pytest.raises(Exception, match="an index is outside the range from 0 to 4"):
        model(np.array([1, -1, 2]))


@pytest.mark.parametrize("function", [lambda x, i: x[i], lambda x, i: x[i, i]])
def test_an_index_counts_from_either_end_and_no_further(function, to_onnx):
    x = normal(3, 3)
    model = to_onnx(function, x, pg.arange(2))
    agrees(model, function, x, pg.tensor([-3, 2]))
    for index in (-4, 3):
        with pytest.raises(Exception, match="out of"):
            model(x.numpy(), np.array([0, index]))


FREE = {
    "flattened": lambda x: x.flatten(),
    "mean": lambda x: x.mean(0),
    "variance": lambda x: x.var(0, correction=1) / len(x) ** 0.5,
    "by chance": lambda x: x.sum(0) / 4 + x.reshape(-1, 2, 2).sum(0)[0, 0],
    "pairs": lambda x: (x @ x.T).flatten().cumsum(0),
    "neighbours": lambda x: x[1:] - pg.flip(x, 0)[:-1] + x[-1],
    "doubled": lambda x: pg.concat([x, x]).reshape(2, len(x), 4),
    "numbered": lambda x: x[pg.arange(len(x)), x.argmax(1)] * pg.ones(len(x), pg.float32),
    "half": lambda x: x[: len(x) // 2],
    "sorted": lambda x: pg.sort(x, axis=0),
    "per example": pg.vmap(pg.grad(lambda row: pg.sin(row).prod())),
    "spectrum": lambda x: abs(pg.fft.rfft(x)),
}


@pytest.mark.parametrize("name", FREE)
def test_the_batch_axis_is_free(name, to_onnx):
    model = to_onnx(FREE[name], normal(4, 4), batch_axes=0)
    assert shape_of(model.graph.input[0]) == ["batch", 4]
    for batch in (2, 4, 11):
        agrees(model, FREE[name], normal(batch, 4))


def test_each_argument_has_its_own_batch_axis(to_onnx):
    def function(x, w, y):
        return x.T @ w + y, x.flatten()

    model = to_onnx(function, normal(3, 2), normal(3, 2), normal(2, 2), batch_axes=(1, None, 0))
    assert list(map(shape_of, model.graph.input)) == [[3, "batch"], [3, 2], ["batch", 2]]
    assert list(map(shape_of, model.graph.output)) == [["batch", 2], [None]]
    agrees(model, function, normal(3, 5), normal(3, 2), normal(5, 2))


def test_inner_values_name_the_batch_axis(to_onnx):
    """Runtimes fuse a sum and a normalization only if they know that the shapes are equal."""
    model = to_onnx(lambda x: pg.sin(x.reshape(len(x), 2, -1)), normal(2, 4), batch_axes=0)
    assert list(map(shape_of, model.graph.value_info)) == [["batch", 2, 2]]


def test_a_constant_result_follows_the_batch(to_onnx):
    def function(x):
        return pg.tensor(len(x)), pg.arange(len(x)), pg.zeros_like(x)

    agrees(to_onnx(function, normal(2, 4), batch_axes=0), function, normal(5, 4))


def test_a_length_is_free_beside_the_batch(to_onnx):
    embedding = nn.Embedding(50, 8)
    layer = shaken(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True))

    def encode(tokens, scale):
        x = embedding(tokens) + pg.sin(pg.arange(tokens.shape[1], dtype=pg.float32))[:, None]
        return layer(x, src_key_padding_mask=tokens == 0).mean(1) * scale[:, None]

    def inputs(batch, length):
        return pg.tensor(rng.integers(1, 50, (batch, length))), normal(batch)

    model = to_onnx(encode, *inputs(1, 1), batch_axes=0, free_axes={"length": (1, None)})
    assert list(map(shape_of, model.graph.input)) == [["batch", "length"], ["batch"]]
    for sizes in [(1, 1), (1, 9), (5, 1), (8, 8), (3, 40)]:
        agrees(model, encode, *inputs(*sizes))


def test_an_image_s_sides_are_free(to_onnx):
    layers = nn.Conv2d(2, 3, 3, 2, 1), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Flatten()
    net = shaken(nn.Sequential(*layers))
    model = to_onnx(net, normal(1, 2, 16, 16), free_axes={"height": 2, "width": 3})
    for sides in [(16, 16), (9, 30), (41, 11)]:
        agrees(model, net, normal(1, 2, *sides))


CONDITIONAL = {
    "a crop": (lambda x: x[:1024].sum(0), 1024, 2000, "batch <= 1024"),
    "a Python branch": (lambda x: pg.sin(x) if len(x) < 100 else pg.cos(x), 99, 100, "<= 99"),
    "one odd size": (lambda x: -x if len(x) == 17 else x, 18, 17, "batch != 17"),
    "pairs": (lambda x: x.reshape(-1, 4), 30, 31, ""),
    "a squeeze": (lambda x: x.squeeze(), 2, 1, "batch >= 2"),
}


@pytest.mark.parametrize("name", CONDITIONAL)
def test_the_file_refuses_a_size_that_it_would_get_wrong(name, to_onnx):
    function, inside, outside, condition = CONDITIONAL[name]
    model = to_onnx(function, normal(8, 2), batch_axes=0)
    agrees(model, function, normal(inside, 2), tolerance=1e-4)
    with pytest.raises(Exception, match=f"exported for.*{condition}" if condition else "ONNX"):
        model(normal(outside, 2).numpy())


@pytest.mark.parametrize(
    ("free_axes", "message"),
    [({"rows": 0}, "two of the names"), ({"batch": 1}, "both give"), ({"a b": 1}, "must be names")],
)
def test_free_axes_that_make_no_sense(free_axes, message, to_onnx):
    with pytest.raises((ValueError, TypeError), match=message):
        to_onnx(pg.sin, normal(4, 2), batch_axes=0, free_axes=free_axes)


DEPENDENT = {
    "a Python loop": (lambda x: sum(row for row in x), "batch == 4.*for row in x"),
    "a logarithm": (lambda x: x * float(np.log(len(x))), "batch == 4.*np.log"),
    "an array": (lambda x: x[np.arange(len(x))], "batch == 4.*np.arange"),
    "a fixed shape": (lambda x: x.reshape(8), r"batch == 4.*reshape\(8\)"),
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_a_function_of_the_batch_size_is_refused(name, to_onnx, tmp_path):
    function, reason = DEPENDENT[name]
    with pytest.raises(pg.ExportError, match=f"(?s)cannot be left free.*{reason}"):
        to_onnx(function, normal(4, 2), batch_axes=0)
    assert list(tmp_path.iterdir()) == []
    agrees(to_onnx(function, normal(4, 2)), function, normal(4, 2))


def test_an_example_of_one_is_special(to_onnx):
    with pytest.raises(pg.ExportError, match="batch >= 2"):
        to_onnx(lambda x: x.squeeze(), normal(1, 2), batch_axes=0)


def test_each_op_that_cannot_be_exported_is_named_with_its_line(to_onnx, tmp_path):
    def function(x):
        pg.linalg.svdvals(x)  # unused, so it does no harm
        root = pg.linalg.cholesky(x)
        return pg.cond(x[0, 0] > 0, lambda: pg.linalg.inv(root), lambda: pg.log(x * 1j).real)

    (tmp_path / "model.onnx").write_text("the last export")
    with pytest.raises(pg.ExportError) as caught:
        to_onnx(function, pg.eye(2))
    lines = str(caught.value).splitlines()[1:]
    assert lines[::2] == [
        "  cholesky: ONNX has no such operator",
        "  log: ONNX has no such operator for complex128",
        "  solve: ONNX has no such operator",
    ]
    first = function.__code__.co_firstlineno
    assert lines[1].split() == f"{__file__}:{first + 2} root = pg.linalg.cholesky(x)".split()
    assert all(f"{__file__}:{first + 3} " in line for line in lines[3::2])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["the last export"]


def test_weights_can_go_beside_the_model(to_onnx, tmp_path):
    net = nn.Sequential(nn.Linear(33, 50), nn.Linear(50, 41))
    model = to_onnx(net, normal(2, 33), external_data=True)
    sizes = {file.name: file.stat().st_size for file in tmp_path.iterdir()}
    assert sizes.keys() == {"model.onnx", "model.onnx.data"} and sizes["model.onnx"] < 2000
    agrees(model, net, normal(2, 33))


@pytest.mark.parametrize("rows", [2**10, pytest.param(2**21 + 1, marks=pytest.mark.slow)])
def test_weights_that_do_not_fit_go_beside_the_model(rows, to_onnx, tmp_path, monkeypatch):
    if rows < 2**21:
        monkeypatch.setattr("onnx.checker.MAXIMUM_PROTOBUF", 2**20)
    table = pg.broadcast_to(pg.arange(rows, dtype=pg.float32)[:, None], (rows, 256))
    model = to_onnx(lambda row: table[row], pg.tensor(0))
    assert (tmp_path / "model.onnx.data").stat().st_size == rows * 1024
    assert model(rows - 1)[0].tolist() == [rows - 1] * 256


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "plugrad.exporting.onnx.serialize", raising=False)
    with pytest.raises(ModuleNotFoundError, match="pip install onnx"):
        pg.export(pg.sin, (pg.ones(1),), tmp_path / "model.onnx")


@pytest.mark.extended
def test_every_backend_exports(backend, to_onnx):
    net = nn.Sequential(nn.Conv1d(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(9, 2))
    agrees(to_onnx(net, normal(2, 2, 4), batch_axes=0), net, normal(3, 2, 4))
