"""`torch.compile(model, backend="plugrad")` against PyTorch uncompiled."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg

torch = pytest.importorskip("torch")
nn = torch.nn


def assert_same_step(original, compiled, inputs, **tolerances):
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


@pytest.fixture(autouse=True)
def fresh():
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
def test_a_convolutional_step(compiled):
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    model = nn.Sequential(*layers, nn.Linear(8, 3)).double()
    assert_same_step(model, compiled, torch.randn(2, 4, 1, 6, 6).double())


@pytest.mark.slow
def test_other_spatial_layers(compiled):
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
    assert_same_step(model, compiled, [x])


@pytest.mark.slow
def test_a_transformer_at_several_lengths(compiled):
    layer = nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", batch_first=True)
    model = nn.Sequential(nn.Embedding(9, 4, padding_idx=0), layer).double()
    assert_same_step(model, compiled, [torch.randint(9, (2, length)) for length in (3, 5, 6)])


@pytest.mark.slow
def test_a_mixture_of_experts(compiled):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 9, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MixtralConfig(**sizes, **heads, num_local_experts=3)
    assert_same_step(transformers.MixtralForCausalLM(config), compiled, [torch.randint(9, (2, 5))])


@pytest.mark.slow
def test_bfloat16(compiled):
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Tanh()).bfloat16()
    assert_same_step(model, compiled, [torch.randn(3, 4).bfloat16()], atol=0.06, rtol=0.03)


@pytest.mark.slow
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


@pytest.mark.slow
def test_dropout_follows_pytorchs_seed(compiled):
    fast, x = compiled(nn.Dropout(0.5)), torch.ones(200, requires_grad=True)
    ours, results = pg.random.default_generator().state_dict(), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        results.append(fast(x))
    assert torch.equal(results[0], results[2]) and not torch.equal(results[0], results[1])
    torch.testing.assert_close(torch.autograd.grad(results[1].sum(), x)[0], results[1])
    np.testing.assert_equal(pg.random.default_generator().state_dict(), ours)


@pytest.mark.slow
def test_an_index_out_of_range_raises(compiled):
    fast = compiled(nn.Embedding(3, 2))
    assert fast(torch.tensor([2])).shape == (1, 2)
    with pytest.raises(IndexError):
        fast(torch.tensor([3]))


@pytest.mark.extended
def test_lent_arrays_are_not_copied():
    from plugrad.nn.torch_import.lending import OnLentArrays

    x = np.arange(6.0)
    run = OnLentArrays(lambda x: [x, pg.sin(x) * 2], [x])
    assert run._results([x])[0] is x
    same, computed = run([x])
    assert not np.shares_memory(same, x) and run._shared == [0]
    np.testing.assert_allclose(computed, np.sin(x) * 2)
