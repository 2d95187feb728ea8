"""`torch.compile(model, backend="plugrad")` against PyTorch uncompiled."""

import copy
import functools
import logging
import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg

torch = pytest.importorskip("torch")
nn = torch.nn


def left_to_pytorch(caplog, level=logging.INFO):
    records = [x for x in caplog.records if x.name == "plugrad" and x.levelno >= level]
    return " ".join(x.getMessage() for x in records)


@pytest.fixture
def assert_same_step(compiled, caplog):
    def check(original, inputs, left="", **tolerances):
        same_step(original, compiled, inputs, **tolerances)
        assert left in left_to_pytorch(caplog) if left else not left_to_pytorch(caplog)

    return check


def same_step(original, compiled, inputs, **tolerances):
    twin = copy.deepcopy(original)
    fast = compiled(twin, fullgraph=True)
    for x in inputs:
        outputs = [model(x) for model in (fast, original)]
        outputs = [getattr(y, "logits", y) for y in outputs]
        torch.testing.assert_close(*outputs, **tolerances)
        for y in outputs:
            y.sin().sum().backward()
        gradients = [[p.grad for p in model.parameters()] for model in (twin, original)]
        torch.testing.assert_close(*gradients, **tolerances)
        torch.testing.assert_close(twin.state_dict(), original.state_dict(), **tolerances)


@pytest.fixture(params=["whole", "through AOTAutograd"])
def compiled(request, monkeypatch):
    """`torch.compile` with our backend, on each of its roads."""
    if request.param != "whole":
        monkeypatch.setattr("plugrad.nn.torch_import.whole.suits", lambda *_: False)
    return lambda model, **options: torch.compile(model, backend="plugrad", **options)


