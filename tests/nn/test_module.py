"""Modules: their members, state, hooks and copies, and how they meet the transforms."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from plugrad import nn

X = np.random.default_rng(0).standard_normal((4, 2)).astype(np.float32)


class Net(nn.Module):
    """Has a tied weight, a shared module, and buffers that are saved and not."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.norm = nn.BatchNorm1d(2, affine=False)
        self.last = nn.Linear(2, 2, bias=False)
        self.last.weight = self.first.weight
        self.again = self.last
        self.gain = nn.Parameter(pg.ones(2, pg.float32))
        self.register_buffer("shift", pg.zeros(2, pg.float32), persistent=False)

    def forward(self, x):
        return self.last(self.norm(self.first(x))) * self.gain + self.shift


def snapshot(module):
    return {name: value.tolist() for name, value in module.state_dict().items()}


def test_members_are_ordered_and_tied_ones_count_once():
    net = Net()
    assert list(dict(net.named_parameters())) == ["gain", "first.weight", "first.bias"]
    assert list(dict(net.named_modules())) == ["", "first", "norm", "last"]
    statistics = ["norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]
    assert list(dict(net.named_buffers())) == ["shift", *statistics]
    saved = ["gain", "first.weight", "first.bias", *statistics, "last.weight", "again.weight"]
    assert list(net.state_dict()) == saved
    assert net.get_parameter("again.weight") is net.first.weight
    assert net.get_submodule("norm").running_var is net.get_buffer("norm.running_var")


def test_listing_survives_a_reference_to_the_parent():
    net = Net()
    keys = list(net.state_dict())
    net.first.parent = net
    assert list(net.state_dict()) == keys
    visited = []
    net.apply(visited.append)
    assert visited == [net.first, net.norm, net.last, net]
    assert "(parent): ..." in repr(net)


def test_a_parameter_is_trainable_under_no_grad_and_never_integral(backend):
    with pg.no_grad():
        parameter = nn.Parameter(pg.ones(2))
    (3 * parameter).sum().backward()
    assert parameter.grad.tolist() == [3, 3]
    with pytest.raises(TypeError, match="only floating and complex"):
        nn.Parameter(pg.arange(3))


def test_parameters_cannot_be_lost_silently():
    net = Net()
    with pytest.raises(TypeError, match="'gain' is a parameter"):
        net.gain = net.gain * 2
    net.order = [net.first, net.last]
    assert len(list(net.parameters())) == 3
    layer = nn.Linear(1, 1)
    for container in ([layer], (None, layer), {"block": [layer]}, [layer.weight]):
        net.norm.extra = container
        with pytest.raises(TypeError, match=r"'norm\.extra' is a plain container"):
            net.parameters()
    layer.requires_grad_(False)
    net.first.parent = [net]
    assert len(list(net.parameters())) == 3
    assert next(net.first.parameters()) is net.first.weight


def test_a_jitted_method_sees_a_plain_attribute_change(backend):
    class Scale(nn.Module):
        w = 2

        @pg.jit
        def forward(self, x):
            return x * self.w

    module = Scale()
    assert module(3.0).item() == 6
    module.w = 5
    assert module(3.0).item() == 15
    module.w = 7
    assert module(3.0).item() == 21


def test_jit_sees_modes_hooks_freezing_and_new_layers():
    model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(1.0))
    run = pg.jit(lambda x: model(x))
    assert not run(X).any()
    model.eval()
    assert_allclose(run(X).numpy(), model(X).numpy(), atol=1e-6)
    with model.register_forward_hook(lambda module, args, out: 0 * out + 7):
        assert (run(X) == 7).all()
    model.append(nn.Linear(2, 1))
    assert run(X).shape == (4, 1)
    model.requires_grad_(False)
    assert not run(X).requires_grad


def test_a_training_step_is_traced_once():
    net, traces = Net(), []

    @pg.jit
    def step(x):
        pg.while_tracing(traces.append, x.shape)
        net.zero_grad()
        net(x).square().sum().backward()

    for _ in range(3):
        step(X)
    assert len(traces) == 1
    assert net.norm.num_batches_tracked.item() == 3


