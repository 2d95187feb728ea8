"""Each layer and loss against PyTorch's: outputs, gradients and buffers, from one state dict."""

import functools
from typing import NamedTuple

import numpy as np
import optree
import pytest

import plugrad as pg
from plugrad import nn

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:enable_nested")

rng = np.random.default_rng(0)


def x(*shape):
    return rng.standard_normal(shape)


def classes(*shape, count=4):
    return rng.integers(count, size=shape)


def ties(*shape):
    return classes(*shape, count=2).astype(float)


def unit(*shape):
    return rng.uniform(0.05, 0.95, shape)


class Case(NamedTuple):
    name: str
    args: tuple
    options: dict
    inputs: tuple = ()
    keywords: dict | None = None

    def on(self, *inputs, **keywords):
        return self._replace(inputs=inputs, keywords=keywords)

    def build(self, library, convert):
        args, options = arrays_to(convert, (self.args, self.options))
        return getattr(library, self.name)(*args, **options).double()


def layer(name, *args, **options):
    return Case(name, args, options)


KINKS = np.array([[-40.0, -3, -1, -0.3, 0, 0.4], [1, 2.5, 3, 6, 7, 40]])
IMAGES, SIGNALS, TOKENS = x(2, 4, 7, 6), x(2, 4, 9), x(3, 2, 4)
ACTIVATIONS = """
    ReLU LeakyReLU Hardtanh ReLU6 Hardswish ELU CELU SELU GELU SiLU Mish Softplus
    Softsign Sigmoid LogSigmoid Tanh GLU PReLU Identity
"""
VOLUMES, BAGS = x(2, 2, 3, 4, 5), np.array([0, 3, 3, 5])
IGNORED = np.array([0, -100, 3, 1, 1])
FUTURE = np.triu(np.ones((3, 3), bool), 1)
PADDED = np.array([[False, False, True], [False, False, False]])

