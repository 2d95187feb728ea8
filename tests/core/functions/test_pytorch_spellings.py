"""PyTorch's spellings: one piece of code, run with `torch` bound to each library in turn."""

import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg

DATA = np.random.default_rng(0).normal(size=(2, 3, 4))
INDEX = np.array([[[2, 0], [1, 1]]])

EXPRESSIONS = """
torch.zeros(2, 3, 4, dtype=torch.double) + torch.ones(4, dtype=torch.float) * x
torch.ones(2, 1, dtype=torch.long) + torch.ones(2, dtype=torch.int)
torch.linspace(0, 1, steps=4, dtype=torch.double, device=torch.device("cpu")) * x
torch.cat([x, x * 2], dim=1) + torch.cat(tensors=(x, x), dim=-2)
torch.stack([x, -x], dim=2)
torch.sum(x, dim=(0, 2), keepdim=True) + x.mean(1, True) + torch.prod(x, 2, True)
torch.argmax(x, dim=1, keepdim=True) + torch.any(x > 1, dim=1, keepdim=True)
torch.softmax(x.float(), dim=1, dtype=torch.double) + torch.cumsum(x, dim=0)
torch.logsumexp(x, dim=1) + torch.var(x, dim=1, unbiased=True) + x.std(dim=1, correction=1)
torch.clamp(x, min=-0.5, max=0.5) + x.clamp_min(0) - x.clamp_max(0)
torch.rsqrt(x * x + 1) + x.abs().log2().neg()
torch.topk(x, 2, dim=1, sorted=True).values
torch.gather(x, 2, index, sparse_grad=False)
torch.bmm(x, torch.transpose(x, 1, 2)) + torch.mm(x[0], x[1].t())
torch.baddbmm(x[..., :3], x, x.mT, beta=0.5, alpha=2)
torch.flatten(x, 1).unflatten(1, (2, -1))
torch.unsqueeze(x, 1).squeeze(dim=(0, 1))
torch.permute(x, (2, 0, 1)).flip(dims=(0, 2))
torch.unbind(x, 1)[2] + torch.chunk(x, 2, dim=1)[1][:, 0]
torch.tensor_split(x, 2, dim=1)[0]
torch.repeat_interleave(x, 2, dim=1) + x.repeat_interleave(2, 1) + x.tile(1, 2, 1)
torch.index_select(x, 2, index.flatten())
torch.roll(x, shifts=(1, -1), dims=(1, 2)) + x.roll(1)
torch.tril(x, diagonal=-1) + x.triu(diagonal=1) + x.diagonal(dim1=1, dim2=2)[..., None]
torch.amax(x, dim=(0, 2), keepdim=True) + x.amin(1, True)
torch.norm(x) + x.norm(1, dim=1, keepdim=True) + x.norm(dim=(0, 2))[:, None]
x[0].norm("nuc") + x.norm(p=float("inf"))
torch.div(x, 0.3, rounding_mode="trunc") + x.div(0.3, rounding_mode="floor") + x.div(2)
torch.div(torch.arange(-7, 7), -3, rounding_mode="trunc")
x.add(x, alpha=2).sub(1, alpha=3).mul(x).where(x.gt(0), 1.0)
torch.stack([x.eq(x), x.ne(0), x.lt(0), x.le(0), x.ge(0), torch.eq(x, 0), torch.gt(x, 0)])
x.view(x.size(0), -1) * x.size()[-1]
x.split(3, dim=2)[1] + x.split([1, 0, 3], -1)[2]
x.flatten().view_as(x) + x[0, 0].expand_as(x) + index[0, 0, 0].type_as(x)
x.new_zeros(2, 1) + x.new_ones((4,)) + x.new_full((1,), 3) + x.new_tensor([1])
x.narrow(2, -3, 2)
x.unfold(2, 2, 2) + x.unfold(-1, 2, 1)[..., :2, :]
x.diff(dim=1) + x[0, 0, :2].outer(x[0, 1])
x.clone().masked_fill_(x > 0, 2).add_(x, alpha=0.5).sub_(1, alpha=2)
x.masked_scatter(x[0] > 0, x.flatten() * 2)
x.clone().masked_scatter_(x > 0, x.exp())
x.scatter(1, index, x[:1, 1:, 2:] * 3) + x.scatter(2, index, value=7.0)
x.clone().scatter_add_(2, index, x[1:, :2, :2].exp()) + x.scatter_add(1, index, x[:1, 1:, 2:])
x.clone().index_add_(1, index.flatten()[1:], x.sin(), alpha=2)
x.to("cpu", torch.float, non_blocking=True).type(torch.double)
""".strip().splitlines()


