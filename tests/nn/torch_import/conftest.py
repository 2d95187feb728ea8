import numpy as np
import pytest

import plugrad as pg
from plugrad import nn


@pytest.fixture
def agrees():
    """`agrees(module, *args)` imports it, and compares its outputs, gradients and buffers."""
    torch = pytest.importorskip("torch")
    from tests.nn.torch_import.models import tensors_in

    def check(
        original, *args, model=None, wrap=lambda f: f, tolerance=1e-9, track_inputs=True, **kwargs
    ):
        model = model or nn.from_torch(original, args, kwargs)

        def theirs(x):
            is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
            return x.detach().clone().requires_grad_(track_inputs) if is_float else x

        def ours(x):
            if not isinstance(x, torch.Tensor):
                return x
            return pg.tensor(x.detach().numpy(), requires_grad=x.requires_grad)

        given = pg.tree_map(theirs, (args, kwargs))
        mine = pg.tree_map(ours, given)
        original.zero_grad()
        model.zero_grad()
        expected = list(tensors_in(original(*given[0], **given[1])))
        generator = torch.Generator().manual_seed(0)
        weights = {
            i: torch.randn(x.shape, dtype=x.dtype, generator=generator)
            for i, x in enumerate(expected)
            if x.requires_grad
        }
        sum((expected[i] * w).sum().real for i, w in weights.items()).backward()

        def run(args, kwargs):
            found = pg.tree_leaves(model(*args, **kwargs))
            sum(pg.real((found[i] * w.numpy()).sum()) for i, w in weights.items()).backward()
            return [x.detach() for x in found]

        found = wrap(run)(*mine)
        values = [
            (f"output {i}", *pair) for i, pair in enumerate(zip(found, expected, strict=True))
        ]
        buffers = dict(model.named_buffers())
        values += [(name, buffers[name], x) for name, x in original.named_buffers()]
        parameters = dict(model.named_parameters())
        assert list(parameters) == [name for name, _ in original.named_parameters()]
        leaves = [(name, parameters[name], x) for name, x in original.named_parameters()]
        pairs = zip(pg.tree_leaves(mine), pg.tree_leaves(given), strict=True)
        leaves += [("an input", x, y) for x, y in pairs if isinstance(y, torch.Tensor)]
        gradients = [
            (
                f"the gradient of {name}",
                pg.zeros_like(x) if x.grad is None else x.grad,
                torch.zeros_like(y) if y.grad is None else y.grad,
            )
            for name, x, y in leaves
        ]
        # A gradient that is zero in theory holds the rounding errors of the others.
        noise = 1e-2 * max(y.abs().max().item() for _, _, y in gradients if y.numel())
        for floor, group in [(0, values), (noise, gradients)]:
            for name, x, y in group:
                x, y = x.numpy(), y.numpy(force=True)
                assert (x.shape, x.dtype) == (y.shape, y.dtype), name
                scale = max(np.abs(y[np.isfinite(y)]).max(initial=0), floor)
                np.testing.assert_allclose(x, y, 0, tolerance * scale, err_msg=name)
        return model

    return check
