"""The samples with which PyTorch tests its own optimizers, run on both libraries."""

from pathlib import Path

import numpy as np
import pytest

import plugrad as pg

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore::UserWarning")]

MANUAL = Path(__file__).parents[2] / "docs" / "optim.md"
STEPS = 8
RNG = np.random.default_rng(0)
STARTS = [RNG.normal(size=shape) for shape in [(4, 3), (2, 5)]]
ROWS = RNG.random((STEPS, 4, 1)) < 0.6  # of the first parameter, those that each step uses

# Which samples may differ, the manual's words for it, and by what share of the distance moved.
KNOWN = [
    (lambda name, options: name == "Muon", "`Muon` orthogonalizes in the parameter's", 0.05),
    (lambda name, options: "line_search_fn" in options, "line search tries other points", 1e-6),
    (lambda name, options: name == "LBFGS", "takes a last step that PyTorch leaves out", 1e-5),
]


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("expecttest")  # PyTorch's test helpers import it
    torch = pytest.importorskip("torch")
    from torch.testing._internal import common_optimizers  # noqa: F401

    torch.set_default_dtype(torch.float64)  # that of the scalars in its state
    yield torch
    torch.set_default_dtype(torch.float32)


def trajectory(library, info, options):
    params = [library.tensor(x, requires_grad=True) for x in STARTS]
    if library is pg:
        options = {
            k: pg.tensor(v.numpy()) if hasattr(v, "numpy") else v for k, v in options.items()
        }
    opt, seen = getattr(library.optim, info.name)(params, **options), []
    for rows in ROWS[: 2 if info.step_requires_closure else None]:

        def closure(rows=rows):
            opt.zero_grad()
            mask = 1 if info.step_requires_closure else library.tensor(rows * 1.0)
            loss = (mask * library.exp(params[0]) * 0.3 + mask * params[0] ** 2).sum()
            loss = loss + ((params[1] - 1) ** 2).sum()
            loss.backward()
            if info.only_supports_sparse_grads and library is not pg:
                for param in params:
                    param.grad = param.grad.to_sparse(1)
            return loss

        opt.step(closure) if info.step_requires_closure else (closure(), opt.step())
        seen.append(np.concatenate([p.detach().numpy().ravel() for p in params]))
    return np.array(seen) - np.concatenate([x.ravel() for x in STARTS])


def test_nine_in_ten_agree_and_the_manual_explains_the_rest(torch):
    """To agree is to pass PyTorch's float32 tolerance. Whatever exceeds 1e-10 needs a reason."""
    manual = " ".join(MANUAL.read_text(encoding="utf-8").split())
    exact = agreed = total = 0
    for info in torch.testing._internal.common_optimizers.optim_db:
        for sample in info.optim_inputs_func(device="cpu"):
            ours, theirs = (trajectory(library, info, sample.kwargs) for library in (pg, torch))
            error = abs(ours - theirs).max() / abs(theirs).max()
            total += 1
            agreed += np.allclose(ours, theirs, rtol=1.3e-6, atol=1e-5) and error < 1e-5
            if error < 1e-10:
                exact += 1
                continue
            known = [rest for applies, *rest in KNOWN if applies(info.name, sample.kwargs)]
            assert known, f"{info.name}, {sample.desc}: differs by {error:.1e}"
            words, bound = known[0]
            assert words in manual and error < bound, (info.name, sample.desc, error)
    print(f"{agreed} of {total} agree, {exact} of them to 1e-10")
    assert total > 80 and agreed >= 0.9 * total
