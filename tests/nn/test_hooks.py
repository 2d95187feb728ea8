"""Backward hooks, state-dict hooks, extra state and `nn.Buffer`."""

import copy

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn


def record_backward(xp, layers, tracked):
    class Mix(layers.Module):
        def forward(self, a, count, b):
            return a * b * weight, a + count

    def listed(gradients):
        return [None if g is None else g.tolist() for g in gradients]

    def after(module, grad_input, grad_output):
        seen.append((listed(grad_input), listed(grad_output)))
        return (grad_input[0] + grad_input[2], None, grad_input[2]) if tracked else None

    seen, module, weight = [], Mix(), xp.tensor(2.0, requires_grad=True)
    module.register_full_backward_pre_hook(lambda module, g: (g[0] * 10, g[1]))
    module.register_full_backward_hook(after)
    a, b = (xp.tensor(x, requires_grad=tracked) for x in ([1.0, 2.0], [3.0, 4.0]))
    first, second = module(a, 1, b)
    (first + second * a).sum().backward()
    return seen, listed([a.grad, b.grad, weight.grad])


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("tracked", [True, False])
def test_backward_hooks_see_and_change_what_pytorchs_do(tracked):
    torch = pytest.importorskip("torch")
    seen, gradients = record_backward(pg, nn, tracked)
    expected, expected_gradients = record_backward(torch, torch.nn, tracked)
    assert (seen, gradients) == (expected, expected_gradients)


def test_backward_hooks_apply_under_jit_and_grad_until_removed(maybe_jit):
    module, x = nn.Identity(), pg.ones(2, requires_grad=True)
    step = maybe_jit(lambda: module(x).sum().backward())
    with module.register_full_backward_hook(lambda module, g, _: (-3 * g[0],)):
        step()
        assert x.grad.tolist() == [-3, -3]
        assert maybe_jit(pg.grad(lambda x: module(x).sum()))(x).tolist() == [-3, -3]
        maybe_jit(module)(x).sum().backward()
        assert x.grad.tolist() == [-6, -6]
    step()
    assert x.grad.tolist() == [-5, -5]


class Counter(nn.Module):
    def __init__(self, count=0):
        super().__init__()
        self.total = nn.Buffer(pg.full(2, count))
        self.scratch = nn.Buffer(pg.zeros(1), persistent=False)
        self.count = count

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


def test_buffers_register_themselves():
    module = copy.deepcopy(Counter())
    module.total = module.total + 1
    assert [name for name, _ in module.named_buffers()] == ["total", "scratch"]
    assert list(module.state_dict()) == ["total", "_extra_state"]
    assert not list(module.parameters())


def test_extra_state_goes_through_a_file(tmp_path):
    pg.save(nn.Sequential(Counter(7)).state_dict(), tmp_path / "model.safetensors")
    model = nn.Sequential(Counter())
    assert model.load_state_dict(pg.load(tmp_path / "model.safetensors")) == ([], [])
    assert (model[0].count, model[0].total.tolist()) == (7, [7, 7])


def test_pytorchs_private_loading_method_is_not_ignored():
    class Rescaled(nn.Linear):
        def _load_from_state_dict(self, state, prefix, *rest):
            state[prefix + "weight"] *= 2

    model = nn.Sequential(Rescaled(1, 1))
    with pytest.raises(RuntimeError, match=r"Rescaled\._load_from_state_dict would not be called"):
        model.load_state_dict(model.state_dict())


def test_missing_extra_state_is_a_missing_key():
    module, saved = Counter(1), {"total": np.array([4, 4])}
    with pytest.raises(RuntimeError, match="missing keys: '_extra_state'"):
        module.load_state_dict(saved)
    assert module.total.tolist() == [1, 1]
    keys = module.load_state_dict(saved, strict=False)
    assert (keys.missing_keys, module.count, module.total.tolist()) == (["_extra_state"], 1, [4, 4])


def test_hooks_can_rename_keys():
    def rename(old, new):
        return lambda module, state, prefix, *_: state.update(
            {prefix + new: state.pop(prefix + old)}
        )

    prefixes, model = [], nn.Sequential(nn.Linear(2, 1, bias=False))
    model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: prefixes.append(prefix))
    model[0].register_state_dict_post_hook(rename("weight", "w"))
    model[0].register_load_state_dict_pre_hook(rename("w", "weight"))
    assert (list(model.state_dict(prefix="m.")), prefixes) == (["m.0.w"], ["m.0."])
    state = {"0.w": np.array([[1.0, 2.0]])}
    model.load_state_dict(state)
    assert (model[0].weight.tolist(), list(state)) == ([[1, 2]], ["0.w"])


def test_a_hook_can_forgive_a_key_and_otherwise_nothing_changes():
    module, state = Counter(), {**Counter(5).state_dict(), "junk": 0}
    with module.register_load_state_dict_post_hook(lambda module, keys: None):
        with pytest.raises(RuntimeError, match="unexpected keys: 'junk'"):
            module.load_state_dict(state)
        assert (module.count, module.total.tolist()) == (0, [0, 0])
    module.register_load_state_dict_post_hook(lambda module, keys: keys.unexpected_keys.clear())
    module.load_state_dict(state)
    assert (module.count, module.total.tolist()) == (5, [5, 5])