FAMILIES = {
    "dense": [
        layer("Linear", 4, 3).on(TOKENS),
        layer("Linear", 4, 3, bias=False).on(x(4)),
        layer("Embedding", 4, 3).on(classes(2, 5)),
        layer("Embedding", 4, 3, padding_idx=-1).on(np.array([3, 0, 3, 1])),
        layer("Flatten").on(IMAGES),
        layer("Unflatten", -2, (2, 2)).on(SIGNALS),
        layer("Dropout", 0.0).on(TOKENS),
    ],
    "activations": [
        layer("GELU", "tanh").on(KINKS),
        *(layer(name).on(KINKS) for name in ACTIVATIONS.split()),
        layer("ELU", 0.5).on(KINKS),
        layer("CELU", 0.5).on(KINKS),
        layer("Softplus", 2.0, 5.5).on(KINKS),
        layer("Softmax", 0).on(KINKS),
        layer("LogSoftmax", 1).on(KINKS),
        layer("PReLU", 4).on(SIGNALS),
    ],
    "convolution": [
        layer("Conv2d", 4, 6, (3, 2), stride=(2, 1), padding=(1, 2), groups=2).on(IMAGES),
        layer("ConvTranspose2d", 4, 6, 3, (2, 3), 1, (1, 2), groups=2).on(IMAGES),
        layer("Conv1d", 4, 3, 3, stride=2, padding=1, dilation=2).on(SIGNALS),
        layer("Conv1d", 4, 4, 3, padding=2, groups=4, padding_mode="circular").on(SIGNALS[0]),
        layer("Conv2d", 4, 3, 1, bias=False).on(IMAGES),
        # More channels than positions, so the weights' gradient is one product over the batch.
        layer("Conv2d", 4, 48, (3, 2), (2, 3), (1, 0), (1, 2), groups=2).on(IMAGES),
        layer("Conv2d", 4, 3, (2, 3), padding="same", dilation=(1, 2)).on(IMAGES),
        layer("Conv2d", 4, 3, 3, padding=(1, 2), padding_mode="reflect").on(IMAGES),
        layer("Conv2d", 4, 3, 2, padding="same", padding_mode="replicate").on(IMAGES),
        layer("ConvTranspose1d", 4, 3, 3, output_padding=1, dilation=2).on(SIGNALS),
        layer("ConvTranspose2d", 4, 2, 2, 2, bias=False).on(IMAGES[0], output_size=(15, 12)),
    ],
    "pooling": [
        layer("MaxPool2d", 2).on(ties(2, 2, 5, 4)),
        layer("MaxPool2d", 4, 2, 1).on(ties(2, 2, 7, 6)),
        layer("MaxPool2d", 3, 2, 1, ceil_mode=True).on(IMAGES),
        layer("MaxPool1d", 2, 3, 1, dilation=2).on(SIGNALS[0]),
        layer("MaxPool1d", 2, 2, 1, ceil_mode=True).on(SIGNALS),
        layer("AvgPool2d", 2).on(IMAGES),
        layer("AvgPool2d", 3, 2, 1, ceil_mode=True).on(IMAGES),
        layer("AvgPool2d", (3, 2), 1, 1, divisor_override=5).on(IMAGES),
        layer("AvgPool1d", 4, 2, 2, ceil_mode=True, count_include_pad=False).on(SIGNALS),
        layer("AdaptiveAvgPool2d", 1).on(IMAGES),
        layer("AdaptiveAvgPool2d", (3, None)).on(IMAGES),
        layer("AdaptiveAvgPool1d", 11).on(SIGNALS),
        layer("AdaptiveMaxPool2d", (4, 2)).on(ties(2, 2, 7, 6)),
        layer("AdaptiveMaxPool1d", 2).on(SIGNALS),
    ],
    "resizing": [
        layer("Upsample", scale_factor=(2, 1.5), mode="bilinear").on(IMAGES),
        layer("Upsample", scale_factor=2).on(IMAGES),
        layer("Upsample", (5, 14)).on(IMAGES),
        layer("Upsample", (5, 14), mode="nearest-exact").on(IMAGES),
        layer("Upsample", (1, 9), mode="bilinear", align_corners=True).on(IMAGES),
        layer("Upsample", (9, 4), mode="bicubic").on(IMAGES),
        layer("Upsample", scale_factor=1.7, mode="linear").on(SIGNALS),
        layer("Upsample", scale_factor=1.7, mode="linear", recompute_scale_factor=True).on(SIGNALS),
        layer("Upsample", 3, mode="trilinear").on(x(1, 2, 2, 4, 3)),
        layer("Upsample", (3, 4), mode="area").on(IMAGES),
    ],
    "normalization": [
        layer("BatchNorm2d", 4).on(IMAGES + 3),
        layer("LayerNorm", 4).on(TOKENS),
        layer("BatchNorm1d", 4, momentum=None, affine=False).on(x(5, 4)),
        layer("BatchNorm1d", 4, eps=0.1, track_running_stats=False).on(SIGNALS),
        layer("LayerNorm", (7, 6), bias=False).on(IMAGES),
        layer("LayerNorm", 4, elementwise_affine=False).on(np.ones((2, 4))),
        layer("GroupNorm", 2, 4).on(IMAGES),
        layer("RMSNorm", 4).on(TOKENS),
        layer("RMSNorm", (2, 4), eps=0.1, elementwise_affine=False).on(TOKENS),
    ],
    "recurrent": [
        layer("LSTM", 4, 3, 2, bidirectional=True).on(TOKENS, (x(4, 2, 3), x(4, 2, 3))),
        layer("LSTM", 4, 3, bias=False).on(x(5, 4)),
        layer("GRU", 4, 3, 2, batch_first=True).on(TOKENS, x(2, 3, 3)),
        layer("RNN", 4, 3, bidirectional=True).on(TOKENS),
        layer("RNN", 4, 3, 2, "relu").on(x(5, 4), x(2, 3)),
        layer("LSTMCell", 4, 3).on(x(2, 4), (x(2, 3), x(2, 3))),
        layer("GRUCell", 4, 3).on(x(4)),
        layer("RNNCell", 4, 3, False, "relu").on(x(2, 4), x(2, 3)),
    ],
    "attention": [
        layer("TransformerEncoderLayer", 4, 2, 6, 0.0).on(TOKENS, FUTURE, PADDED),
        layer(
            "TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", batch_first=True, norm_first=True
        ).on(x(2, 3, 4), FUTURE, is_causal=True),
        layer("MultiheadAttention", 4, 2).on(TOKENS, x(5, 2, 4), x(5, 2, 4), attn_mask=x(4, 3, 5)),
        layer("MultiheadAttention", 4, 2, bias=False, kdim=3, vdim=5).on(
            x(2, 4), x(3, 3), x(3, 5), PADDED[0], average_attn_weights=False
        ),
    ],
    "losses": [
        layer("CrossEntropyLoss", unit(4), label_smoothing=0.2).on(x(5, 4), IGNORED),
        layer("CrossEntropyLoss").on(1e4 * x(5, 4), IGNORED),
        layer("CrossEntropyLoss").on(x(4), np.array(2)),
        layer("CrossEntropyLoss", reduction="none").on(np.array([[0, -np.inf, 1]]), np.array([2])),
        layer("CrossEntropyLoss", ignore_index=1, reduction="sum").on(SIGNALS, classes(2, 9)),
        layer("CrossEntropyLoss", unit(4), label_smoothing=0.1).on(SIGNALS, unit(2, 4, 9)),
        layer("NLLLoss", unit(4), reduction="none").on(IMAGES, classes(2, 7, 6)),
        layer("NLLLoss").on(x(5, 4), IGNORED),
        layer("BCELoss", unit(4)).on(unit(5, 4), unit(5, 4)),
        layer("BCEWithLogitsLoss", unit(6), pos_weight=unit(6)).on(KINKS, unit(2, 6)),
        layer("BCEWithLogitsLoss", reduction="none").on(100 * KINKS, ties(2, 6)),
        layer("MSELoss").on(x(5, 4), x(5, 4)),
        layer("L1Loss", reduction="sum").on(KINKS, np.ones((2, 6))),
        layer("HuberLoss", delta=2.5).on(KINKS, np.zeros((2, 6))),
        layer("SmoothL1Loss", beta=0.5, reduction="none").on(KINKS, x(2, 6)),
        layer("KLDivLoss", reduction="batchmean").on(x(5, 4), unit(5, 4)),
        layer("KLDivLoss", reduction="sum", log_target=True).on(x(5, 4), x(5, 4)),
    ],
    "volumes and patches": [
        layer("Conv3d", 2, 3, 2, padding=1, stride=(1, 2, 1)).on(VOLUMES),
        layer("ConvTranspose3d", 2, 3, 2, stride=2).on(VOLUMES),
        layer("MaxPool3d", 3, 2, 1, return_indices=True).on(ties(2, 2, 3, 4, 5)),
        layer("AdaptiveMaxPool3d", (2, None, 3), True).on(VOLUMES),
        layer("FractionalMaxPool3d", 2, 3, None, True, unit(2, 2, 3)).on(x(2, 2, 5, 7, 6)),
        layer("MaxUnpool1d", 2).on(x(1, 2, 2), np.array([[[1, 2], [0, 3]]])),
        layer("AvgPool3d", 3, 2, 1, count_include_pad=False).on(VOLUMES),
        layer("InstanceNorm3d", 2, affine=True, track_running_stats=True).on(VOLUMES),
        layer("Unfold", (2, 3), 2, 1, 2).on(IMAGES),
        layer("Fold", (4, 5), (2, 3), 1, (1, 0), (2, 1)).on(x(2, 12, 9)),
        layer("Fold", 7, 6).on(x(36, 4)),
        layer("PixelShuffle", 2).on(IMAGES),
        layer("PixelUnshuffle", 2).on(x(2, 4, 6)),
        layer("ChannelShuffle", 2).on(IMAGES),
        layer("CircularPad2d", (-1, 2, 1, 0)).on(IMAGES),
    ],
    "bags, margins and decoders": [
        layer("EmbeddingBag", 4, 3, padding_idx=1).on(classes(7), BAGS),
        layer("EmbeddingBag", 4, 3, mode="max", padding_idx=1).on(classes(7), BAGS),
        layer("EmbeddingBag", 4, 3, mode="sum").on(classes(2, 3), per_sample_weights=x(2, 3)),
        layer("Embedding", 4, 3, max_norm=0.5, scale_grad_by_freq=True).on(classes(2, 5)),
        layer("CosineSimilarity").on(x(5, 4), x(5, 4)),
        layer("PairwiseDistance", 3).on(x(5, 4), x(5, 4)),
        layer("TripletMarginLoss", swap=True).on(x(5, 4), x(5, 4), x(5, 4)),
        layer("TripletMarginWithDistanceLoss", margin=2).on(x(5, 4), x(5, 4), x(5, 4)),
        layer("MultiMarginLoss", 2, weight=unit(4)).on(x(5, 4), classes(5)),
        layer("MultiLabelMarginLoss").on(x(2, 4), np.array([[3, 0, -1, 1], [2, 2, 1, -1]])),
        layer("LSTM", 4, 3, 2, bidirectional=True, proj_size=2).on(TOKENS),
        layer("MultiheadAttention", 4, 2, 0.0, True, True, True).on(
            TOKENS, x(3, 2, 4), x(3, 2, 4), attn_mask=FUTURE, is_causal=True
        ),
        layer("Transformer", 4, 2, 1, 2, 6, 0.0).on(
            TOKENS, x(3, 2, 4), tgt_mask=FUTURE, memory_key_padding_mask=PADDED
        ),
    ],
}
CASES = [case for family in FAMILIES.values() for case in family]