@pytest.mark.filterwarnings("ignore:this write")
def test_a_state_dict_is_a_snapshot_that_loads_in_place():
    net = Net()
    weight, state, before = net.first.weight, net.state_dict(), snapshot(net)
    net(X)
    nn.init.zeros_(weight)
    del state["last.weight"]  # tied, so another key covers it
    assert net.load_state_dict({k: v.numpy().astype(float) for k, v in state.items()}) == ([], [])
    assert snapshot(net) == before
    assert net.first.weight is weight and weight.requires_grad and weight.dtype == pg.float32


def test_a_failed_load_reports_everything_and_changes_nothing():
    net = Net()
    before, state = snapshot(net), Net().state_dict()
    del state["gain"]
    state |= {"spare": 1, "first.bias": np.ones(3), "last.weight": np.ones((2, 2))}
    with pytest.raises(RuntimeError) as error:
        net.load_state_dict(state)
    for problem in ("missing keys: 'gain'", "unexpected keys: 'spare'", "shape (3,)", "are tied"):
        assert problem in str(error.value)
    assert snapshot(net) == before
    keys = net.load_state_dict({"gain": [2, 3], "spare": 1}, strict=False)
    assert keys.unexpected_keys == ["spare"] and "first.bias" in keys.missing_keys
    assert net.gain.tolist() == [2, 3]


def test_to_moves_everything_and_casts_only_floats(backend):
    with pg.use_backend("numpy"):
        net = Net()
        net(X).sum().backward()
    weight = net.first.weight
    assert net.to(backend, pg.float64) is net and net.last.weight is weight
    for tensor in (weight, weight.grad, net.shift, net.norm.running_var):
        assert (tensor.backend, tensor.dtype) == (backend, pg.float64)
    count = net.norm.num_batches_tracked
    assert (count.backend, count.dtype) == (backend, pg.int64)
    with pytest.raises(TypeError, match="floating dtype"):
        net.to(pg.int32)


@pytest.mark.parametrize("dtype", [pg.float16, pg.bfloat16, pg.float32])
def test_layers_compute_in_the_dtype_of_their_parameters(dtype):
    model = nn.Sequential(
        nn.Conv1d(1, 2, 1), nn.BatchNorm1d(2), nn.MaxPool1d(1), nn.AvgPool1d(1), nn.Dropout(),
        nn.TransformerEncoderLayer(2, 1, 3, activation="gelu"), nn.RMSNorm(2), nn.GRU(2, 2),
    ).to(dtype)  # fmt: skip
    out, _ = model(500 * X[:, None].astype(np.float64))
    out.sum().backward()
    for tensor in (out, model[1].running_mean, model[0].weight.grad):
        assert tensor.dtype == dtype and pg.isfinite(tensor).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent_and_keep_ties(duplicate):
    net = Net().eval()
    net.gain.requires_grad = False
    twin = duplicate(net)
    assert twin.last.weight is twin.first.weight is not net.first.weight
    assert not twin.norm.training and not twin.gain.requires_grad
    assert_array_equal(twin(X).numpy(), net(X).numpy())
    twin(X).sum().backward()
    assert twin.first.weight.grad is not None and net.first.weight.grad is None


def test_hooks_run_in_order_and_can_be_removed():
    module = nn.Identity()
    module.register_forward_pre_hook(lambda m, args: args[0] + "b")
    module.register_forward_pre_hook(
        lambda m, a, k: ((a[0] + "a",), k), prepend=True, with_kwargs=True
    )
    handle = module.register_forward_hook(lambda m, args, out: out + "c")
    module.register_forward_hook(lambda m, args, kwargs, out: None, with_kwargs=True)
    assert module("") == "abc"
    handle.remove()
    assert module("") == "ab"


def test_containers():
    a, b, c = nn.ReLU(), nn.Linear(1, 1), nn.Tanh()
    layers = nn.ModuleList([a, a])
    layers += [c]
    layers.insert(0, b)
    del layers[1]
    assert list(layers) == [b, a, c] and list(layers[1:]) == [a, c] and layers[-1] is c
    assert list(layers.state_dict()) == ["0.weight", "0.bias"]
    tail = nn.Sequential(a, b)[1:].append(c)
    assert list(tail) == [b, c] and list(tail.state_dict()) == ["1.weight", "1.bias"]
    assert nn.Sequential({"act": a, "fc": b}).fc is b
    heads = nn.ModuleDict({"x": a, "y": b})
    assert heads.pop("x") is a and dict(heads) == {"y": b} and heads in {heads}
    assert list(nn.ParameterList([pg.ones(1), b.bias]).state_dict()) == ["0", "1"]
    assert nn.ParameterDict({"w": pg.ones(1)})["w"].requires_grad
    with pytest.raises(TypeError, match=r"write ReLU\(\)"):
        nn.Sequential(nn.ReLU)
    with pytest.raises(KeyError, match="already an attribute"):
        heads["train"] = a