def run(xp, expression, x):
    tied = x - x.detach() + x.detach().round()
    return eval(expression, {"torch": xp, "x": x, "t": tied, "index": xp.tensor(INDEX)})


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_gradients_are_pytorchs(expression):
    torch = pytest.importorskip("torch")
    outcomes = []
    for xp in (pg, torch):
        x = xp.tensor(DATA, requires_grad=True)
        result = run(xp, expression, x)
        if result.requires_grad:
            result.sin().sum().backward()
        outcomes.append((result.detach().numpy(), 0 if x.grad is None else x.grad.numpy()))
    assert_allclose(outcomes[0][0], outcomes[1][0], strict=True)
    assert_allclose(outcomes[0][1], outcomes[1][1], atol=1e-12)


@pytest.mark.on_jax("extended")
def test_the_scatters_work_under_jit_and_vmap(backend):
    def scatters(x):
        return sum(
            run(pg, line, x) for line in EXPRESSIONS if "scatter" in line or "index_add" in line
        )

    batch = pg.tensor(np.stack([DATA, -DATA]))
    expected = [scatters(x).numpy() for x in batch]
    assert_allclose(pg.jit(pg.vmap(scatters))(batch).numpy(), expected)


def test_results_whose_shape_depends_on_data():
    x = pg.tensor([[0, 5], [7, 0]])
    assert x.nonzero(as_tuple=False).tolist() == [[0, 1], [1, 0]]
    assert x.masked_select(x[0] > 0).tolist() == [5, 0]


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("x.split([1, 2], 2)", "lengths"),
        ("x.split(0)", "lengths"),
        ("x.narrow(2, 3, 2)", "do not fit"),
        ("x.unfold(2, 5, 1)", "do not fit"),
        ("x.masked_scatter(x == x, x[0])", "more than the source"),
        ("x.scatter(0, index, 1.0)", "out of range"),
        ("x.scatter_add(2, index, x[:, :1])", "does not fit"),
        ("x.index_add(1, index.flatten(), x)", "do not fit"),
        ("x.sum(axis=0, dim=1)", "twice"),
        ("x.max(dim=(0, 1))", "amax"),
        ("x.max(x, keepdim=True)", "not both"),
        ("x.max(1, x[:, 0])", "True or False"),
        ("x.std(0, torch.float32)", "True or False"),
        ("x.argsort(1, 'stable')", "True or False"),
        ("x.std(True, correction=0)", "not both"),
        ("x[None].repeat(1, 2, 3)", "each of 4 axes"),
        ("torch.where(x > 0, x)", "or neither"),
        ("x.size(3)", "out of bounds"),
        ("torch.randint(0, 5)", "as a tuple"),
    ],
)
def test_bad_calls_are_refused(expression, error):
    with pytest.raises((ValueError, IndexError, TypeError), match=error):
        run(pg, expression, pg.tensor(DATA))


