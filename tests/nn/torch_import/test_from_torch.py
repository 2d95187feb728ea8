import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn, optim

torch = pytest.importorskip("torch")
from tests.nn.torch_import.models import Of, convnet, randn  # noqa: E402

F = torch.nn.functional
extended = pytest.mark.extended


def test_a_model_trains_and_goes_back(agrees):
    original, x = convnet(), randn(4, 1, 6, 6)
    model = agrees(original, x)
    optim.SGD(model.parameters(), lr=0.1).step()
    torch.optim.SGD(original.parameters(), lr=0.1).step()
    returned = convnet()
    returned.load_state_dict(model.torch_state_dict())
    torch.testing.assert_close(returned.state_dict(), original.state_dict())
    agrees(original.eval(), x, model=model.eval())


@extended
def test_nn_does_not_import_pytorch():
    code = "import sys; from plugrad.nn import from_torch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


@extended
def test_every_backend(backend, maybe_jit, agrees):
    original = convnet()
    model = agrees(original, randn(4, 1, 6, 6), wrap=maybe_jit)
    assert model[0].weight.backend == backend


@extended
def test_transforms_see_into_an_output_class():
    transformers = pytest.importorskip("transformers")
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 20}
    original = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).double().eval()
    ids = torch.randint(20, (3, 1, 5))
    model = nn.from_torch(original, ids[0])
    assert model.lm_head.weight is model.transformer.wte.weight
    expected, traces = original(ids[:, 0]).logits.detach().numpy(), []

    @pg.jit
    def batched(ids):
        pg.while_tracing(traces.append, 1)
        return pg.vmap(model)(ids)

    for _ in range(3):
        np.testing.assert_allclose(batched(ids.numpy()).logits.detach()[:, 0], expected, atol=1e-9)
    assert len(traces) == 1

    def logits(bias):
        return nn.functional_call(model, {"transformer.ln_f.bias": bias}, ids[0].numpy()).logits

    assert pg.gradcheck(lambda bias: pg.tanh(logits(bias)), pg.zeros(8), order=2)


@extended
def test_other_sizes_share_a_trace_where_it_holds():
    traces = []

    def forward(self, x):
        pg.while_tracing(traces.append, 1)
        y = self.layer(x) * torch.arange(x.shape[0])[:, None] / x.shape[0] ** 0.5
        return y.sin() if x.shape[0] < 6 else y.cos()

    original = Of(forward, layer=torch.nn.Linear(2, 2).double())
    model = pg.jit(nn.from_torch(original))
    for size in (2, 3, 4, 5, 7, 9, 1):
        x = randn(size, 2)
        np.testing.assert_allclose(model(x.numpy()).detach(), original(x).detach())
    assert len(traces) - 7 == 4  # for 2, below 6, from 6 and 1


@extended
def test_dropout_follows_the_mode_of_its_own_module():
    model = nn.from_torch(torch.nn.Sequential(torch.nn.Dropout(0.25)), torch.ones(4000))
    x = pg.ones(4000, pg.float32)
    first, second = (pg.jit(model)(x).numpy() for _ in range(2))
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    assert abs(first.mean() - 1) < 0.05 and (first != second).any()
    model[0].eval()
    assert model(x).tolist() == x.tolist()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x, y := x.exp())
        ctx.factor = factor
        return y

    @staticmethod
    def backward(ctx, g):
        x, y = ctx.saved_tensors
        return -ctx.factor * g * x * y, None


def stops(self, x):
    y = self.layer(x)
    with torch.no_grad():
        scale = y.abs().max()
        self.seen.mul_(0.5).add_(scale)
    return y * y.detach() + y.data * x / scale + self.seen * x, Reversed.apply(y, 3)


@extended
def test_gradients_stop_and_change_where_pytorch_has_them(agrees):
    seen = torch.nn.Buffer(randn())
    agrees(Of(stops, layer=torch.nn.Linear(3, 3).double(), seen=seen), randn(2, 3))


@extended
def test_a_custom_backward_has_second_derivatives():
    model = nn.from_torch(Of(lambda self, x: Reversed.apply(x, 3)), randn())
    assert pg.grad(pg.grad(model))(2.0).item() == pytest.approx(-3 * np.exp(2) * (1 - 3 * 2 * 2))


@extended
@pytest.mark.parametrize("write", [lambda w: w.data.clamp_(0, 1), lambda w: w.detach()[0].zero_()])
def test_a_write_behind_autograd_reaches_the_parameter(write, maybe_jit, agrees):
    original = Of(lambda self, x: write(self.w).sum() * x * self.w, w=torch.nn.Parameter(randn(3)))
    model = agrees(original, randn(3), wrap=maybe_jit)
    assert model.w.tolist() == original.w.tolist()


