"""Parameters, gradients, options and state dicts share their elements as PyTorch's do.

Most tests run one script with each library, and compare what it returns.
"""

import copy
import functools
import pickle

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn

WEIGHT = np.linspace(-1, 1, 6).reshape(2, 3)
INPUT = np.cos(np.arange(12.0)).reshape(4, 3)


@pytest.fixture
def as_in_pytorch(backend, maybe_jit):
    """Check that `script(library, jit)` returns the same list of numbers with both libraries."""
    torch = pytest.importorskip("torch")

    def check(script):
        expected = script(torch, lambda function: function)
        for ours, theirs in zip(script(pg, maybe_jit), expected, strict=True):
            ours, theirs = (x.tolist() if hasattr(x, "tolist") else x for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-9)

    return check


def linear(lib, scale=1.0):
    layer = lib.nn.Linear(3, 2, bias=False, dtype=lib.float64)
    layer.weight.data.copy_(lib.tensor(WEIGHT * scale))
    return layer


def trainer(lib, optimizer, forward):
    x = lib.tensor(INPUT)

    def step():
        optimizer.zero_grad()
        ((forward(x) - 1) ** 2).mean().backward()
        optimizer.step()

    return step


WRITES = {
    "row of data": lambda lib, w: w.data[0].zero_(),
    "element of data": lambda lib, w: w.data[0, 1].add_(1),
    "init of a slice": lambda lib, w: lib.nn.init.constant_(w[:, 1:], 3),
    "eye of a slice": lambda lib, w: lib.nn.init.eye_(w[:, :2]),
    "init of an element": lambda lib, w: lib.nn.init.ones_(w[0, 1]),
    "detach": lambda lib, w: w.detach().clamp_(0),
    "flat data": lambda lib, w: w.data.flatten().mul_(2),
    "transposed data": lambda lib, w: w.data.t()[1].mul_(2),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_behind_the_tapes_back_lands(write, as_in_pytorch):
    def script(lib, jit):
        layer = linear(lib)
        run = jit(lambda: write(lib, layer.weight))
        run(), run()
        (layer.weight**2).sum().backward()
        return [layer.weight, layer.weight.grad, layer.weight.is_leaf]

    as_in_pytorch(script)


def test_an_average_kept_through_state_dicts(as_in_pytorch):
    def script(lib, jit):
        model, average = linear(lib), linear(lib, 2)
        step = jit(trainer(lib, lib.optim.SGD(model.parameters(), lr=0.1), model))

        @jit
        def update():
            for kept, new in zip(*(m.state_dict().values() for m in (average, model)), strict=True):
                kept.mul_(0.9).add_(new, alpha=0.1)

        for _ in range(3):
            step(), update()
        return [average.weight, model.weight, average.weight.is_leaf]

    as_in_pytorch(script)


def test_a_state_dict_is_a_snapshot(backend, maybe_jit):
    model = linear(pg)
    saved = model.state_dict()["weight"]
    maybe_jit(trainer(pg, pg.optim.SGD(model.parameters(), lr=0.1), model))()
    np.testing.assert_array_equal(saved.numpy(), WEIGHT)
    trained = model.weight.tolist()
    saved.zero_()
    assert model.weight.tolist() == trained


def tied_by_data(lib):
    first, second = linear(lib), linear(lib, 2)
    second.weight.data = first.weight.data
    return lib.nn.ParameterList([first.weight, second.weight])


def tied_by_a_transpose(lib):
    weight = linear(lib).weight
    return lib.nn.ParameterList([weight, lib.nn.Parameter(weight.t())])


def tied_by_a_row(lib):
    weight = linear(lib).weight
    return lib.nn.ParameterList([lib.nn.Parameter(weight[1]), weight])


def parts_of_one_tensor(lib):
    flat = lib.tensor(WEIGHT).reshape(-1)
    return lib.nn.ParameterList([lib.nn.Parameter(flat[:6]), lib.nn.Parameter(flat[3:])])


TIES = [tied_by_data, tied_by_a_transpose, tied_by_a_row, parts_of_one_tensor]
OPTIMIZERS = {
    "SGD": lambda lib, params: lib.optim.SGD(params, lr=0.1, momentum=0.9),
    "Adam": lambda lib, params: lib.optim.Adam(params, lr=0.1),
}


def train(lib, jit, pair, make_optimizer):
    def forward(x):
        first, second = (x @ weight.reshape(-1, 3).T for weight in pair)
        return first.tanh() * second + second

    step = jit(trainer(lib, make_optimizer(lib, pair.parameters()), forward))
    for _ in range(3):
        step()
    return list(pair)


@pytest.mark.parametrize("make_optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.parametrize("tie", TIES)
@pytest.mark.on_jax("extended")
def test_tied_parameters_train_together(tie, make_optimizer, as_in_pytorch):
    as_in_pytorch(lambda lib, jit: train(lib, jit, tie(lib), make_optimizer))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
@pytest.mark.parametrize("tie", TIES)
@pytest.mark.on_jax("extended")
def test_a_copy_is_tied_within_itself_only(tie, duplicate, as_in_pytorch):
    def script(lib, jit):
        original = tie(lib)
        # All of PyTorch's copies come apart. Ours stay tied if one is a view of the other.
        twin = duplicate(original) if lib is pg or tie is parts_of_one_tensor else tie(lib)
        return [*train(lib, jit, twin, OPTIMIZERS["SGD"]), *original]

    as_in_pytorch(script)


@pytest.mark.parametrize("set_to_none", [False, True])
def test_a_held_gradient(set_to_none, as_in_pytorch):
    def script(lib, jit):
        layer, x = linear(lib), lib.tensor(INPUT)
        backward = jit(lambda: (layer(x) ** 2).sum().backward())
        backward()
        held, row = layer.weight.grad, layer.weight.grad[0]
        backward(), backward()
        seen = [held.clone(), row.clone()]
        row.mul_(2)
        lib.nn.utils.clip_grad_value_(layer.parameters(), 20)
        seen += [held.clone(), layer.weight.grad.clone()]
        layer.zero_grad(set_to_none=set_to_none)
        seen.append(held.clone())
        backward()
        return [*seen, held, row, layer.weight.grad]

    as_in_pytorch(script)


@pytest.mark.filterwarnings("ignore:jit. .* a .grad that is a view")
def test_gradients_can_be_parts_of_one_buffer(as_in_pytorch):
    def script(lib, jit):
        a, b = linear(lib), linear(lib, 2)
        bucket = lib.zeros((2, 2, 3), dtype=lib.float64)
        a.weight.grad, b.weight.grad = bucket
        backward = jit(lambda: (a.weight * b.weight).sum().backward())
        backward(), backward()
        return [bucket]

    as_in_pytorch(script)


def test_two_leaves_never_get_one_gradient(as_in_pytorch):
    def script(lib, jit):
        a, b, weights = linear(lib).weight, linear(lib).weight, lib.tensor(WEIGHT)
        jit(lambda: (a + b).backward(weights))()
        a.grad.mul_(2)
        return [a.grad, b.grad, weights]

    as_in_pytorch(script)


def test_options_in_tensors_are_read_at_each_step(as_in_pytorch):
    def script(lib, jit):
        model = linear(lib)
        lr, *betas = (lib.tensor(x, dtype=lib.float64) for x in (0.1, 0.9, 0.99))
        optimizer = lib.optim.Adam(model.parameters(), lr=lr, betas=tuple(betas))
        step = jit(trainer(lib, optimizer, model))
        for _ in range(4):
            step()
            lr *= 0.5
            betas[0].sub_(0.1)
            betas[1].fill_(0.8)
        return [model.weight, optimizer.param_groups[0]["lr"]]

    as_in_pytorch(script)


SCHEDULES = {
    "step": lambda module, optimizer: module.StepLR(optimizer, 2, 0.5),
    "cosine": lambda module, optimizer: module.CosineAnnealingLR(optimizer, 5),
    "lambda": lambda module, optimizer: module.LambdaLR(optimizer, lambda n: 1 / (n + 1)),
}


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_a_scheduler_fills_the_tensor_that_holds_the_rate(schedule, as_in_pytorch):
    def script(lib, jit):
        model, lr = linear(lib), lib.tensor(0.1, dtype=lib.float64)
        optimizer = lib.optim.Adam(model.parameters(), lr=lr)
        scheduler, rates = schedule(lib.optim.lr_scheduler, optimizer), []
        step = jit(trainer(lib, optimizer, model))
        for _ in range(4):
            step(), scheduler.step()
            rates.append(lr.item())
        return [model.weight, rates]

    as_in_pytorch(script)


def test_assigning_a_number_to_the_rate_lets_go_of_the_tensor(as_in_pytorch):
    def script(lib, jit):
        model, lr = linear(lib), lib.tensor(0.1, dtype=lib.float64)
        optimizer = lib.optim.SGD(model.parameters(), lr=lr)
        step = jit(trainer(lib, optimizer, model))
        step()
        optimizer.param_groups[0]["lr"] = 0.01
        lr *= 3
        step()
        return [model.weight, lr]

    as_in_pytorch(script)


@pytest.mark.filterwarnings("ignore:jit. .* share its elements with another")
def test_new_data_leaves_the_old_with_its_views(as_in_pytorch):
    def script(lib, jit):
        p, q = lib.nn.Parameter(lib.ones(2)), lib.nn.Parameter(lib.zeros(2))

        @jit
        def step():
            old = p.data
            p.data = p.data * 2
            p.data = old
            p.data += 1
            p.data, q.data = q.data, p.data

        step()
        return [p, q]

    as_in_pytorch(script)


@pytest.mark.parametrize("kind", [nn.Parameter, nn.Buffer])
def test_a_parameter_shares_with_its_source(kind, backend):
    source = pg.zeros(2)
    first, second = kind(source), kind(source)
    nn.init.ones_(first)
    assert source.tolist() == second.tolist() == [1, 1]
    source *= 2
    assert first.tolist() == second.tolist() == [2, 2]


@pytest.mark.parametrize("tie", [tied_by_data, tied_by_a_transpose])
def test_a_parametrization_keeps_a_tie(tie, as_in_pytorch):
    def script(lib, jit):
        pair, layer = tie(lib), linear(lib)
        layer.weight = pair[0]
        lib.nn.utils.parametrize.register_parametrization(layer, "weight", lib.nn.Tanh())
        jit(lambda: pair[1].data.mul_(2))()
        return [layer.weight, *pair]

    as_in_pytorch(script)


def test_running_statistics_can_be_slices(as_in_pytorch):
    def script(lib, jit):
        x, statistics = lib.tensor(INPUT), lib.ones((2, 4), dtype=lib.float64)
        normalize = jit(functools.partial(lib.nn.functional.batch_norm, training=True))
        for _ in range(2):
            normalize(x, statistics[0, :3], statistics[1, :3])
        return [statistics]

    as_in_pytorch(script)


def partly_frozen(lib, x):
    with lib.no_grad():
        t = x * x
    return x * t


def frozen_view(lib, x):
    with lib.no_grad():
        t = (x * x)[None][0]
    return x * t


def thawed(lib, x):
    with lib.no_grad():
        t = x * x
        with lib.enable_grad():
            u = x * t
    return u * x


def frozen_write(lib, x):
    y = x * x
    with lib.no_grad():
        y.add_(x)
    return y * x


@pytest.mark.parametrize("function", [partly_frozen, frozen_view, thawed, frozen_write])
def test_no_grad_inside_grad_means_what_it_does_on_the_tape(function, as_in_pytorch):
    def script(lib, jit):
        of_x, grad = functools.partial(function, lib), getattr(lib, "func", lib).grad
        x, leaf = lib.tensor(2.0), lib.tensor(2.0, requires_grad=True)
        jit(of_x)(leaf).backward()
        with lib.no_grad():
            from_outside = jit(grad(of_x))(x)
        orders = [jit(grad(of_x)), grad(jit(of_x)), jit(grad(grad(of_x)))]
        return [leaf.grad, from_outside, *(derivative(x) for derivative in orders)]

    as_in_pytorch(script)