# NumPy has none of these calls. `t` has ties.
ONLY_PYTORCHS = """
t.max(dim=1)
torch.min(t, dim=-1, keepdim=True)
t.max(1, True)
t.min(0, False)
torch.max(t, 2, keepdim=False)
(t > 0).max(dim=1)
torch.max(t, t.flip(0, 1)), t.min(x), torch.max(index, index[0, 0, 1])
x.std(dim=0), torch.var(x, dim=(0, 2)), x.std(dim=None), x.var(dim=1, correction=0)
x.std(True), torch.var(x, False), x.std(1, True), torch.var(x, 1, False, True)
x.std(1, keepdim=True), x.var(1, keepdim=False), x.std(keepdim=True)
torch.sort(t, dim=1, stable=True)
torch.sort(x, 0, True)
t.sort(descending=True, stable=True)
x.sort(dim=0)
x.sort(1, False)
torch.split(x, 3, dim=2)
torch.split(x, [1, 2], dim=1)
x.repeat(2, 1, 3), x[0].repeat(2, 1, 1)
x.argmax(1, True), torch.argmin(x, 1, True), x.argsort(1, True), x.logsumexp(1, True)
(x > 1).any(1, True), torch.all(x < 1, 2, True), (x > 1).any(dim=())
x.sum(dim=()), x.mean(dim=[]), x.amax(dim=[]), torch.count_nonzero(t, dim=())
x.detach().std(dim=()), x.norm(dim=()), torch.linalg.vector_norm(x, dim=())
""".strip().splitlines()


def parts_and_gradient(xp, expressions, x):
    parts = [part for expression in expressions for part in run(xp, expression, x)]
    sum(
        (part * (1 + n)).sin().sum() for n, part in enumerate(parts) if part.requires_grad
    ).backward()
    return [*(part.detach() for part in parts), x.grad]


def assert_as_pytorch(expressions, wrap):
    torch = pytest.importorskip("torch")
    theirs = parts_and_gradient(torch, expressions, torch.tensor(DATA, requires_grad=True))
    ours = wrap(lambda x: parts_and_gradient(pg, expressions, x))(
        pg.tensor(DATA, requires_grad=True)
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found.numpy(), expected.numpy(), atol=1e-12, strict=True)


@pytest.mark.parametrize("expression", [*ONLY_PYTORCHS, "torch.where(x > 0)"])
def test_a_call_that_only_pytorch_has_gets_its_result(expression):
    assert_as_pytorch([expression, "[x]"], lambda function: function)


def test_the_commonest_of_those_on_every_backend(backend, maybe_jit):
    common = ["t.max(dim=1)", "x.sort(dim=1)", "torch.split(x, 2, dim=2)"]
    assert_as_pytorch([*common, "x.std(dim=0), torch.max(x, t)"], maybe_jit)


def test_the_pairs_have_names_and_keep_nan():
    x = pg.tensor([[1.0, np.nan, 3.0]])
    assert np.isnan(x.min(dim=1).values.item()) and x.min(dim=1).indices.tolist() == [1]
    assert x.sort(descending=True).indices.tolist() == [[1, 2, 0]]
    assert x[0, 2].item() == 3


@pytest.mark.parametrize(
    "expression",
    [
        "x.max(1)",
        "x.min(axis=1, keepdims=True)",
        "x.std(0)",
        "x.var(0, ddof=1)",
        "x.sum(())",
        "x.repeat(2, 1)",
        "torch.sort(x, 1)",
        "torch.split(x, 4, 2)[0]",
        "(x.sort(stable=True), x)[1]",
    ],
)
def test_a_call_that_numpy_has_keeps_its_meaning(expression):
    expected = eval(expression, {"torch": np, "x": DATA.copy()})
    assert_allclose(run(pg, expression, pg.tensor(DATA)).numpy(), expected, strict=True)


def test_numpy_takes_a_tensor_for_an_axis():
    assert_allclose(np.max(pg.tensor(DATA), pg.tensor(1)).numpy(), DATA.max(1), strict=True)