def arrays_to(convert, tree):
    return optree.tree_map(lambda a: convert(a) if isinstance(a, np.ndarray) else a, tree)


def observe(module, inputs, keywords, tensor):
    """Train on the inputs, then evaluate. It is the same code for both libraries."""
    leaves = [a for a in optree.tree_leaves(inputs) if a.requires_grad]
    outputs = optree.tree_leaves(module.train()(*inputs, **keywords))
    weights = [np.cos(np.arange(np.prod(y.shape))).reshape(y.shape) for y in outputs]
    sum((y * tensor(w)).sum() for y, w in zip(outputs, weights, strict=True)).backward()
    seen = {
        "output": outputs,
        "input gradient": [a.grad for a in leaves],
        "gradient": {name: p.grad for name, p in module.named_parameters()},
        "buffer": dict(module.named_buffers()),
    }
    if "running_mean" in seen["buffer"]:
        module(*inputs)  # a second batch, to see how the first is forgotten
        seen["evaluation"] = module.eval()(*inputs)
    return seen


def as_input(tensor):
    return lambda array: tensor(array, requires_grad=array.dtype.kind == "f")


@functools.cache
def reference(index):
    case = CASES[index]
    module = case.build(torch.nn, torch.tensor)
    torch.manual_seed(index)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    state = {name: value.numpy().copy() for name, value in module.state_dict().items()}
    inputs = arrays_to(as_input(torch.tensor), case.inputs)
    return state, observe(module, inputs, arrays_to(torch.tensor, case.keywords), torch.tensor)


