"""A backend whose widest float is float32, as on a Mac's GPU."""

import numpy as np
import pytest

import plugrad as pg
from plugrad import optim
from plugrad.backends.array_api import ArrayAPIBackend
from plugrad.optim import Modular, lr_scheduler, modules as m


@pytest.fixture(autouse=True)
def narrow_backend(plug_in):
    backend = ArrayAPIBackend("narrow", np)
    del backend.dtypes[pg.float64], backend.dtypes[pg.complex128]
    plug_in(plugrad_backends=lambda: [pg.extend.BackendOffer("narrow", lambda: backend)])


NAMES = "SGD ASGD Adam AdamW Adamax NAdam RAdam SparseAdam Adagrad Adadelta Adafactor RMSprop Rprop"
OPTIMIZERS = {
    **{name: getattr(optim, name) for name in [*NAMES.split(), "Lion", "Muon"]},
    "gates": lambda p: Modular(p, m.SkipNonFinite(), m.Accumulate(2), m.EMA(0.9, True), m.LR(0.1)),
    "lbfgs": lambda p: Modular(p, m.LBFGS(), m.StrongWolfe()),
    "newton": lambda p: Modular(p, m.NewtonCG(), m.Backtracking()),
    "levenberg": lambda p: Modular(p, m.LevenbergMarquardt()),
    "spsa": lambda p: Modular(p, m.SPSA(h=0.1), m.ClipNorm(1.0), m.Cautious(), m.LR(0.1)),
}
START = np.float32([[0.5, -0.25], [0.125, 1.0]])


def descend(opt, steps, wrap=lambda f: f):
    (x,) = opt.param_groups[0]["params"]
    total = (lambda r: r) if "Levenberg" in repr(opt) else (lambda r: (r * r).sum())
    step = wrap(lambda: opt.minimize(lambda: total(pg.exp(x) - 2)))
    for _ in range(steps):
        step()
    return x.numpy() - START


def weight(backend):
    return pg.tensor(START, requires_grad=True, backend=backend)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_takes_the_same_steps(name, maybe_jit):
    expected = descend(OPTIMIZERS[name]([weight("numpy")]), 7)
    with pg.use_backend("narrow"):
        moved = descend(OPTIMIZERS[name]([weight("narrow")]), 7, maybe_jit)
    np.testing.assert_allclose(moved, expected, rtol=2e-5, atol=2e-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda opt: lr_scheduler.ExponentialLR(opt, 0.9),
        lambda opt: lr_scheduler.OneCycleLR(opt, 1, 99),
    ],
)
def test_schedules_do_not_gather_rounding(make):
    def options(backend):
        opt = optim.Adam([weight(backend)], lr=0.1)
        schedule = make(opt)
        for _ in range(50):
            schedule.step()
        return opt.state_dict()["param_groups"]

    assert options("narrow") == options("numpy")


def test_a_run_moves_over_by_a_checkpoint_or_by_its_parameters(tmp_path):
    first, moving = (optim.Adam([weight("numpy")], lr=0.1) for _ in range(2))
    descend(first, 3), descend(moving, 3)
    pg.save([first.param_groups[0]["params"][0], first.state_dict()], tmp_path / "run")
    expected = descend(first, 3)

    x, state = pg.load(tmp_path / "run", backend="narrow")
    assert (x.backend, state["state"][0]["step"].dtype) == ("narrow", pg.float64)
    resumed = optim.Adam([x.requires_grad_()])
    resumed.load_state_dict(state)
    (x,) = moving.param_groups[0]["params"]
    x.data = x.data.to("narrow")
    for opt in (resumed, moving):
        np.testing.assert_allclose(descend(opt, 3), expected, rtol=1e-5)