def test_repr_and_summary():
    model = nn.MLP([2, 3, 1], nn.Tanh, dropout=0.5, bias=False)
    model[0].requires_grad_(False)
    assert repr(model).splitlines() == [
        "MLP(",
        "  (0): Linear(in_features=2, out_features=3, bias=False)",
        "  (1): Tanh()",
        "  (2): Dropout(p=0.5)",
        "  (3): Linear(in_features=3, out_features=1, bias=False)",
        ")",
    ]
    lines = model.summary(X).splitlines()
    assert lines[3].split() == ["0", "Linear", "(4,", "3)", "6"]
    assert lines[-1].startswith("3 trainable, 6 frozen")
    net = Net()
    before = snapshot(net)
    net.summary(X)
    assert snapshot(net) == before and net.norm.training


def test_per_sample_gradients(backend, maybe_jit):
    with pg.use_backend("numpy"):
        net = Net().eval()
        expected = [pg.autograd.grad(net(x[None]).square().sum(), net.first.weight)[0] for x in X]
    net.to(backend)

    def loss(params, x):
        return nn.functional_call(net, params, x[None]).square().sum()

    weight = net.first.weight
    grads = maybe_jit(pg.vmap(pg.grad(loss), in_axes=(None, 0)))({"first.weight": weight}, X)
    assert_allclose(grads["first.weight"].numpy(), pg.stack(expected).numpy(), atol=1e-6)
    assert net.last.weight is weight


def test_an_ensemble_updates_each_members_statistics(maybe_jit):
    nets = [Net() for _ in range(3)]
    params, buffers = nn.stack_module_state(nets)

    def member(params, buffers):
        return nn.functional_call(nets[0], (params, buffers), X, strict=True), buffers

    outputs, buffers = maybe_jit(pg.vmap(member))(params, buffers)
    assert_allclose(outputs.numpy(), [net(X).numpy() for net in nets], atol=1e-5)
    variances = [net.norm.running_var.numpy() for net in nets]
    assert_allclose(buffers["norm.running_var"].numpy(), variances, atol=1e-6)


def test_meta_learning_differentiates_through_an_inner_step(maybe_jit):
    layer, traces = nn.Linear(1, 1, bias=False), []

    def loss(w):
        return nn.functional_call(layer, {"weight": w}, np.ones(1)).sum() ** 2

    def adapted_loss(w):
        pg.while_tracing(traces.append, w.shape)
        return loss(w - 0.1 * pg.grad(loss)(w))  # (0.8 w)²

    gradient = maybe_jit(pg.grad(adapted_loss))
    for w in (1.0, 2.0):
        assert gradient(np.full((1, 1), w)).item() == pytest.approx(1.28 * w)
    assert len(traces) == (1 if maybe_jit is pg.jit else 2)


def test_batch_norm_moves_its_statistics_inside_grad(maybe_jit):
    norm = nn.BatchNorm1d(2, momentum=1.0)
    maybe_jit(pg.grad(lambda x: norm(x).sum()))(X)
    assert_allclose(norm.running_mean.numpy(), X.mean(0), atol=1e-6)


def test_functional_call_refuses_bad_names_and_restores_after_an_error():
    net = Net()
    gain = net.gain
    with pytest.raises(KeyError, match="no tensors named"):
        nn.functional_call(net, {"gian": gain}, X)
    with pytest.raises(KeyError, match="no replacements"):
        nn.functional_call(net, {"gain": gain}, X, strict=True)
    with pytest.raises(ValueError, match="are tied"):
        nn.functional_call(net, {"first.weight": np.eye(2), "last.weight": np.eye(2)}, X)
    with pytest.raises(ValueError, match="do not broadcast"):
        nn.functional_call(net, {"gain": np.ones(3)}, X)
    assert net.gain is gain