def prepared(case):
    """A function that observes our layer with PyTorch's weights, and what PyTorch observed."""
    state, expected = reference(next(i for i, other in enumerate(CASES) if other is case))
    with pg.use_backend("numpy"):  # where drawing the first weights compiles nothing
        module = case.build(nn, pg.tensor)
    assert list(module.state_dict()) == list(state)
    module.load_state_dict(state)
    module.to(pg.tensor(0.0).device)
    inputs, keywords = (
        arrays_to(as_input(pg.tensor), case.inputs),
        arrays_to(pg.tensor, case.keywords),
    )
    return lambda: observe(module, inputs, keywords, pg.tensor), expected


def assert_same(actual, expected):
    paths, values, structure = optree.tree_flatten_with_path(expected)
    assert optree.tree_structure(actual) == structure
    for path, ours, theirs in zip(paths, optree.tree_leaves(actual), values, strict=True):
        np.testing.assert_allclose(
            ours.numpy(), theirs.detach().numpy(), 1e-9, 1e-10, err_msg=str(path), strict=True
        )


# Compiling dominates, so a default run compiles only the first case of each family.
SELECTIONS = [
    *(pytest.param(cases[:1], id=name) for name, cases in FAMILIES.items()),
    *(
        pytest.param(cases[1:], id=f"more {name}", marks=pytest.mark.slow)
        for name, cases in FAMILIES.items()
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_case(case):
    run, expected = prepared(case)
    assert_same(run(), expected)


@pytest.mark.parametrize("cases", SELECTIONS)
def test_on_every_backend(cases, backend, maybe_jit):
    runs, expected = zip(*map(prepared, cases), strict=True)
    assert_same(maybe_jit(lambda: tuple(run() for run in runs))(), expected)


@pytest.mark.extended
def test_a_float32_model_large_enough_for_the_fast_paths(backend, maybe_jit):
    def build(nn):
        return nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.GELU("tanh"),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 32, 3, stride=2, padding=1, groups=2),
            nn.Flatten(2),
            nn.TransformerEncoderLayer(64, 4, 128, 0.0, "gelu", batch_first=True),
            nn.AvgPool1d(8),
            nn.Flatten(),
            nn.Linear(256, 10),
        )

    def gradients(nn, model, images, labels):
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        return [loss, *(p.grad for p in model.parameters())]

    torch.manual_seed(0)
    ours, theirs = build(nn), build(torch.nn).double()
    ours.load_state_dict(theirs.state_dict())
    draw = np.random.default_rng(0)
    batch = draw.standard_normal((32, 3, 32, 32)), draw.integers(10, size=32)
    actual = maybe_jit(lambda *batch: gradients(nn, ours, *batch))(*batch)
    expected = gradients(torch.nn, theirs, *map(torch.tensor, batch))
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a.numpy(), b.detach().numpy(), rtol=1e-4, atol=1e-6)