def test_size_still_behaves_as_a_python_int(backend, tmp_path):
    x = pg.ones((2, 3), pg.float32)
    size = x.size
    assert (x.int() * size).dtype == pg.int32
    assert (np.ones(2, np.float32) / size).dtype == (np.float32(1) * size).dtype == np.float32
    assert (size * np.ones(2, np.int8)).dtype == np.int8
    assert pg.jit(lambda x, n: x.reshape(n) ** n / n)(x, size).dtype == pg.float32
    assert type(pickle.loads(pickle.dumps(size))) is type(copy.deepcopy(size)) is int
    assert json.dumps(size) == f"{size}" == repr(size) == "6"
    pg.save({"n": size}, tmp_path / "n.safetensors")
    assert pg.load(tmp_path / "n.safetensors") == {"n": 6}


def test_the_samplers_follow_the_seed_and_their_arguments():
    def draw():
        pg.manual_seed(3)
        like = pg.zeros(2000, dtype=pg.float)
        return [
            pg.randn_like(like),
            pg.rand_like(like),
            like.clone().normal_(2, 3),
            like.clone().uniform_(-4, 0),
            pg.randint(5, (2000,)),
            pg.randint(-4, 1, (2000,)),
            pg.multinomial(pg.tensor([1.0, 3.0]), 2000, replacement=True),
        ]

    drawn = draw()
    assert [x.tolist() for x in drawn] == [x.tolist() for x in draw()]
    assert [x.dtype for x in drawn] == [pg.float32] * 4 + [pg.int64] * 3
    assert_allclose([x.mean().item() for x in drawn], [0, 0.5, 2, -2, 2, -2, 0.75], atol=0.2)
    assert sorted(pg.randperm(9).tolist()) == list(range(9))


def test_inference_mode_stops_the_tape():
    with pg.inference_mode():
        assert not pg.is_grad_enabled()
        assert pg.inference_mode(False)(pg.is_grad_enabled)()
    assert not pg.inference_mode(pg.is_grad_enabled)()


def test_cuda_is_available_only_if_a_tensor_can_go_there():
    if pg.cuda.is_available():
        assert pg.ones(1).cuda().device == pg.device("cuda", 0)
    else:
        with pytest.raises(pg.BackendError):
            pg.ones(1).cuda()


def test_a_star_import_leaves_pythons_numbers_alone():
    names = {}
    exec("from plugrad import *", names)
    assert "long" in names and not {"float", "int"} & names.keys()


@pytest.mark.parametrize("name", ["Float", "Double", "Int", "Long", "Bool"])
def test_tensor_types(name):
    def observed(lib):
        kind = getattr(lib, f"{name}Tensor")
        made = [kind([[1, 0]]), kind(2, 3).zero_(), kind(), lib.arange(3).type(kind)]
        assert isinstance(made[0], kind) and not isinstance(lib.ones(1).half(), kind | None)
        return [(x.tolist(), x.numpy().dtype) for x in made]

    assert observed(pg) == observed(pytest.importorskip("torch"))


def test_dim_in_the_libraries():
    def observed(lib):
        x = lib.sin(lib.arange(24, dtype=lib.float64)).reshape(lib.Size([2, 3, 4]))
        assert isinstance(x.dtype, lib.dtype) and isinstance(x.shape, lib.Size)
        yield lib.linalg.norm(x, dim=1, keepdim=True)
        yield lib.linalg.vector_norm(x, dim=(0, 2), keepdim=True)
        for name in ("fft", "ifft", "rfft", "irfft"):
            for suffix, dim in [("", 1), ("2", (0, 1)), ("n", (2, 0))]:
                yield getattr(lib.fft, name + suffix)(x, dim=dim)
        yield from (lib.fft.hfft(x, dim=1), lib.fft.ihfft(x, dim=1))

    for ours, theirs in zip(observed(pg), observed(pytest.importorskip("torch")), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(force=True), atol=1e-12, strict=True)
