"""The presets, against PyTorch and against their papers."""

import inspect

import numpy as np
import pytest

import plugrad as pg
from plugrad import optim
from plugrad.optim import lr_scheduler

CASES = [
    ("SGD", {}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"weight_decay": 0.3, "amsgrad": True, "maximize": True, "foreach": False}),
    ("Adagrad", {"lr": 0.2, "lr_decay": 0.1, "initial_accumulator_value": 0.5, "eps": 1e-2}),
    ("Adagrad", {"weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"alpha": 0.9, "eps": 0.1, "momentum": 0.5, "centered": True}),
    ("RMSprop", {"weight_decay": 0.1, "maximize": True}),
    ("Rprop", {}),
    ("Rprop", {"lr": 0.1, "etas": (0.3, 1.5), "step_sizes": (1e-3, 0.2), "maximize": True}),
]
NEWER = [
    ("Adadelta", {"rho": 0.8, "eps": 1e-3, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("NAdam", {"momentum_decay": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"lr": 0.05, "betas": (0.8, 0.9), "weight_decay": 0.1}),
    ("RAdam", {"betas": (0.8, 0.6), "maximize": True}),  # never long enough to be rectified
    ("Adafactor", {"lr": 0.2, "eps": (0.9, 0.5), "d": 1.1, "weight_decay": 0.1}),
    ("ASGD", {"lambd": 0.1, "t0": 5, "weight_decay": 0.1}),
]
SHAPES = [(2, 3), ()]


def run(library, cases, wrap, gradients, dtype="float64", absent=lambda step: False):
    """Step every case on its own copy of the parameters, and return the whole trajectory."""
    starts = [np.asarray(grad[0], dtype) for grad in gradients]
    params = [[library.tensor(x, requires_grad=True) for x in starts] for _ in cases]
    pairs = list(zip(cases, params, strict=True))
    optimizers = [getattr(library.optim, name)(own, **options) for (name, options), own in pairs]

    @wrap
    def step(noise, skip):
        for opt, own in zip(optimizers, params, strict=True):
            for param, x in zip(own, noise, strict=True):
                param.grad = x + 0.5 * param.detach()
            if skip:
                own[0].grad = None
            opt.step()

    trajectory = []
    for i in range(len(gradients[0])):
        step([library.tensor(np.asarray(grad[i], dtype)) for grad in gradients], absent(i))
        flat = [p.detach().numpy().ravel() for own in params for p in own]
        trajectory.append(np.concatenate(flat))
    return np.array(trajectory)


def noise(steps):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(steps, *shape)) for shape in SHAPES]


def eager(function):
    return function


@pytest.fixture
def torch():
    """PyTorch, keeping the scalars of its state in float64 as we do."""
    torch = pytest.importorskip("torch")
    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("cases", "steps"),
    [
        pytest.param(CASES, 100, id="usual"),
        pytest.param(NEWER, 42, id="newer", marks=pytest.mark.extended),
    ],
)
def test_trajectories_follow_pytorch(backend, maybe_jit, torch, cases, steps):
    def absent(step):  # from the start, and again later: its step count falls behind
        return step in (0, 1, 40)

    ours = run(pg, cases, maybe_jit, noise(steps), absent=absent)
    theirs = run(torch, cases, eager, noise(steps), absent=absent)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("name", "options"), NEWER)
def test_state_passes_through_a_file_and_on_to_pytorch(torch, name, options, tmp_path):
    def descend(opt, library, steps):
        params = opt.param_groups[0]["params"]
        for _ in range(steps):
            opt.zero_grad()
            sum((library.sin(3 * p) * p).sum() for p in params).backward()
            opt.step()
        return np.concatenate([p.detach().numpy().ravel() for p in params])

    def build(library, values):
        params = [library.tensor(np.array(x), requires_grad=True) for x in values]
        return getattr(library.optim, name)(params, **options)

    first = build(pg, [noise(2)[0], noise(3)[1]])
    descend(first, pg, 7)
    pg.save(first.state_dict(), tmp_path / "opt.safetensors")
    saved, values = pg.load(tmp_path / "opt.safetensors"), first.param_groups[0]["params"]
    second, theirs = (build(library, [p.numpy() for p in values]) for library in (pg, torch))
    second.load_state_dict(saved)
    state = pg.tree_map(lambda x: torch.tensor(x.numpy()), saved["state"])
    theirs.load_state_dict(theirs.state_dict() | {"state": state})

    expected = descend(first, pg, 3)
    assert descend(second, pg, 3).tolist() == expected.tolist()
    np.testing.assert_allclose(descend(theirs, torch, 3), expected, rtol=1e-11)
    for index, slots in theirs.state_dict()["state"].items():
        assert slots.keys() == second.state_dict()["state"][index].keys()
        for key, x in slots.items():
            np.testing.assert_allclose(second.state_dict()["state"][index][key], x, rtol=1e-10)


def test_complex_parameters_follow_pytorch(backend):
    torch = pytest.importorskip("torch")
    gradients = [x + 1j * x[::-1] for x in noise(10)]
    cases = [CASES[4]]
    ours, theirs = (run(lib, cases, eager, gradients, "complex128") for lib in (pg, torch))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10)