@extended
def test_an_op_that_the_table_lacks_is_pytorchs_own(maybe_jit, agrees):
    original = Of(lambda self, x: torch.igamma(torch.special.airy_ai(x.detach()).exp(), x.exp()))
    agrees(original, randn(3), wrap=maybe_jit)


@extended
def test_a_distribution_still_checks_its_parameters():
    original = Of(lambda self, x: torch.distributions.Normal(0.0, x, validate_args=True).entropy())
    model, x = nn.from_torch(original), pg.tensor([1.0, -1.0])
    with pytest.raises(ValueError, match="Expected parameter scale"):
        model(x)
    with pytest.raises(RuntimeError, match="outside its range"):
        pg.jit(model)(x)


@extended
def test_what_cannot_work_raises():
    x, stranger = pg.ones(2), torch.ones(2, requires_grad=True)
    with pytest.raises(TypeError, match="not a Linear"):
        nn.from_torch(nn.Linear(1, 1), ())
    with pytest.raises(ValueError, match="no weights yet"):
        nn.from_torch(torch.nn.LazyLinear(1))
    with pytest.raises(pg.TraceError):
        pg.jit(nn.from_torch(Of(lambda self, x: x if x.sum() > 0 else -x)))(x)
    refused = {
        "no part of an imported module": lambda self, x: x * stranger,
        "no memory of PyTorch's": lambda self, x: x.data_ptr(),
        "pg.manual_seed": lambda self, x: torch.manual_seed(0),
        "on the CPU": lambda self, x: x.to("meta"),
        "requires a gradient": lambda self, x: torch.func.grad(torch.sum)(x),
        "after accumulation": lambda self, x: x.register_post_accumulate_grad_hook(print),
    }
    for message, forward in refused.items():
        with pytest.raises(RuntimeError, match=message):
            nn.from_torch(Of(forward))(x)


@extended
def test_a_version_whose_hooks_misbehave_is_refused(monkeypatch):
    from plugrad.nn.torch_import import versions

    versions.require_known_hooks()
    monkeypatch.setattr(torch.autograd.function.BackwardCFunction, "__init__", lambda ctx: None)
    monkeypatch.setattr(versions, "_installed", versions._misbehaving)
    with pytest.raises(RuntimeError, match=r"cannot follow autograd\.Function"):
        nn.from_torch(torch.nn.ReLU())


class Tally:
    def __init__(self, total):
        self.total, self.calls = total, 0

    def reset(self):
        self.total = 0 * self.total


@extended
def test_a_returned_object_can_be_read_mapped_and_passed_back():
    def forward(self, x, tally=None):
        tally = tally or Tally(0 * x)
        tally.total, tally.calls = tally.total + x, tally.calls + 1
        return tally.total / tally.calls, tally

    model = nn.from_torch(Of(forward), randn(2))
    _, tally = model(pg.ones(2))
    means = [model(pg.full(2, x), tally)[0].tolist() for x in (3.0, 5.0, 7.0)]
    assert (means, tally.calls, tally.total.tolist()) == ([[2, 2], [3, 3], [4, 4]], 4, [16, 16])
    twin = pickle.loads(pickle.dumps(pg.tree_map(pg.zeros_like, tally)))
    assert model(pg.full(2, 5.0), twin)[0].tolist() == [1, 1] and tally.calls == 4
    assert pg.grad(lambda t: model(pg.ones(2), t)[0].sum())(tally).total.tolist() == [0.2, 0.2]
    tally.reset()
    assert isinstance(tally, Tally) and tally.total.tolist() == [0, 0]
    assert model(pg.ones(2), Tally(torch.ones(2)))[0].tolist() == [2, 2]


@extended
def test_it_is_copied_cast_and_called_in_part(agrees):
    original, x = convnet().eval(), randn(4, 1, 6, 6)
    model = nn.from_torch(original, x)
    agrees(original, x, model=copy.deepcopy(model))
    agrees(original, x, model=pickle.loads(pickle.dumps(model)))
    agrees(original[0], x, model=model[0])
    half = model.to(pg.bfloat16)(x.numpy())
    assert half.dtype == pg.bfloat16
    np.testing.assert_allclose(half.detach().float(), original(x).detach(), atol=0.03)
    assert model.torch_state_dict()["0.weight"].dtype == torch.bfloat16


@extended
def test_the_fused_ops_are_reached():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0)
    original = torch.nn.Sequential(torch.nn.Conv1d(3, 3, 1), layer)
    model = nn.from_torch(original, torch.ones(2, 3, 4))
    history = pg.to_text(model(pg.ones((2, 3, 4))))
    assert [
        op for op in ("convolution", "attend", "standardize", "linear") if op not in history
    ] == []


