"""`nn.utils`, against PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import nn, optim

torch = pytest.importorskip("torch")
X = np.random.default_rng(0).normal(size=(2, 3, 5))


def state_of(module):
    return {key: value.detach().numpy() for key, value in module.state_dict().items()}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("layer", "norm", "options"),
    [
        ("Conv1d", "weight_norm", {}),
        ("Conv1d", "weight_norm", {"dim": None}),
        ("ConvTranspose1d", "weight_norm", {"dim": 2}),
        ("Conv1d", "spectral_norm", {}),
        ("ConvTranspose1d", "spectral_norm", {"n_power_iterations": 2}),
    ],
)
def test_normalized_layers_train_as_pytorchs_do(layer, norm, options, maybe_jit):
    ours, theirs = (
        getattr(xp.utils, norm)(getattr(xp, layer)(3, 4, 2).double(), **options)
        for xp in (nn, torch.nn)
    )
    ours.load_state_dict(state_of(theirs))
    for module, xp, wrap in ((ours, pg, maybe_jit), (theirs, torch, lambda f: f)):
        opt = xp.optim.SGD(module.parameters(), lr=0.1)

        def step(x, module=module, opt=opt):
            opt.zero_grad()
            module(x).sin().sum().backward()
            opt.step()

        step = wrap(step)
        for _ in range(3):
            step(xp.tensor(X))
    assert list(state_of(ours)) == list(state_of(theirs))
    for key, expected in state_of(theirs).items():
        assert_allclose(state_of(ours)[key], expected, rtol=1e-9)

    expected = theirs.eval()(torch.tensor(X)).detach()
    for twin in (pickle.loads(pickle.dumps(ours.eval())), copy.deepcopy(ours)):
        assert_allclose(twin(X).numpy(), expected, rtol=1e-9)
        getattr(nn.utils, f"remove_{norm}")(twin)
        assert type(twin) is getattr(nn, layer)
        assert set(twin.state_dict()) == {"weight", "bias"}
        assert_allclose(twin.train()(X).numpy(), expected, rtol=1e-9)


def test_weight_norm_loads_pytorchs_newer_keys_and_suits_functional_call():
    theirs = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(5, 2).double())
    ours = nn.utils.weight_norm(nn.Linear(5, 2).double())
    ours.load_state_dict(state_of(theirs))
    assert_allclose(ours.weight.numpy(), theirs.weight.detach())
    assert pg.gradcheck(lambda p: nn.functional_call(ours, p, X), dict(ours.named_parameters()))
    with pytest.raises(ValueError, match="no plain parameter 'weight'"):
        nn.utils.weight_norm(ours)


def parametrized(lib):
    class Scaled(lib.Module):
        def forward(self, scale, direction):
            return scale * direction

        def right_inverse(self, weight):
            return weight[:, :1], weight / weight[:, :1]

    class Doubled(lib.Module):
        def forward(self, x):
            return 2 * x

        def right_inverse(self, x):
            return x / 2

    layer = lib.Linear(5, 2).double()
    bias, before = layer.bias, state_of(layer)["bias"].copy()
    for name, kind in [("weight", Scaled), ("weight", lib.Tanh), ("bias", Doubled)]:
        lib.utils.parametrize.register_parametrization(layer, name, kind())
    assert layer.parametrizations.bias.original is bias
    assert_allclose(layer.bias.detach(), before)
    return layer


def test_parametrizations_are_pytorchs(maybe_jit):
    ours, theirs = parametrized(nn), parametrized(torch.nn)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(state_of(theirs))
    maybe_jit(lambda x: (ours(x) ** 2).sum().backward())(X)
    (theirs(torch.tensor(X)) ** 2).sum().backward()
    for mine, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_allclose(mine.grad, expected.grad)
    for lib, layer in [(nn, ours), (torch.nn, theirs)]:
        lib.utils.parametrize.remove_parametrizations(layer, "weight")
        lib.utils.parametrize.remove_parametrizations(layer, "bias", leave_parametrized=False)
    assert type(ours) is nn.Linear and not nn.utils.parametrize.is_parametrized(ours)
    for key, value in state_of(theirs).items():
        assert_allclose(state_of(ours)[key], value)


def test_a_parametrization_that_changes_the_shape_changes_nothing():
    layer = nn.Linear(5, 2)
    with pytest.raises(ValueError, match="unsafe=True"):
        nn.utils.parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert list(layer.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("clip_grad_norm_", (1.5,)),
        ("clip_grad_norm_", (99,)),
        ("clip_grad_norm_", (0.5, "inf")),
        ("clip_grad_value_", (0.4,)),
    ],
)
def test_clipping(name, arguments):
    outcomes = []
    for xp, home in ((torch, torch.nn.utils), (pg, nn.utils), (pg, optim)):
        parameters = [xp.tensor(x, requires_grad=True) for x in (X, X[0], X[1])]
        (parameters[0] * parameters[1]).sum().backward()
        norm = getattr(home, name)(parameters, *arguments)
        outcomes.append(
            [0 if norm is None else norm.item(), *(p.grad.numpy() for p in parameters[:2])]
        )
    for expected, *results in zip(*outcomes, strict=True):
        assert_allclose(results, [expected, expected])


@pytest.mark.parametrize(
    "options", [{}, {"batch_first": True, "padding_value": -1, "padding_side": "left"}]
)
def test_pad_sequence(options):
    sequences = [X[0], X[1, :1], X[0, :0]]
    expected = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sequences)), **options)
    assert_allclose(nn.utils.rnn.pad_sequence(sequences, **options).numpy(), expected, strict=False)
    restored = nn.utils.rnn.unpad_sequence(nn.utils.rnn.pad_sequence(sequences), [3, 1, 0])
    assert [x.tolist() for x in restored] == [x.tolist() for x in sequences]


def test_parameters_go_to_a_vector_and_back():
    layer = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(pg.arange(6.0), layer.parameters())
    assert (layer.bias.tolist(), layer.bias.dtype, layer.bias.is_leaf) == ([4, 5], pg.float32, True)
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == list(range(6))
