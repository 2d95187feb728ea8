"""`nn.quantize`, against NumPy's arithmetic on the integers and scales that it stores."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from tests.core.exporting.c.building import run_exported

each_width = pytest.mark.parametrize("bits", [8, 4])
TOKENS = np.array([[3, 1, 4, 1, 5], [9, 2, 6, 5, 49]])


class Tied(nn.Module):
    def __init__(self, width=40):
        super().__init__()
        self.embedding, self.hidden = nn.Embedding(50, width), nn.Linear(width, width)

    def forward(self, tokens):
        return pg.tanh(self.hidden(self.embedding(tokens))) @ self.embedding.weight.T


def unpacked(layer):
    """The format as the manual gives it."""
    integers, scales = layer.weight_integers.numpy(), layer.weight_scales.numpy().astype(float)
    if integers.dtype == np.uint8:
        signed = [(integers << shift).view(np.int8) >> 4 for shift in (4, 0)]
        integers = np.stack(signed, -1).reshape(len(integers), -1)
    return (integers * scales.repeat(32, 1))[:, : layer.weight.shape[1]]


def logits_of(model, tokens=TOKENS):
    table, bias = unpacked(model.embedding), model.hidden.bias.detach().double().numpy()
    return np.tanh(table[tokens] @ unpacked(model.hidden).T + bias) @ table.T


def assert_near(found, wanted, tolerance=1e-4):
    found = found.detach().double().numpy() if isinstance(found, pg.Tensor) else found
    assert_allclose(found, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


@each_width
@pytest.mark.parametrize("width", [1, 32, 70])
def test_each_weight_moves_by_less_than_a_step(backend, bits, width):
    layer = nn.Linear(width, 9)
    with pg.no_grad():
        layer.weight[0] = 0
        layer.weight[1] *= 1e6
    before = layer.weight.detach().numpy()
    assert nn.quantize(layer, bits) is layer
    assert_array_equal(layer.weight.numpy(), unpacked(layer).astype(np.float32), strict=True)
    assert (abs(unpacked(layer) - before) <= abs(before).max(1)[:, None] / 2 ** (bits - 1)).all()
    assert [name for name, _ in layer.named_parameters()] == ["bias"]


@each_width
def test_a_tied_model_and_its_gradients(backend, maybe_jit, bits):
    model = nn.quantize(Tied(), bits)
    assert_near(maybe_jit(model)(pg.tensor(TOKENS)), logits_of(model))
    x = pg.random.normal(size=(3, 40), dtype="float32")
    slopes = maybe_jit(pg.vmap(pg.grad(lambda x: pg.sin(model.hidden(x)).sum())))(x)
    weight = unpacked(model.hidden)
    assert_near(slopes, np.cos(x.numpy() @ weight.T + model.hidden.bias.detach().numpy()) @ weight)


@pytest.mark.parametrize("rows", [1, 40])
def test_autocast_rounds_the_input_and_not_the_weight(backend, maybe_jit, rows):
    layer = nn.quantize(nn.Linear(128, 128, bias=False))
    x, g = np.random.default_rng(0).standard_normal((2, rows, 128), np.float32)

    @pg.autocast()
    def with_gradient(x, g):
        y, pull = pg.vjp(layer, x)
        return y, *pull(g)

    y, slope = maybe_jit(with_gradient)(pg.tensor(x), pg.tensor(g))
    assert_near(y, x.astype(pg.bfloat16).astype(float) @ unpacked(layer).T)
    assert_near(slope, g.astype(pg.bfloat16).astype(float) @ unpacked(layer))


def test_a_shared_parameter_stays_shared_and_keeps_8_bits():
    model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 50))
    held = model[1].weight = model[0].weight
    nn.quantize(model, 4)
    assert model[0].weight_integers is model[1].weight_integers
    assert model[1].weight_integers.dtype == pg.int8
    assert_array_equal(held.numpy(), unpacked(model[0]))


USES = {
    "linear": lambda x, w: F.linear(x, w),
    "transposed": lambda x, w: x @ w.T,
    "on the left": lambda x, w: w @ x.T,
    "backward": lambda x, w: pg.grad(lambda x: F.linear(x, w).sum())(x),
    "some rows": lambda x, w: F.linear(x, w[100:]),
    "look-up": lambda x, w: F.embedding(pg.tensor([7, 3]), w),
}


@each_width
def test_no_float_copy_is_made(maybe_jit, bits):
    layer = nn.quantize(nn.Linear(1024, 2048, bias=False), bits)
    weight, x = pg.tensor(unpacked(layer)), pg.random.normal(size=(3, 1024), dtype="float32")
    for name, use in USES.items():
        function = maybe_jit(lambda x, use=use: use(x, layer.weight))
        assert_near(function(x), use(x.double(), weight).numpy())
        tracemalloc.start()
        maybe_jit(lambda x, use=use: use(x, layer.weight))(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 * weight.size, name


WRITES = {
    "item": lambda w: w.__setitem__(0, 1),
    "method": lambda w: w.mul_(2),
    "view": lambda w: w[0].zero_(),
    "data": lambda w: w.data.zero_(),
    "init": nn.init.zeros_,
    "requires_grad": lambda w: w.requires_grad_(),
    "optimizer": lambda w: optim.SGD([w], lr=0.1),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_raises_and_changes_nothing(name):
    layer = nn.quantize(nn.Linear(32, 4))
    before = layer.weight.numpy()
    with pytest.raises((RuntimeError, TypeError, ValueError), match="quantized"), pg.no_grad():
        WRITES[name](layer.weight)
    assert_array_equal(layer.weight.numpy(), before)


@each_width
def test_saving_and_copying(bits, tmp_path):
    model, other, tokens = nn.quantize(Tied(), bits), nn.quantize(Tied(), bits), pg.tensor(TOKENS)
    (jitted := pg.jit(other))(tokens)
    pg.save(model.state_dict(), tmp_path / "model.safetensors")
    other.load_state_dict(pg.load(tmp_path / "model.safetensors"))
    for twin in (other, jitted, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_near(twin(tokens), logits_of(model))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("bfloat16", 2e-2)])
def test_the_weight_follows_the_models_dtype(maybe_jit, dtype, tolerance):
    model = nn.quantize(Tied(), 4).to(dtype)
    logits = maybe_jit(model)(pg.tensor(TOKENS))
    assert model.hidden.weight.dtype == logits.dtype == dtype
    assert_near(logits, logits_of(model), tolerance)


def test_an_imported_model(maybe_jit):
    torch = pytest.importorskip("torch")
    table, head = torch.nn.Embedding(50, 40), torch.nn.Linear(40, 50, bias=False)
    head.weight = table.weight
    model = nn.quantize(nn.from_torch(torch.nn.Sequential(table, torch.nn.Linear(40, 40), head)), 4)
    first, hidden, _ = model.children()
    features = unpacked(first)[TOKENS] @ unpacked(hidden).T + hidden.bias.detach().numpy()
    assert_near(maybe_jit(model)(pg.tensor(TOKENS)), features @ unpacked(first).T)
    assert len(list(model.parameters())) == 1 and table.weight.requires_grad


@each_width
def test_export(bits, to_onnx, tmp_path):
    model = nn.quantize(Tied(), bits)
    wanted = logits_of(model)
    assert_near(to_onnx(model, pg.tensor(TOKENS * 0))(TOKENS)[0], wanted)
    pg.export(model, (pg.tensor(TOKENS * 0),), tmp_path / "model.c")
    assert_near(run_exported(tmp_path, [(TOKENS,)], [wanted.astype("float32")])[0][0], wanted)


def test_a_refusal_leaves_the_whole_model_as_it_was():
    model = Tied()
    with pg.no_grad():
        model.hidden.weight[3, 3] = np.inf
    with pytest.raises(ValueError, match=r"hidden\.weight has NaN, infinity"):
        nn.quantize(model)
    with pytest.raises(ValueError, match="bits must be 8 or 4, not 2"):
        nn.quantize(model, 2)
    assert len(list(model.parameters())) == 3


def test_float16_leaves_small_scales_alone():
    layer = nn.Linear(32, 4)
    layer.weight.data *= 1e-5
    before = unpacked(nn.quantize(layer))
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_array_equal(unpacked(twin.half()), before)
        assert twin.weight.dtype == pg.float16


def test_a_checkpoint_of_another_width_is_refused():
    with pytest.raises(RuntimeError, match=r"\(0, 60\), but the module's is \(0, 40\)"):
        nn.quantize(nn.Linear(40, 4)).load_state_dict(nn.quantize(nn.Linear(60, 4)).state_dict())


STEPS = {
    "plain": lambda optimizer, loss: (loss().backward(), optimizer.step()),
    "closure": lambda optimizer, loss: optimizer.step(lambda: ((y := loss()).backward(), y)[1]),
    "minimize": lambda optimizer, loss: optimizer.minimize(loss),
}


@pytest.mark.parametrize("has_stepped", [False, True])
@pytest.mark.parametrize(
    ("kind", "way"),
    [(kind, way) for kind in ("SGD", "Modular") for way in STEPS]
    + [("LBFGS", "closure"), ("LBFGS", "minimize")],
)
def test_an_earlier_optimizer_refuses_to_go_on(kind, way, has_stepped):
    layer = nn.Linear(32, 4)
    optimizer = getattr(optim, kind)(layer.parameters())

    def step():
        STEPS[way](optimizer, lambda: (layer(pg.ones(32)) ** 2).sum())

    if has_stepped:
        step()
    bias = nn.quantize(layer).bias.tolist()
    with pytest.raises(TypeError, match="parameter 0 is a quantized weight"):
        step()
    assert layer.bias.tolist() == bias


def test_a_step_that_was_compiled_earlier_refuses_too(maybe_jit):
    layer = nn.Linear(32, 4)
    optimizer = optim.SGD(layer.parameters())
    step = maybe_jit(lambda: optimizer.minimize(lambda: layer(pg.ones(32)).sum()))
    step(), step(), nn.quantize(layer)
    with pytest.raises(TypeError, match="parameter 0 is a quantized weight"):
        step()


def test_a_part_may_be_quantized_first():
    model = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 32), nn.Linear(32, 50))
    model[2].weight = model[0].weight
    nn.quantize(model[2], 8)
    nn.quantize(model, 4)
    assert [layer.weight_integers.dtype for layer in model[1:]] == [pg.uint8, pg.int8]
    assert_array_equal(model[0].weight.numpy(), unpacked(model[2]))
    with pytest.raises(ValueError, match=r"1\.weight has only 4 bits left"):
        nn.quantize(model, 8)
    with pytest.raises(AttributeError, match="quantized"):
        model[1].weight = nn.Parameter(pg.ones((32, 32)))
