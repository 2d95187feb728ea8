"""The stateful wrapper: groups, state dicts, copies, and its behaviour under jit."""

import copy
import pickle

import numpy as np
import pytest

import plugrad as pg
from plugrad import optim
from plugrad.optim import Modular, modules as m


def weights(dtype="float64"):
    values = [[1.0, -2.0, 0.3], [0.5, 0.7, -1.1]], [0.4, -0.9, 1.5]
    return [pg.tensor(x, dtype, requires_grad=True) for x in values]


def residuals(params):
    matrix, vector = params
    return pg.tanh(matrix * vector) + matrix * 0.3 - vector


def train(opt, steps):
    params = opt.param_groups[0]["params"]
    for _ in range(steps):
        if "Levenberg" in repr(opt):
            opt.minimize(lambda: residuals(params))
        else:
            opt.minimize(lambda: (residuals(params) ** 2).sum())
    return [param.tolist() for param in params]


def descend(opt, steps=1):
    params = opt.param_groups[0]["params"]
    for _ in range(steps):
        opt.zero_grad()
        (residuals(params) ** 2).sum().backward()
        opt.step()
    return [param.tolist() for param in params]


def is_matrix(param):
    return param.ndim == 2


CHAINS = {
    "repeated": [m.Adam(), m.Adam(amsgrad=True), m.Cautious(), m.LR(0.1)],
    "nested": [m.Divide(m.HeavyBall(0.9, 0.1), [m.EMA(debias=True), m.Abs(), m.Add(1)]), m.LR(0.1)],
    "gated": [m.SkipNonFinite(), m.Accumulate(2), m.Graft(m.Lion(), m.Rprop())],
    "split": [m.Split((is_matrix, m.SOAP(frequency=2)), default=m.Adagrad(0.1)), m.LR(0.1)],
    "lbfgs": [m.LBFGS(2), m.StrongWolfe()],
    "levenberg": [m.LevenbergMarquardt(damping=5.0)],
    "spsa": [m.SPSA(seed=3), m.RMSprop(centered=True), m.LR(0.01)],
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.on_jax("extended")
def test_any_chain_resumes_exactly(backend, name, tmp_path):
    first = Modular(weights(), *CHAINS[name])
    values = train(first, 3)
    pg.save(first.state_dict(), tmp_path / "opt.safetensors")
    expected = train(first, 2)
    assert expected != values

    second = Modular([pg.tensor(x, requires_grad=True) for x in values], *CHAINS[name])
    second.load_state_dict(pg.load(tmp_path / "opt.safetensors"))
    assert train(second, 2) == expected


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.on_jax("extended")
def test_any_chain_compiles(backend, name):
    params = weights()
    opt, traces = Modular(params, *CHAINS[name]), []

    @pg.jit
    def step():
        pg.while_tracing(traces.append, 1)
        power = (lambda r: r) if name == "levenberg" else (lambda r: (r**2).sum())
        opt.minimize(lambda: power(residuals(params)))

    for _ in range(4):
        step()
    with pg.use_backend("numpy"):
        eager = train(Modular(weights(), *CHAINS[name]), 4)
    for ours, expected in zip(params, eager, strict=True):
        np.testing.assert_allclose(ours.tolist(), expected, rtol=1e-7)
    assert len(traces) == 1


@pytest.mark.parametrize("name", CHAINS)
def test_any_chain_takes_mixed_dtypes_and_missing_gradients(name):
    params = [weights("bfloat16")[0], weights("float32")[1]]
    idle = [pg.ones(shape, requires_grad=True) for shape in [(2, 2), ()]]
    opt = Modular([idle[0], *params, idle[1]], *CHAINS[name])
    power = (lambda r: r) if name == "levenberg" else (lambda r: (r**2).sum())
    before = (residuals(params) ** 2).sum()
    opt.minimize(lambda: power(residuals(params)), steps=4)
    assert (residuals(params) ** 2).sum() < before
    assert [param.dtype for param in params] == [pg.bfloat16, pg.float32]
    if name != "spsa":  # which cannot know that they are idle
        assert all((param == 1).all() for param in idle)
    opt.load_state_dict(opt.state_dict())


def test_state_dict_gives_the_same_fourth_step(backend):
    first = optim.Adam(weights(), lr=0.1, betas=(0.8, 0.9), amsgrad=True)
    values, saved = descend(first, 3), first.state_dict()
    expected = descend(first)
    assert saved["state"][0]["step"].item() == 3  # a snapshot, not a view

    second = optim.Adam([pg.tensor(x, requires_grad=True) for x in values])
    second.load_state_dict(saved)
    assert descend(second) == expected


def test_state_dict_has_pytorchs_layout():
    torch = pytest.importorskip("torch")
    theirs = [torch.tensor(p.tolist(), dtype=torch.float64, requires_grad=True) for p in weights()]
    reference = torch.optim.Adam(theirs, lr=0.1)
    theirs[1].grad = torch.ones(3, dtype=torch.float64)
    reference.step()
    opt = optim.Adam(weights())
    opt.load_state_dict(reference.state_dict())
    state = opt.state_dict()["state"]
    assert {i: set(slots) for i, slots in state.items()} == {1: {"step", "exp_avg", "exp_avg_sq"}}
    assert state[1]["exp_avg"].tolist() == reference.state[theirs[1]]["exp_avg"].tolist()
    assert opt.param_groups[0]["lr"] == 0.1


def test_loading_reaches_a_compiled_step(backend):
    params = weights()
    opt = optim.Adam(params, lr=0.1)
    untouched = opt.state_dict()

    @pg.jit
    def step():
        opt.zero_grad()
        sum(p.sum() for p in params).backward()
        opt.step()

    step(), step()
    opt.load_state_dict(untouched)
    step()
    assert opt.state[params[0]]["step"].item() == 1
    np.testing.assert_allclose(opt.state[params[1]]["exp_avg"].tolist(), 0.1)


def test_a_state_dict_that_does_not_fit_changes_nothing():
    opt = Modular(weights(), m.Adam(), m.LR(0.1))
    descend(opt)
    before = repr(opt.state_dict())
    others = {
        "keeps no 'momentum_buffer'": Modular(weights(), m.HeavyBall()),
        "has shape": Modular(weights()[::-1], m.Adam()),
    }
    for message, other in others.items():
        descend(other)
        with pytest.raises(ValueError, match=message):
            opt.load_state_dict(other.state_dict())
    with pytest.raises(ValueError, match=r"saved groups have \[1\] parameters"):
        opt.load_state_dict(Modular(weights()[:1]).state_dict())
    assert repr(opt.state_dict()) == before


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_continues_alike(backend, duplicate):
    opt = optim.Adam(weights(), lr=0.1)
    values = descend(opt, 2)
    twin = duplicate(opt)
    expected = descend(twin, 2)
    assert descend(opt, 0) == values
    assert descend(opt, 2) == expected


def test_half_precision_weights_get_float32_state(backend, maybe_jit, tmp_path):
    weight = pg.ones(2, pg.float16, requires_grad=True)
    opt = optim.Adam([weight], lr=0.25, betas=(0.9, 0.99))
    weight.grad = pg.full(2, 1e-3)
    maybe_jit(opt.step)()
    assert (weight.dtype, weight.tolist()) == (pg.float16, [0.75, 0.75])

    pg.save(opt.state_dict(), tmp_path / "opt.safetensors")
    resumed = optim.Adam([weight])
    resumed.load_state_dict(pg.load(tmp_path / "opt.safetensors"))
    moment = resumed.state[weight]["exp_avg_sq"]
    assert moment.dtype == pg.float32
    assert moment.tolist() == opt.state[weight]["exp_avg_sq"].tolist()
    np.testing.assert_allclose(moment.tolist(), 1e-8, rtol=1e-3)  # float16 rounded the gradient


def test_a_weight_with_two_names_steps_once(backend, maybe_jit):
    model = pg.nn.Module()
    model.a = model.b = pg.nn.Parameter(pg.ones(()))
    opt = optim.SGD(model.parameters(), lr=0.1)

    @maybe_jit
    def step():
        (2 * model.a + 3 * model.b).backward()
        opt.step()

    step()
    assert (model.a.item(), model.b.item()) == (0.5, 0.5)


def test_changed_options_reach_a_compiled_step(backend):
    x, y = (pg.zeros((), requires_grad=True) for _ in range(2))
    opt, traces = optim.SGD([x], lr=1.0), []
    group = opt.param_groups[0]

    @pg.jit
    def fall():
        pg.while_tracing(traces.append, 1)
        before = x + y
        opt.zero_grad()
        (x + y).backward()
        opt.step()
        return (before - (x + y)).detach()

    assert fall().item() == 1
    group["lr"] *= 0.25
    assert (fall().item(), len(traces), group["lr"]) == (0.25, 2, 0.25)  # y.grad has appeared
    group["lr"] = 0.5
    assert (fall().item(), len(traces)) == (0.5, 2)
    group["momentum"] = 0.5
    opt.load_state_dict(opt.state_dict())
    assert [fall().item(), fall().item()] == [0.5, 0.75]
    group["momentum"] = 0
    assert fall().item() == 0.5
    opt.add_param_group({"params": y, "lr": 2.0})
    assert fall().item() == 2.5
    with pytest.raises(ValueError, match="momentum must be"):
        group["momentum"] = -1.0
    assert group["momentum"] == 0


def test_every_rate_of_a_chain_follows_its_group():
    a, b, c = params = [pg.zeros((), requires_grad=True) for _ in range(3)]
    split = m.Split(([a], m.LR(0.5)), default=m.LR(2.0))
    opt = Modular([{"params": [a, b]}, {"params": [c], "lr": 1.0}], split)
    opt.param_groups[0]["lr"] /= 2
    opt.minimize(lambda: a + b + c)
    assert [p.item() for p in params] == [-0.25, -1.0, -4.0]


def test_an_optimizer_made_inside_jit_starts_afresh(backend):
    x = pg.zeros((), requires_grad=True)

    @pg.jit
    def two_steps():
        opt = optim.SGD([x], lr=1.0, momentum=0.5)
        opt.minimize(lambda: x * 1, steps=2)

    two_steps(), two_steps()
    assert x.item() == -5


def test_state_follows_its_parameters_to_another_backend(backend):
    expected = descend(optim.Adam(weights(), lr=0.1), 2)
    params = weights()
    opt = optim.Adam(params, lr=0.1)
    descend(opt)
    for param in params:
        param.data = param.data.to("numpy")
    np.testing.assert_allclose(descend(opt)[0], expected[0], rtol=1e-12)
    assert opt.state[params[0]]["exp_avg"].backend == "numpy"


def test_a_failed_step_commits_nothing():
    def refuse_vectors(u):
        if u.ndim == 1:
            raise KeyboardInterrupt
        return u

    params = weights()
    opt = Modular([{"params": p} for p in params], m.HeavyBall(), m.Operation(refuse_vectors))
    with pytest.raises(KeyboardInterrupt):
        opt.minimize(lambda: residuals(params).sum())
    assert params[0].tolist() == weights()[0].tolist()
    assert not opt.state[params[0]]["momentum_buffer"].any()


def test_bad_parameters():
    x = pg.ones(2, requires_grad=True)
    for params, message in [
        ([], "empty parameter list"),
        ([x, x], "repeated"),
        ([{"params": x}, {"params": [x]}], "repeated"),
        (x, r"write \[tensor\]"),
        ({x}, "order"),
        ([x * 2], "not a leaf"),
        ([np.ones(2)], "not a tensor"),
        ([pg.arange(2)], "int64"),
        (pg.nn.Linear(1, 1), r"model.parameters\(\)"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            optim.SGD(params)


def test_gradient_helpers(backend, maybe_jit):
    params = [pg.zeros(n, requires_grad=True) for n in (2, 1, 1)]

    def after(change):
        params[0].grad, params[1].grad = [3.0, 0.0], [-4.0]
        result = change()
        return pg.concat([params[0].grad, params[1].grad]), result

    signs, clipped, scaled, kept, largest = maybe_jit(
        lambda: [
            after(lambda: optim.sign_grad_(params)),
            after(lambda: optim.clip_grad_value_(params[1], 2)),
            after(lambda: optim.clip_grad_norm_(iter(params), 1.0)),
            after(lambda: optim.clip_grad_norm_(params, 10.0, norm_type=1)),
            after(lambda: optim.clip_grad_norm_(params, 2.0, norm_type="inf")),
        ]
    )()
    assert (signs[0].tolist(), clipped[0].tolist()) == ([1, 0, -1], [3, 0, -2])
    np.testing.assert_allclose(scaled[0].tolist(), np.array([3, 0, -4]) / (5 + 1e-6))
    assert kept[0].tolist() == [3, 0, -4]
    assert [x[1].item() for x in (scaled, kept, largest)] == [5, 7, 4]
    assert params[2].grad is None

    params[0].grad = [np.nan, 0.0]
    with pytest.raises(RuntimeError, match="not finite"):
        optim.clip_grad_norm_(params, 1.0, error_if_nonfinite=True)
