"""What the comparison of layers leaves out: randomness, extremes, bare functions and errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn

rng = np.random.default_rng(0)


def x(*shape):
    return rng.standard_normal(shape)


def test_dropout_keeps_the_mean(backend, maybe_jit):
    drop = maybe_jit(lambda ones: [F.dropout(ones, p) for p in (0, 0.1, 1)])
    ones = pg.ones(10_000, requires_grad=True)
    none, some, everything = drop(ones)
    assert (none.numpy() == 1).all() and (everything.numpy() == 0).all()
    assert some.numpy().mean() == pytest.approx(1, abs=0.02)
    (some + everything).sum().backward()
    assert_array_equal(ones.grad.numpy(), some.numpy())
    assert (drop(ones)[1].numpy() != some.numpy()).any()


def test_channel_dropout_drops_whole_channels():
    out = nn.Dropout2d()(np.ones((8, 8, 2, 3))).numpy()
    assert set(out.sum((2, 3)).ravel()) == {0, 12}


@pytest.mark.parametrize(
    "make", [lambda: nn.GRU(4, 4, 2, dropout=0.5), lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.5)]
)
def test_inner_dropout_follows_the_mode(make):
    layer, data = make(), x(3, 2, 4)
    assert (layer(data)[0] != layer(data)[0]).any()
    assert (layer.eval()(data)[0] == layer(data)[0]).all()


def test_inplace_writes_to_the_input():
    leaf = pg.tensor([-1.0, 2.0], requires_grad=True)
    hidden = leaf * 3
    nn.ReLU(inplace=True)(hidden)
    hidden.sum().backward()
    assert hidden.tolist() == [0, 6] and leaf.grad.tolist() == [0, 3]


def test_hardsigmoid():
    values, pull = pg.vjp(nn.Hardsigmoid(), np.array([-4.0, -3, 0, 1.5, 3]))
    assert_allclose(values.numpy(), [0, 0, 0.5, 0.75, 1])
    assert_allclose(pull(np.ones(5))[0].numpy(), [0, 0, 1 / 6, 1 / 6, 0])


def test_the_logistic_loss_has_its_curvature_at_zero():
    assert pg.grad(pg.grad(F.binary_cross_entropy_with_logits))(0.0, 1.0).item() == 0.25


@pytest.mark.parametrize(
    ("loss", "input", "target", "value", "gradient"),
    [
        (F.cross_entropy, [[1e30, -1e30]], [1], 2e30, [[1, -1]]),
        (F.cross_entropy, [[0, -np.inf]], [[1.0, 0.0]], 0, [[0, 0]]),
        (F.cross_entropy, [[0, 0], [np.nan, 0]], [0, -100], np.log(2), [[-0.5, 0.5], [0, 0]]),
        (F.binary_cross_entropy_with_logits, [np.inf, -1e30], [1, 1], 5e29, [0, -0.5]),
        (F.binary_cross_entropy, [0.0, 1.0], [1, 1], 50, [-5e11, 0]),
        (F.kl_div, [0, -np.inf], [1.0, 0.0], 0, [-0.5, 0]),
    ],
)
def test_losses_at_extremes(loss, input, target, value, gradient):
    result = pg.value_and_grad(loss)(np.float32(input), np.array(target))
    assert_allclose(result[0].numpy(), value, rtol=1e-6)
    assert_allclose(result[1].numpy(), gradient, rtol=1e-6)


QKV = x(2, 4, 3, 2), x(2, 4, 5, 2), x(2, 4, 5, 3)
BLIND = np.arange(15).reshape(3, 5) % 7 > 4  # the first query may attend to nothing
CELL = x(2, 3), x(2, 1), x(3, 3), x(3, 1), x(3), x(3)


@pytest.mark.parametrize(
    ("name", "operands", "options"),
    [
        ("scaled_dot_product_attention", QKV, {"is_causal": True, "scale": 0.3}),
        ("scaled_dot_product_attention", (*QKV, BLIND), {}),
        ("scaled_dot_product_attention", (*QKV, x(4, 1, 5)), {}),
        ("scaled_dot_product_attention", (x(3, 2), x(5, 2), x(4, 5, 3)), {}),
        (
            "scaled_dot_product_attention",
            (QKV[0], x(2, 2, 5, 2), x(2, 2, 5, 3)),
            {"enable_gqa": True},
        ),
        ("pad", (x(2, 3, 4),), {"pad": (1, -1, -1, 2), "value": 3.0}),
        ("normalize", (np.array([[3.0, 4], [0, 0]]),), {}),
        ("gru_cell", CELL, {}),
        ("rnn_tanh_cell", (x(2, 3), x(2, 1), x(1, 3), x(1, 1)), {}),
        ("rnn_relu_cell", (x(2, 3), x(2, 1), x(1, 3), x(1, 1)), {}),
        ("conv1d", (x(1, 2, 4) + 1j * x(1, 2, 4), x(3, 2, 2) + 1j * x(3, 2, 2)), {}),
        ("linear", (x(2, 4) + 1j * x(2, 4), x(3, 4) + 1j * x(3, 4)), {}),
    ],
)
def test_functions_match_torch(name, operands, options):
    torch = pytest.importorskip("torch")

    def observe(function, tensor):
        inputs = [tensor(a, requires_grad=a.dtype != bool) for a in operands]
        out = function(*inputs, **options)
        abs(out + 1).sum().backward()
        return [out.detach().numpy(), *(a.grad.numpy() for a in inputs if a.requires_grad)]

    theirs = getattr(torch if name.endswith("cell") else torch.nn.functional, name)
    pairs = zip(observe(getattr(F, name), pg.tensor), observe(theirs, torch.tensor), strict=True)
    for actual, expected in pairs:
        assert_allclose(actual, expected, rtol=1e-9, atol=1e-12, strict=True)


def test_lstm_cell_is_the_layers_step():
    cell, data, state = nn.LSTMCell(3, 2).double(), x(4, 3), (x(4, 2), x(4, 2))
    stepped = F.lstm_cell(data, state, *cell.parameters())
    assert_allclose(pg.stack(stepped).numpy(), pg.stack(cell(data, state)).numpy())


def test_an_encoder_stacks_independent_copies():
    layer, data = nn.TransformerEncoderLayer(4, 2, 8, 0.0), x(3, 4)
    encoder = nn.TransformerEncoder(layer, 2)
    assert len(list(encoder.parameters())) == 24
    expected = layer(layer(data, is_causal=True), is_causal=True)
    assert_allclose(encoder(data, is_causal=True).numpy(), expected.numpy())


def test_tables():
    assert F.one_hot([2, 0]).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert nn.Embedding(3, 2, padding_idx=1)([1]).tolist() == [[0, 0]]
    frozen = nn.Embedding.from_pretrained(np.eye(3), padding_idx=1)
    assert frozen([1]).tolist() == [[0, 1, 0]] and not frozen.weight.requires_grad


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(
    "look_up", [lambda i: F.cross_entropy(np.ones((1, 3)), i), lambda i: F.embedding(i, np.eye(3))]
)
def test_an_index_out_of_range_raises(backend, maybe_jit, look_up, index):
    with pytest.raises(IndexError, match="0 to 2"):
        maybe_jit(look_up)(np.array([index]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 2)(x(5, 4)), r"3 features on its last axis, not .* \(5, 4\)"),
        (lambda: nn.Conv2d(3, 2, 3)(x(1, 5, 5, 3)), "3 channels on axis 1"),
        (lambda: nn.Conv2d(1, 2, 3)(x(1, 1, 2, 2)), "does not fit"),
        (lambda: nn.Conv2d(1, 2, 3)(x(5, 5)), r"expected shape \(N, C, H, W\)"),
        (lambda: nn.Conv2d(3, 2, 3, groups=2), "do not both split"),
        (lambda: nn.Conv1d(1, 1, 3, 2, "same"), "needs a stride of 1"),
        (lambda: nn.Conv2d(1, 1, (1, 2, 3)), "kernel_size must be"),
        (lambda: nn.ConvTranspose1d(1, 1, 2, output_padding=1)(x(1, 3)), "output_padding must"),
        (lambda: F.max_pool1d(x(1, 4), 2, padding=2), "over half"),
        (lambda: F.avg_pool1d(x(1, 2), 3), "does not fit"),
        (lambda: F.interpolate(x(1, 1, 4), 2, mode="bilinear"), "2 more axes"),
        (lambda: F.interpolate(x(1, 1, 4)), "either size or scale_factor"),
        (lambda: nn.BatchNorm1d(3)(x(1, 3)), "more than one value per channel"),
        (lambda: nn.BatchNorm1d(1)(x(2, 3)), "3 channels"),
        (lambda: nn.LayerNorm(3)(x(3, 1)), "does not end in"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
        (lambda: nn.LSTM(2, 3)(x(4, 5, 2), (x(1, 1, 3), x(1, 1, 3))), r"shape \(1, 5, 3\)"),
        (lambda: nn.LSTM(2, 3)(x(4, 2), x(2, 3)), "must be a pair"),
        (lambda: nn.MultiheadAttention(5, 2), "does not split"),
        (lambda: nn.MultiheadAttention(2, 1)(*[x(3, 2)] * 3, attn_mask=x(3, 1)), "attn_mask must"),
        (lambda: F.scaled_dot_product_attention(*QKV, np.ones((3, 5), int)), "mask is boolean"),
        (lambda: F.embedding([0.5], np.eye(2)), "must be integers"),
        (lambda: F.mse_loss(x(4, 1), x(4)), r"\(4, 1\) but the target has shape \(4,\)"),
        (lambda: F.mse_loss(x(4), x(4), reduction="avg"), "reduction must be one of"),
        (lambda: F.cross_entropy(x(2, 5, 3), np.zeros((2, 5), int)), "classes on axis 1"),
        (lambda: F.cross_entropy(x(2, 3), x(2)), "must be integers"),
        (lambda: F.binary_cross_entropy([1.5], [1.0]), "for logits use"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
