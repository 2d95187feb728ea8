import numpy as np
import pytest

import plugrad as pg
from plugrad.optim import lr_scheduler

SCHEDULES = {
    "step": lambda s, opt: s.StepLR(opt, 3, 0.5),
    "multi-step": lambda s, opt: s.MultiStepLR(opt, [2, 7, 7]),
    "exponential": lambda s, opt: s.ExponentialLR(opt, 0.9),
    "linear": lambda s, opt: s.LinearLR(opt, 0.2, 0.8, 9),
    "linear to zero": lambda s, opt: s.LinearLR(opt, 1.0, 0.0, 9),
    "constant": lambda s, opt: s.ConstantLR(opt),
    "cosine": lambda s, opt: s.CosineAnnealingLR(opt, 8, 0.01),
    "lambda": lambda s, opt: s.LambdaLR(opt, [lambda n: 1 / (1 + n), lambda n: n]),
    "one-cycle": lambda s, opt: s.OneCycleLR(opt, 2.0, 20),
    "three-phase": lambda s, opt: s.OneCycleLR(
        opt, [1, 2], epochs=4, steps_per_epoch=5, anneal_strategy="linear", three_phase=True
    ),
    "sequential": lambda s, opt: s.SequentialLR(
        opt, [s.LinearLR(opt, 0.1), s.ConstantLR(opt), s.CosineAnnealingLR(opt, 9)], [4, 10]
    ),
    "plateau": lambda s, opt: s.ReduceLROnPlateau(opt, patience=1, cooldown=2, min_lr=[0, 0.01]),
    "plateau max": lambda s, opt: s.ReduceLROnPlateau(opt, "max", 0.5, 2, 0.3, "abs"),
}


def build(library, name):
    a, b = (library.ones(1, requires_grad=True) for _ in range(2))
    opt = library.optim.SGD([{"params": [a]}, {"params": [b], "lr": 0.5}], lr=0.1, momentum=0.9)
    return opt, SCHEDULES[name](library.optim.lr_scheduler, opt)


def follow(opt, schedule, steps):
    seen = []
    for step in steps:
        seen.append([group[key] for group in opt.param_groups for key in ("lr", "momentum")])
        assert schedule.get_last_lr() == seen[-1][::2]
        schedule.step(*[2 + np.cos(step / 2)] * ("Plateau" in type(schedule).__name__))
    return seen


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_follow_pytorch(name):
    torch = pytest.importorskip("torch")
    ours, theirs = (follow(*build(library, name), range(20)) for library in (pg, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_resume_exactly(name, tmp_path):
    first, second = build(pg, name), build(pg, name)
    follow(*first, range(6))
    pg.save({"states": [x.state_dict() for x in first]}, tmp_path / "run.safetensors")
    for x, state in zip(second, pg.load(tmp_path / "run.safetensors")["states"], strict=True):
        x.load_state_dict(state)
    assert follow(*second, range(6, 20)) == follow(*first, range(6, 20))


def test_mistakes_are_named():
    opt, schedule = build(pg, "one-cycle")
    with pytest.raises(pg.TraceError, match="outside the jitted function"):
        pg.jit(schedule.step)()
    assert schedule.last_epoch == 0
    for mistake, message in [
        (lambda: follow(opt, schedule, range(21)), "more than total_steps=20"),
        (lambda: lr_scheduler.StepLR(opt, 0), "step_size must be"),
        (lambda: lr_scheduler.LambdaLR(opt, [abs]), "1 values for 2 parameter groups"),
        (lambda: lr_scheduler.OneCycleLR(opt, 1.0), "needs total_steps"),
        (lambda: lr_scheduler.SequentialLR(opt, [schedule], [3]), "one milestone fewer"),
        (lambda: lr_scheduler.ReduceLROnPlateau(opt, "least"), "mode must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
