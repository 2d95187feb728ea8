"""Arrays from and for PyTorch and JAX that NumPy cannot carry as they are."""

import types

import numpy as np
import pytest

import plugrad as pg

VALUES = [[1.5, -2.0, 2.0**100], [0.0, 7.0, 2.0**-100]]  # beyond float16
FORMS = {
    "plain": lambda torch, x: x,
    "transposed": lambda torch, x: x.T,
    "strided": lambda torch, x: x[:, ::2],
    "scalar": lambda torch, x: x[0, 2],
    "empty": lambda torch, x: x[:0],
    "parameter": lambda torch, x: torch.nn.Parameter(x),
    "computed": lambda torch, x: x.requires_grad_() * 2,
    "negated": lambda torch, x: torch._neg_view(x),
    "conjugated": lambda torch, x: (x.float() * 1j).conj(),
    "imaginary part": lambda torch, x: (x.float() * 1j).conj().imag,
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("form", FORMS)
def test_pytorch_tensors_are_copied_in(backend, torch, form):
    theirs = FORMS[form](torch, torch.tensor(VALUES, dtype=torch.bfloat16))
    expected = str(theirs.dtype).removeprefix("torch."), theirs.tolist()
    copies = [pg.tensor(theirs), pg.asarray(theirs), pg.from_dlpack(theirs, device="cpu")]
    nested = pg.tensor([(theirs,)])
    theirs.detach().zero_()
    assert [(x.dtype.name, x.tolist()) for x in copies] == [expected] * 3
    assert (nested.dtype.name, nested.tolist()) == (expected[0], [[expected[1]]])


def test_pytorch_tensors_as_operands(backend, torch, maybe_jit):
    theirs = torch.nn.Parameter(torch.tensor([1.5, 3.0], dtype=torch.bfloat16))
    result = maybe_jit(lambda x, y: x * theirs + y)(pg.full(2, 2, pg.bfloat16), theirs)
    assert (result.dtype, result.tolist()) == (pg.bfloat16, [4.5, 9])


@pytest.mark.parametrize("keep_vars", [False, True])
def test_a_pytorch_state_dict_loads(backend, torch, keep_vars):
    theirs, ours = torch.nn.Linear(3, 2).bfloat16(), pg.nn.Linear(3, 2)
    ours.load_state_dict(theirs.state_dict(keep_vars=keep_vars))
    assert (ours.weight.dtype, ours.weight.tolist()) == (pg.float32, theirs.weight.tolist())


@pytest.mark.parametrize("dtype", ["bfloat16", "uint16"])
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
def test_dlpack_both_ways(backend, library, dtype):
    other = pytest.importorskip(library)
    values = VALUES if dtype == "bfloat16" else [[1, 2, 65535]]
    theirs = other.from_dlpack(pg.tensor(values, dtype).T.to(device="cpu"))
    assert (theirs.dtype, theirs.T.tolist()) == (getattr(other, dtype), values)
    for export in (theirs.__dlpack__, lambda: theirs.__dlpack__()):  # with a version, and without
        exporter = types.SimpleNamespace(__dlpack__=export, __dlpack_device__=lambda: (1, 0))
        back = pg.from_dlpack(exporter)
        assert (back.dtype.name, back.T.tolist()) == (dtype, values)


def test_numpy_does_not_take_bfloat16_for_integers():
    with pytest.raises((RuntimeError, BufferError), match="dtype"):
        np.from_dlpack(pg.ones(1, pg.bfloat16))
