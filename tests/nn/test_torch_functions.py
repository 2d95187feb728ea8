"""What PyTorch's own samples leave out: warps, packed sequences, CTC's gradient, empty inputs."""

import numpy as np
import optree
import pytest

import plugrad as pg
from plugrad import nn
from plugrad.nn import functional as F
from plugrad.nn.functional import packing

torch = pytest.importorskip("torch")

rng = np.random.default_rng(0)


def assert_agree(loss, wrap, *arrays):
    """`loss(functional, *tensors)` has PyTorch's value and gradients."""
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = loss(torch.nn.functional, *theirs)
    run = wrap(pg.value_and_grad(lambda tensors: loss(F, *tensors)))
    value, gradients = run([pg.tensor(array) for array in arrays])
    wanted = [expected.detach(), *torch.autograd.grad(expected, theirs)]
    for got, want in zip([value, *gradients], wanted, strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-9, atol=1e-11)


def warp_loss(corners, **options):
    def loss(F, x, theta):
        grid = F.affine_grid(theta, (2, 3, *[4, 1, 3][: x.ndim - 2]), corners)
        return (F.grid_sample(x, grid, align_corners=corners, **options) ** 2).sum()

    return loss


@pytest.mark.filterwarnings("ignore:Since version")
@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize(
    ("space", "mode", "outside"),
    [
        ((4, 5), "bicubic", "reflection"),
        ((4, 5), "bilinear", "border"),
        ((3, 4, 2), "bilinear", "zeros"),
    ],
)
def test_affine_warps(space, mode, outside, corners):
    x, theta = rng.normal(size=(2, 3, *space)), rng.normal(size=(2, len(space), len(space) + 1))
    assert_agree(warp_loss(corners, mode=mode, padding_mode=outside), lambda f: f, x, theta)


def test_a_compiled_warp(backend):
    assert_agree(
        warp_loss(False), pg.jit, rng.normal(size=(2, 3, 4, 5)), rng.normal(size=(2, 2, 3))
    )


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing(mode, corners):
    def loss(F, x):
        return (F.interpolate(x, (4, 9), None, mode, corners, antialias=True) ** 3).sum()

    assert_agree(loss, lambda f: f, rng.normal(size=(1, 2, 11, 5)))


def test_ctc_gradients_of_logits(backend, maybe_jit):
    def loss(F, logits):
        # The third target is empty, and the fourth too long for its frames.
        targets = (pg if F is nn.functional else torch).tensor([1, 1, 2, 3, 2, 2])
        log_probs = F.log_softmax(logits, 2)
        return F.ctc_loss(log_probs, targets, [5, 4, 3, 2], [3, 1, 0, 2], zero_infinity=True)

    assert_agree(loss, maybe_jit, rng.normal(size=(5, 4, 4)))


def test_ctc_gradients_are_right_for_any_input():
    x = pg.tensor(rng.normal(size=(4, 1, 3)), requires_grad=True)
    assert pg.gradcheck(lambda x: F.ctc_loss(x, [[2, 1]], [4], [2]), (x,))


@pytest.mark.parametrize("traced", [False, True])
def test_packed_sequences(traced):
    def run(rnn, model, x, h):
        packed = rnn.pack_padded_sequence(x, [2, 4, 1], batch_first=True, enforce_sorted=False)
        output, last = model(packed, h)
        padded, lengths = rnn.pad_packed_sequence(output, True, -1.0, total_length=5)
        ((padded**2).sum() + last.sum()).backward()
        return packed.data, packed.batch_sizes, padded, lengths, last, x.grad, h.grad

    ours, theirs = (library.GRU(2, 3, 2, bidirectional=True).double() for library in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    arrays = rng.normal(size=(3, 4, 2)), rng.normal(size=(4, 3, 3))
    mine, other = ([lib.tensor(a, requires_grad=True) for a in arrays] for lib in (pg, torch))
    found = (pg.jit if traced else lambda f: f)(lambda: run(packing, ours, *mine))()
    for got, want in zip(found, run(torch.nn.utils.rnn, theirs, *other), strict=True):
        np.testing.assert_allclose(got.numpy(), want.detach().numpy(), rtol=1e-9, atol=1e-12)


def test_packing_a_list_and_back():
    sequences = [[1, 2], [3, 4, 5], [6]]
    packed = packing.pack_sequence([pg.tensor(x) for x in sequences], enforce_sorted=False)
    assert packed.data.tolist() == [3, 1, 6, 4, 2, 5]
    assert [x.tolist() for x in packing.unpack_sequence(packed)] == sequences
    with pytest.raises(ValueError, match="enforce_sorted"):
        packing.pack_sequence([pg.tensor(x) for x in sequences])


@pytest.mark.parametrize("layer", [nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3)])
def test_alpha_dropout_keeps_the_moments(layer):
    pg.random.seed(0)
    x = rng.normal(size=(100, 100, 2))
    y = layer(pg.tensor(x)).numpy()
    assert (y.mean(), y.std()) == pytest.approx((0, 1), abs=0.03)
    assert np.unique(y, return_counts=True)[1].max() / y.size == pytest.approx(0.3, abs=0.02)