def writes_to_a_slice(self, x):
    y = x * torch.tensor([1.0, 2.0, 3.0])
    y[:, 1:].mul_(2)
    y[y > 1] = 0.5
    return y.t().as_strided((2, 2), (1, 2), 1), y[x > 0]


def whole_ops(self, x):
    square, labels = x[0, :3], torch.tensor([[1, 2]] * 4)
    return [
        F.pad(x, (1, 2), mode="circular"),
        F.cosine_similarity(x[0], x[1]),
        F.rms_norm(x, (3,)),
        F.group_norm(x, 2),
        F.logsigmoid(x),
        F.interpolate(x, scale_factor=1.5, mode="linear"),
        F.interpolate(x[None], (2, 2), mode="bicubic", antialias=True),
        F.max_pool1d(x, 2),
        F.adaptive_avg_pool1d(x, 2),
        F.cross_entropy(x[0], labels[:, 0], label_smoothing=0.1),
        torch.cdist(x, x.flip(1) + 1),
        torch.einsum("bij,bkj->ik", x, x),
        torch.fft.irfft(torch.fft.rfft(x) * 1j),
        torch.linalg.solve(square, x[1].mT),
        torch.linalg.slogdet(square)[1],
        torch.linalg.svdvals(x),
        torch.linalg.pinv(x),
        torch.linalg.pinv(square + square.mT, hermitian=True),
        torch.cholesky_solve(x[1].mT, square.tril()),
        torch.linalg.eigh(square @ square.mT)[0],
        torch.linalg.cholesky(square @ square.mT),
    ]


def likelihoods(self, x):
    D, h = torch.distributions, self.layer(x)
    scale = torch.tril(self.layer.weight, -1) + torch.diag(self.layer.bias.exp())
    return [
        D.MultivariateNormal(h, scale_tril=scale).log_prob(x),
        D.kl_divergence(D.Normal(h, h.exp()), D.Normal(0.0, 1.0)),
        D.Categorical(logits=h).entropy(),
        F.ctc_loss(
            h.log_softmax(-1).transpose(0, 1), torch.tensor([[1, 2], [2, 2]]), (4, 3), (2, 1)
        ),
    ]


def spectra(self, x):
    window = torch.hann_window(8, dtype=x.dtype)
    z = torch.stft(x.flatten(), 8, 4, window=window, return_complex=True)
    return torch.istft(z * z.abs().sigmoid(), 8, 4, window=window)


CASES = {
    "likelihoods": lambda: Of(likelihoods, layer=torch.nn.Linear(3, 3)),
    "spectra": lambda: Of(spectra),
    "orthogonal": lambda: torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(3, 2)),
    "parametrized": lambda: torch.nn.utils.parametrize.register_parametrization(
        torch.nn.Linear(3, 2), "weight", torch.nn.Softplus()
    ),
    "lstm": lambda: torch.nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2, batch_first=True),
    "gru": lambda: torch.nn.GRU(3, 4, bias=False),
    "weight_norm": lambda: torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(3, 2)),
    "spectral_norm": lambda: torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(3, 2)),
    "instance_norm": lambda: torch.nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
    "views": lambda: Of(lambda self, x: writes_to_a_slice(self, x[0])),
    "bilinear": lambda: Of(lambda self, x: self.layer(x, x), layer=torch.nn.Bilinear(3, 3, 2)),
    "bags": lambda: Of(
        lambda self, x: self.bags(x.argsort().flatten(), torch.tensor([0, 5])),
        bags=torch.nn.EmbeddingBag(3, 2),
    ),
    "whole_ops": lambda: Of(whole_ops),
    "checkpoint": lambda: Of(
        lambda self, x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False)
    ),
    "vmap": lambda: Of(lambda self, x: torch.vmap(torch.outer)(x[0], x[1])),
    "compiled": lambda: Of(lambda self, x: torch.compile(lambda x: x.sin(), backend="eager")(x)),
    "cond": lambda: Of(lambda self, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))),
}


@extended
@pytest.mark.parametrize("name", CASES)
def test_kinds_of_module(name, agrees):
    torch.manual_seed(0)
    agrees(CASES[name]().double(), randn(2, 4, 3))


def writes_to_copied_windows(self, x):
    y = x.flatten() * 1
    windows = y.unfold(0, 2, 3)
    windows.contiguous().zero_()
    coins = torch.empty(64).bernoulli_(generator=torch.Generator().manual_seed(0))
    return y, torch.tensor(windows.stride()), coins


@extended
def test_windows_have_pytorchs_strides(agrees):
    agrees(Of(writes_to_copied_windows), randn(2, 4))
