"""An argument given at PyTorch's default changes nothing; a value that cannot be met raises."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plugrad as pg
from plugrad import nn
from plugrad.functions.pytorch import unused

STORAGE = "layout=pg.strided, pin_memory=False"
CALLS = [
    ("pg.zeros(2, 3, {})", f"out=None, {STORAGE}"),
    ("pg.empty(2, {})", "memory_format=pg.contiguous_format, layout=None"),
    ("pg.ones_like(x, {})", f"memory_format=pg.preserve_format, {STORAGE}"),
    ("pg.eye(2, {})", f"requires_grad=False, {STORAGE}"),
    ("pg.tensor([1], {})", "pin_memory=True"),
    ("pg.randn(2, 3, {})", f"generator=None, out=None, {STORAGE}"),
    ("pg.randperm(5, {})", f"requires_grad=False, {STORAGE}"),
    ("x.new_ones(2, {})", STORAGE),
    ("pg.sin(x, {})", "out=None"),
    ("pg.add(x, x, {})", "alpha=1, out=None"),
    ("pg.where(x > 1, x, 0, {})", "out=None"),
    ("pg.sum(x, 0, {})", "out=None"),
    ("pg.diag(x, {})", "diagonal=0, out=None"),
    ("pg.searchsorted(x[0], x, {})", "right=False, out_int32=False"),
    ("x.contiguous({})", "memory_format=pg.channels_last"),
    ("x.to(pg.float32, {})", "non_blocking=False, memory_format=None"),
    ("x.float({})", "memory_format=pg.preserve_format"),
    ("pg.vmap(pg.sum, {})(x)", "in_dims=0, out_dims=0, chunk_size=None"),
    ("x.numpy({})", "force=False"),
    ("nn.Linear(2, 2).to({}).weight.detach()", "memory_format=pg.channels_last"),
    (
        "next(iter(nn.data.DataLoader(x, {})))",
        "shuffle=None, num_workers=0, pin_memory=False, sampler=None",
    ),
]
HONOURED = [
    "torch.add(x, x, alpha=2) + torch.subtract(x, 1, alpha=0.5)",
    "torch.add(x.float(), 2, alpha=0.5)",
    "torch.diag(x, diagonal=1)",
    "torch.tensordot(x, x, dims=1)",
    "torch.searchsorted(x[0], x, right=True, out_int32=True)",
    "torch.vmap(torch.multiply, in_dims=(1, None), out_dims=1)(x, x[0])",
    "x.div_(-2, rounding_mode='trunc')",
]
REFUSED = [
    ("pg.sin(x, out=x)", "sin: this value of `out`"),
    ("pg.add(x, x, out=x)", r"out\.copy_"),
    ("pg.sum(x, out=x)", "sum: this value of `out`"),
    ("pg.zeros(2, layout='sparse')", "always pg.strided"),
    ("x.clone(memory_format='F')", "Give pg.contiguous_format"),
    ("pg.load('absent', map_location='cpu')", "device="),
    ("pg.sum(x, pin_memory=False)", r"sum\(\) got an unexpected keyword argument 'pin_memory'"),
    ("nn.data.DataLoader(x, num_workers=2)", "only num_workers=0"),
    ("nn.data.DataLoader(x, workers=0)", "unexpected keyword argument 'workers'"),
    ("pg.vmap(pg.sum, chunk_size=2)", "on slices"),
    ("pg.vmap(pg.sum, 1, in_dims=None)", "one argument twice"),
    ("pg.autograd.backward(x, grad_variables=x)", "pass grad_tensors"),
    ("pg.autograd.grad(x, x, is_grads_batched=True)", "pg.vmap"),
]


def run(code, library=pg):
    library.manual_seed(0)
    x = library.tensor(np.array([[1.0, 2.0], [3.0, 4.0]]))
    return eval(code, {**globals(), "torch": library, "x": x})


@pytest.mark.parametrize(("call", "defaults"), CALLS)
def test_a_default_changes_nothing(call, defaults):
    given, plain = (np.asarray(run(call.format(text))) for text in (defaults, ""))
    assert_array_equal(given, plain, strict=True)


@pytest.mark.parametrize("code", HONOURED)
def test_another_value_means_what_it_does_in_pytorch(code):
    expected = run(code, pytest.importorskip("torch"))
    assert_array_equal(run(code).numpy(), expected.numpy(), strict=True)


@pytest.mark.parametrize(("code", "message"), REFUSED)
def test_a_value_that_cannot_be_met_is_refused(code, message):
    with pytest.raises(TypeError, match=message):
        run(code)


def test_backward_reaches_only_its_inputs():
    a, b, idle = (pg.tensor(value, requires_grad=True) for value in (2.0, 3.0, 4.0))
    product = a * b
    (product**2).backward(inputs=[a, product, idle])
    assert (a.grad.item(), product.grad.item(), b.grad, idle.grad) == (36, 12, None, None)
    (a * b).backward(inputs=None)
    assert (a.grad.item(), b.grad.item()) == (39, 2)
    assert [g.item() for g in pg.autograd.grad(a * b, [a, idle], materialize_grads=True)] == [3, 0]


def test_save_takes_pytorchs_pickling_options_and_pickles_nothing(tmp_path):
    pg.save([1.5], tmp_path / "plain")
    pg.save([1.5], tmp_path / "given", pickle_protocol=2, _use_new_zipfile_serialization=True)
    assert (tmp_path / "given").read_bytes() == (tmp_path / "plain").read_bytes()


def test_modules_can_repeat_or_be_skipped():
    shared = nn.ReLU()
    model, memo = nn.Sequential(shared, shared), {shared}
    assert list(model.modules(remove_duplicate=False)) == [model, shared, shared]
    assert list(model.named_modules(memo=memo)) == [("", model)]
    assert memo == {model, shared}


def test_every_function_has_the_keywords_in_pytorchs_stubs():
    stubs = Path(pytest.importorskip("torch").__file__).parent / "_C/_VariableFunctions.pyi"
    missing = set()
    for stub in ast.parse(stubs.read_text(encoding="utf-8")).body:
        if isinstance(stub, ast.FunctionDef) and stub.name in pg.__all__:
            signature = inspect.signature(getattr(pg, stub.name))
            known = set(signature.parameters)
            if "unused" in known:
                keywords = signature.parameters["unused"].annotation[len("Unpack[") : -1]
                known |= set(getattr(unused, keywords).__annotations__)
            pairs = zip(stub.args.kwonlyargs, stub.args.kw_defaults, strict=True)
            missing |= {
                (stub.name, x.arg) for x, default in pairs if default and x.arg not in known
            }
    assert missing == set()