def test_pytorchs_arguments_are_ours_too(torch):
    """The same positions and the same defaults, so none is refused at its default."""
    pairs = [
        (optim, torch.optim),
        (optim, torch.nn.utils),
        (lr_scheduler, torch.optim.lr_scheduler),
    ]
    pairs += [(optim.swa_utils, torch.optim.swa_utils)]
    compared = 0
    for ours, theirs in pairs:
        for name in sorted(set(ours.__all__) & set(dir(theirs)) - {"Optimizer"}):
            if callable(getattr(ours, name)):
                own, their = (
                    inspect.signature(getattr(x, name)).parameters for x in (ours, theirs)
                )
                for position, (key, expected) in enumerate(their.items()):
                    assert own[key].default == expected.default, (name, key)
                    if expected.kind is expected.POSITIONAL_OR_KEYWORD:
                        assert (list(own)[position], own[key].kind) == (key, expected.kind), name
                compared += 1
    assert compared >= 40


def test_lion_follows_its_paper(backend):
    gradients = noise(10)[:1]
    x, average = gradients[0][0], 0
    for extra in gradients[0]:
        grad = extra + 0.5 * x
        x = x - 0.01 * (np.sign(0.9 * average + 0.1 * grad) + 0.2 * x)
        average = 0.99 * average + 0.01 * grad
    ours = run(pg, [("Lion", {"lr": 0.01, "weight_decay": 0.2})], eager, gradients)
    np.testing.assert_allclose(ours[-1], x.ravel(), rtol=1e-12)


def test_muon_follows_its_paper(backend):
    gradients = np.random.default_rng(0).normal(size=(4, 5, 3))
    x, average = gradients[0], 0
    for extra in gradients:
        grad = extra + 0.5 * x
        average = 0.95 * average + 0.05 * grad
        left, values, right = np.linalg.svd(0.05 * grad + 0.95 * average, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        x = x - 0.02 * ((left * values) @ right * np.sqrt(5 / 3) + 0.1 * x)
    ours = run(pg, [("Muon", {"lr": 0.02})], eager, [gradients])
    np.testing.assert_allclose(ours[-1], x.ravel(), rtol=1e-10)


def test_lbfgs_follows_pytorch(backend):
    torch = pytest.importorskip("torch")

    def fit(library):
        x = library.tensor(np.array([1.0, -2.0, 0.5]), requires_grad=True)
        opt = library.optim.LBFGS([x], lr=0.5, max_iter=4, history_size=3)

        def closure():
            opt.zero_grad()
            loss = (x**4).sum() + (x.sum() - 1) ** 2
            loss.backward()
            return loss

        return [opt.step(closure).item() for _ in range(3)] + x.tolist()

    np.testing.assert_allclose(fit(pg), fit(torch), rtol=1e-9)


def test_one_cycle_with_groups_follows_pytorch(backend, maybe_jit):
    torch = pytest.importorskip("torch")
    traces = []

    def fit(library, schedules, wrap):
        a, b = (library.tensor(np.array([1.0, -2.0]), requires_grad=True) for _ in range(2))
        opt = library.optim.AdamW([{"params": [a]}, {"params": b, "weight_decay": 0.5}])
        schedule = schedules.OneCycleLR(opt, [0.1, 0.3], total_steps=20)

        @wrap
        def step():
            pg.while_tracing(traces.append, library)
            opt.zero_grad()
            (a * a * b * b).sum().backward()
            opt.step()

        for _ in range(20):
            step()
            schedule.step()
        return a.tolist() + b.tolist()

    expected = fit(torch, torch.optim.lr_scheduler, eager)
    np.testing.assert_allclose(fit(pg, lr_scheduler, maybe_jit), expected, rtol=1e-10)
    assert traces.count(pg) == (1 if maybe_jit is pg.jit else 20)


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        (optim.SGD, {"lr": -1}, "lr must be finite and at least 0"),
        (optim.SGD, {"lr": float("nan")}, "lr must be finite"),
        (optim.SGD, {"lr": "0.1"}, "lr must be a number"),
        (optim.SGD, {"momentum": -0.1}, "momentum must be"),
        (optim.SGD, {"nesterov": True}, "nesterov needs a momentum"),
        (optim.SGD, {"learning_rate": 1}, "unexpected keyword argument 'learning_rate'"),
        (optim.Adam, {"betas": (0.9, 1.0)}, r"betas\[1\] must be at least 0 and less than 1"),
        (optim.Adam, {"betas": 0.9}, "betas must be a pair"),
        (optim.Adam, {"differentiable": True}, "init and update"),
        (optim.AdamW, {"weight_decay": -1}, "weight_decay must be"),
        (optim.Adagrad, {"lr_decay": -1}, "lr_decay must be"),
        (optim.RMSprop, {"eps": -1}, "eps must be"),
        (optim.Rprop, {"etas": (1.2, 0.5)}, "etas must be"),
        (optim.Adafactor, {"beta2_decay": 0.8}, "beta2_decay must be at most 0"),
        (optim.Adafactor, {"d": 0.5}, "d must be at least 1"),
        (optim.Adadelta, {"rho": 2}, "rho must be"),
        (optim.Muon, {}, "Muon is for matrices"),
        (optim.LBFGS, {"line_search_fn": "wolfe"}, "strong_wolfe"),
    ],
)
def test_bad_hyperparameters(preset, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        preset([pg.ones(2, requires_grad=True)], **options)