@pytest.fixture(autouse=True)
def fresh(caplog):
    caplog.set_level("DEBUG", "plugrad")
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.mark.extended
def test_pytorch_finds_the_backend_by_its_entry_point(tmp_path):
    program = """
import sys, torch
assert "plugrad" not in sys.modules
x = torch.arange(3.0, requires_grad=True)
torch.compile(lambda x: x.sin().sum(), backend="plugrad", fullgraph=True)(x).backward()
torch.testing.assert_close(x.grad, x.cos())
assert "plugrad.nn.torch_import.compiler" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, timeout=300, check=True)


@pytest.mark.extended
def test_a_convolutional_step(assert_same_step):
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(8, 3)).double()
    assert_same_step(model, torch.randn(2, 4, 1, 6, 6).double())


@pytest.mark.extended
def test_other_spatial_layers(assert_same_step):
    model = nn.Sequential(
        nn.ConvTranspose2d(2, 4, 3, 2, groups=2),
        nn.GroupNorm(2, 4),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.ReflectionPad2d(1),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(3),
    ).double()
    x = torch.randn(2, 2, 3, 3).double().to(memory_format=torch.channels_last)
    assert_same_step(model, [x])


@pytest.mark.extended
def test_a_transformer_at_several_lengths(assert_same_step):
    layer = nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(9, 4, padding_idx=0), layer).double()
    assert_same_step(model, [torch.randint(9, (2, length)) for length in (3, 5, 6)])


@pytest.mark.extended
def test_a_mixture_of_experts(assert_same_step):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 9, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MixtralConfig(**sizes, **heads, num_local_experts=3)
    assert_same_step(transformers.MixtralForCausalLM(config), [torch.randint(9, (2, 5))])


@pytest.mark.extended
def test_bfloat16(assert_same_step):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Tanh()).bfloat16()
    assert_same_step(model, [torch.randn(3, 4).bfloat16()], atol=0.06, rtol=0.03)


@pytest.mark.extended
def test_results_are_the_callers_and_laid_out_as_pytorchs(compiled):
    def function(x):
        return x.clone(), x + 1, x + 1, torch.ones(3), x.t() * 2, x[0], x.sum()

    fast, x = compiled(function), torch.randn(2, 3)
    before, first = x.clone(), fast(x)
    assert [y.stride() for y in first] == [y.stride() for y in function(x)]
    assert first[5].data_ptr() == x.data_ptr()
    for y in first[:5]:
        y.add_(1)
    for _ in range(4):
        torch.testing.assert_close(fast(x), function(before))
    torch.testing.assert_close(first[:5], [y + 1 for y in function(before)[:5]])


@pytest.mark.extended
def test_dropout_follows_pytorchs_seed(compiled):
    fast, x = compiled(nn.Dropout(0.5)), torch.ones(200, requires_grad=True)
    ours, results = pg.random.default_generator().state_dict(), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        results.append(fast(x))
    assert torch.equal(results[0], results[2]) and not torch.equal(results[0], results[1])
    torch.testing.assert_close(torch.autograd.grad(results[1].sum(), x)[0], results[1])
    np.testing.assert_equal(pg.random.default_generator().state_dict(), ours)


@pytest.mark.extended
def test_an_index_out_of_range_raises(compiled):
    fast = compiled(nn.Embedding(3, 2))
    assert fast(torch.tensor([2])).shape == (1, 2)
    with pytest.raises(IndexError):
        fast(torch.tensor([3]))


@pytest.mark.extended
def test_an_op_that_the_table_lacks_runs_between_our_calls(compiled, caplog):
    @torch.library.custom_op("plugrad_tests::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy() * 2)

    doubled.register_fake(torch.empty_like)
    doubled.register_autograd(lambda ctx, g: 2 * g)

    def function(x):
        y = x.sin()
        return (doubled(y[1:]).t() * torch.special.airy_ai(y.detach()).sum()).exp(), y.sort()[0]

    x = torch.randn(3, 4, requires_grad=True)
    found, expected = compiled(function, fullgraph=True)(x), function(x)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y[0].sum(), x) for y in (found, expected)))
    assert "plugrad_tests.doubled" in (said := left_to_pytorch(caplog)) and "airy_ai" in said
    assert "aten.sin" not in said and "after" not in said


def dropped_twice(x):
    def block(x):
        return nn.functional.dropout(x * x, 0.5)

    return torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)


@pytest.mark.extended
def test_a_checkpoint_recomputes_the_same_dropout(compiled):
    x = torch.rand(64).add(1).requires_grad_()
    y = compiled(dropped_twice, fullgraph=True)(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 64
    torch.testing.assert_close(x.grad, 2 * y.detach() / x.detach())


@pytest.mark.extended
def test_an_optimizers_step(compiled):
    results = []
    for wrap in (compiled, lambda step: step):
        w = nn.Parameter(torch.arange(4.0))
        step = wrap(torch.optim.Adam([w], lr=0.1).step)
        for _ in range(3):
            w.grad = w.detach().sin()
            step()
        results.append(w)
    torch.testing.assert_close(*results)


def frames(stereo):
    return stereo[:, 0].as_strided((3, 2), (2, 1)) * 1, (stereo + 1)[:, 1].as_strided((2,), (3,))


AS_IN_EAGER = {
    "as_strided": (frames, lambda: torch.arange(12.0).reshape(6, 2)),
    "a mask in float16": (lambda keep: (1 - keep) * -1e9, lambda: torch.tensor([1.0, 0.0]).half()),
    "cholesky_ex": (lambda x: torch.linalg.cholesky_ex(x * 2).info, lambda: -torch.eye(2)),
    "uint8": (lambda x: x != -100, lambda: torch.tensor([1, 156], dtype=torch.uint8)),
    "a mask": (lambda x: x[x > 0].sum() + x.nonzero().numel(), lambda: torch.randn(5)),
    "float8": (lambda x: (x * 2).to(torch.float8_e4m3fn).float() + 1, lambda: torch.randn(5)),
    "meta": (lambda x: (x * 2).shape, lambda: torch.ones(2, device="meta")),
    "a write": (lambda x: x.mul_(2)[0] + x, lambda: torch.arange(3.0)),
    "cond": (
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x + 1,)) * 2,
        lambda: torch.ones(2),
    ),
    "attention's notes": (
        lambda x: torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(x, x, x)[1],
        lambda: torch.randn(1, 1, 3, 4),
    ),
}


@pytest.mark.extended
@pytest.mark.parametrize("name", AS_IN_EAGER)
def test_it_gives_what_eager_pytorch_does(name, compiled):
    function, make = AS_IN_EAGER[name]
    x = make()
    torch.testing.assert_close(compiled(function)(x.clone()), function(x))


@pytest.mark.extended
def test_the_gradient_of_a_long_float16_mean(compiled):
    x = torch.ones(256, 256, dtype=torch.float16, requires_grad=True)
    compiled(lambda x: x.mean(), mode="max-autotune")(x).backward()
    assert x.grad.unique().tolist() == [2**-16]


@pytest.mark.extended
def test_a_negative_index_raises_as_in_pytorch(compiled):
    fast = compiled(lambda x, index: x.gather(0, index) * 2, options={"trace.enabled": False})
    with pytest.raises(RuntimeError, match="out of bounds"):
        fast(torch.ones(3), torch.tensor([-1]))


@pytest.mark.extended
def test_one_trace_serves_dynamos_symbolic_sizes(compiled, monkeypatch):
    from plugrad.nn.torch_import.lending import Program

    traces, trace = [], Program.trace
    monkeypatch.setattr(Program, "trace", lambda *args: traces.append(1) or trace(*args))

    def function(x):
        pairs = torch.cat([x, x]).flatten().sin()
        return pairs.reshape(x.shape[1], -1).sum(0) / x.shape[0]

    fast = compiled(function, dynamic=True, fullgraph=True)
    for shape in [(3, 4), (5, 9), (70, 2), (6, 6)]:
        torch.testing.assert_close(fast(x := torch.randn(shape).double()), function(x))
    assert len(traces) == 1


@pytest.mark.extended
def test_it_follows_set_num_threads(compiled, monkeypatch):
    from plugrad.backends.numpy.compiler import executable

    counts, count, before = [], executable.thread_count, torch.get_num_threads()
    monkeypatch.setenv("PLUGRAD_NUM_THREADS", "4")
    monkeypatch.setattr(executable, "thread_count", lambda: counts.append(count()) or counts[-1])
    fast = compiled(lambda x: x.sin() * 2)
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            fast(torch.ones(3))
    finally:
        torch.set_num_threads(before)
    assert counts == [1, 2] and count() == 4


@pytest.mark.extended
def test_the_tape_is_as_in_eager_pytorch(compiled):
    def function(x, unused, frozen):
        return (x.t() @ x * unused.detach()).t().clone(), frozen + 1, x.argmax()

    x, unused = (torch.randn(shape, requires_grad=True) for shape in [(3, 2), ()])
    inputs, fast = (x * 1, unused, torch.ones(2)), compiled(function)
    found, expected = fast(*inputs), function(*inputs)
    assert [(y.requires_grad, y.stride()) for y in found] == [
        (y.requires_grad, y.stride()) for y in expected
    ]
    slopes = [
        torch.autograd.grad(y[0].sum(), (x, unused), None, True, allow_unused=True)
        for y in (found, expected)
    ]
    torch.testing.assert_close(*slopes)
    inputs[0].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        found[0].sum().backward()


@pytest.mark.extended
def test_autocast_and_no_grad_inside(compiled, caplog):
    def function(x):
        with torch.no_grad():
            scale = x.abs().max()
        with torch.autocast("cpu"):
            return x @ x / scale

    x = torch.randn(4, 4, requires_grad=True)
    found, expected = compiled(function, fullgraph=True)(x), function(x)
    torch.testing.assert_close(found, expected)
    slopes = [torch.autograd.grad(y.sum(), x)[0].bfloat16() for y in (found, expected)]
    torch.testing.assert_close(*slopes, atol=2**-6, rtol=2**-6)
    assert not left_to_pytorch(caplog, logging.DEBUG)


@pytest.mark.extended
def test_a_plain_model_needs_no_aot_autograd(monkeypatch):
    monkeypatch.setattr("plugrad.nn.torch_import.compiler.aot_autograd", None)
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.LayerNorm(4)).double()
    compiled = functools.partial(torch.compile, backend="plugrad")
    same_step(model, compiled, [torch.randint(9, (2, length)) for length in (3, 5, 6)])


@pytest.mark.extended
def test_a_sparse_gradient_stays_sparse_and_integers_refuse_zero(compiled):
    table = nn.Embedding(5, 2, sparse=True)
    compiled(table)(torch.tensor([1, 3])).sum().backward()
    assert table.weight.grad.is_sparse
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda x: 6 // x)(torch.arange(2))


@pytest.mark.extended
def test_after_dynamo_a_module_that_makes_modules_is_traced_once():
    """From its first use on, Dynamo enters each new module in a table of its own."""

    class Net(nn.Module):
        def forward(self, x):
            return copy.copy(nn.ReLU())(x)

    torch.compile(Net(), backend="plugrad")(torch.ones(2))
    model, traces = pg.nn.from_torch(Net()), []
    run = pg.jit(lambda x: pg.while_tracing(traces.append, 1) or model(x))
    assert [run(pg.tensor([-1.0, 2.0])).tolist() for _ in range(3)] == [[0, 2]] * 3
    assert len(traces) == 1