def test_random_slopes_and_windows_stay_in_range():
    slopes = -F.rrelu(-pg.ones(500), 0.2, 0.4, training=True).numpy()
    assert 0.2 <= slopes.min() < 0.21 < 0.39 < slopes.max() <= 0.4
    x = rng.normal(size=(3, 9, 9))
    maxima, places = F.fractional_max_pool2d(pg.tensor(x), 2, 6, return_indices=True)
    found = np.take_along_axis(x.reshape(3, -1), places.numpy().reshape(3, -1), 1)
    np.testing.assert_array_equal(maxima.numpy().reshape(3, -1), found)


EMPTY = [
    ("Linear", (0, 3), (2, 0)),
    ("Linear", (3, 0), (2, 3)),
    ("Conv2d", (2, 4, 3, 1, 1, 1, 2), (0, 2, 5, 5)),
    ("ConvTranspose3d", (2, 3, 2), (0, 2, 3, 3, 3)),
    ("BatchNorm2d", (2,), (0, 2, 3, 3)),
    ("BatchNorm1d", (2,), (3, 2, 0)),
    ("InstanceNorm1d", (2,), (0, 2, 3)),
    ("GroupNorm", (2, 4), (0, 4, 3)),
    ("LayerNorm", (3,), (0, 3)),
    ("LayerNorm", (0,), (2, 0)),
    ("RMSNorm", (3,), (2, 0, 3)),
    ("LocalResponseNorm", (2,), (0, 3, 4)),
    ("MaxPool2d", (4, 2, 1, 1, True), (0, 2, 5, 5)),
    ("AvgPool2d", (3, 2, 1), (0, 2, 5, 5)),
    ("AdaptiveAvgPool2d", (2,), (0, 2, 5, 5)),
    ("AdaptiveMaxPool1d", (2,), (0, 2, 5)),
    ("Upsample", (None, 2, "bilinear"), (0, 2, 3, 3)),
    ("ReflectionPad1d", (1,), (0, 2, 3)),
    ("Unfold", (2,), (0, 2, 3, 3)),
    ("Fold", (3, 2), (0, 4, 4)),
    ("Flatten", (), (0, 2, 3)),
    ("Softmax", (1,), (2, 0)),
    ("LogSoftmax", (1,), (2, 0)),
    ("GLU", (), (0, 4)),
    ("GELU", (), (0,)),
    ("PReLU", (2,), (0, 2)),
    ("Dropout2d", (), (0, 2, 3, 3)),
    ("LSTM", (2, 3), (4, 0, 2)),
    ("GRUCell", (2, 3), (0, 2)),
    ("TransformerEncoderLayer", (4, 2, 6), (3, 0, 4)),
    ("TransformerEncoderLayer", (4, 2, 6), (0, 2, 4)),
]


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
@pytest.mark.parametrize(("name", "arguments", "shape"), EMPTY)
def test_layers_of_empty_inputs(name, arguments, shape):
    def observe(library, layer):
        x = library.ones(shape, dtype=library.float32, requires_grad=True)
        y = optree.tree_leaves(layer(x))[0]
        y.sum().backward()
        gradients = [
            library.zeros_like(p) if p.grad is None else p.grad for p in layer.parameters()
        ]
        return [t.detach().numpy() for t in (y, x.grad, *gradients, *layer.buffers())]

    ours, theirs = (getattr(library, name)(*arguments) for library in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    for got, want in zip(observe(pg, ours), observe(torch, theirs), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("empty", ["queries", "keys", "features", "values"])
def test_attention_with_an_empty_axis(empty, masked):
    sizes = {"queries": 2, "keys": 3, "features": 4, "values": 5, empty: 0}
    queries, keys, features, values = sizes.values()
    shapes = (1, queries, features), (1, keys, features), (1, keys, values)
    arrays = [rng.normal(size=shape) for shape in shapes] + [
        np.ones((queries, keys), bool)
    ] * masked
    expected = torch.nn.functional.scaled_dot_product_attention(*map(torch.tensor, arrays))
    found = F.scaled_dot_product_attention(*map(pg.tensor, arrays))
    np.testing.assert_allclose(found.numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: F.max_unpool1d(pg.ones((1, 2)), [[0, 4]], 2), "outside the range"),
        (lambda: F.embedding_bag([0, 1], pg.ones((2, 2)), [0, 3]), "offsets must rise"),
        (lambda: F.ctc_loss(pg.ones((3, 1, 2)), [[1]], [4], [1]), "input_lengths must be from"),
        (lambda: F.fold(pg.ones((1, 4, 5)), 3, 2), "expected shape"),
        (lambda: F.grid_sample(pg.ones((1, 1, 2, 2)), pg.ones((1, 2, 2, 3))), "a grid of shape"),
        (lambda: F.gaussian_nll_loss(pg.ones(2), pg.ones(2), -1.0), "variance is negative"),
        (lambda: F.mse_loss(pg.ones(2), pg.ones(2), "sum"), "use keywords"),
        (lambda: nn.GRU(2, 3, proj_size=1), "for an LSTM"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises((ValueError, TypeError, IndexError), match=words):
        call()
