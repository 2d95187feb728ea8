"""A Tensor's methods, and the protocols through which other libraries use it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg

DATA = np.random.default_rng(0).normal(size=(2, 3, 4))


@pytest.mark.parametrize(
    "expression",
    [
        "x.view(6, -1).unsqueeze(1).expand(2, -1, 5, -1)",
        "x.permute(2, 0, 1).contiguous().transpose(0, 2)",
        "x.sum(dim=(0, 2), keepdim=True) + x.softmax(dim=1).cumsum(dim=0)",
        "x.flatten(1).argmax(dim=1)",
        "x.chunk(3, -1)[-1] + x.unbind(2)[1][..., None]",
        "x.gather(2, x.argsort(dim=2)[:1, :2])",
        "x.topk(2, dim=1).values",
        "x.topk(1, largest=False).indices",
        "x.float().masked_fill(x > 0, float('-inf')).clamp(min=-9).tril()",
        "x.long() * x.numel() + x.dim()",
        "x.bool().half()",
    ],
)
def test_pytorchs_spellings(expression):
    torch = pytest.importorskip("torch")
    ours, theirs = (eval(expression, {"x": xp.tensor(DATA)}) for xp in (pg, torch))
    assert_allclose(ours.numpy(), theirs.numpy(), strict=True)


def test_an_operand_can_keep_an_operator_for_itself():
    class Deferring:
        __array_ufunc__ = None

        def __rmul__(self, other):
            return "mine"

    assert pg.ones(2) * Deferring() == "mine"


def test_sort_works_in_place_as_numpys_does(backend):
    x = pg.tensor([3, 1, 2])
    assert x.sort() is None
    assert x.tolist() == [1, 2, 3]


def test_in_place_operators_keep_shape_and_dtype(backend):
    x = alias = pg.ones(2, pg.float32)
    x += pg.ones(2, pg.float64)
    assert (alias.tolist(), alias.dtype, alias.nbytes) == ([2, 2], pg.float32, 8)
    with pytest.raises(ValueError, match="cannot write shape"):
        x += pg.ones((2, 2))
    with pytest.raises(TypeError, match="cannot write complex64 into float32"):
        x *= 1j


def test_the_namespace_has_every_name_of_the_standard(backend):
    strict = pytest.importorskip("array_api_strict")
    xp = pg.ones(1).__array_namespace__(api_version="2024.12")
    later = {"broadcast_shapes", "isin", "Device"}
    names = {name for name in strict.__all__ if "strict" not in name.lower()} - later
    assert [name for name in sorted(names) if not hasattr(xp, name)] == []
    info = xp.__array_namespace_info__()
    assert xp.ones(1).to_device(info.default_device()).device in info.devices()
    with pytest.raises(ValueError, match=r"2030\.12"):
        xp.ones(1).__array_namespace__(api_version="2030.12")


def test_dlpack_copies_in_both_directions(backend):
    torch = pytest.importorskip("torch")
    source = torch.arange(3.0)
    x = pg.from_dlpack(source)
    exported = torch.from_dlpack(x)
    assert exported.tolist() == np.from_dlpack(x).tolist() == [0, 1, 2]
    source[0] = exported[1] = 9
    assert (x.tolist(), x.dtype) == ([0, 1, 2], pg.float32)
    with pytest.raises(BufferError, match="copy"):
        np.from_dlpack(x, copy=False)
    with pytest.raises(BufferError, match=r"detach\(\)"):
        np.from_dlpack(x.requires_grad_())
