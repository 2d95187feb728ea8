import copy
import functools
import types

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
    "polynomial": lambda s, opt: s.PolynomialLR(opt, 12, 2.0),
    "multiplicative": lambda s, opt: s.MultiplicativeLR(opt, lambda n: 1 - 1 / (n + 3)),
    "cyclic": lambda s, opt: s.CyclicLR(opt, [0.01, 0.02], 0.3, 3),
    "cyclic halving": lambda s, opt: s.CyclicLR(opt, 0.01, [0.3, 0.4], 2, 5, "triangular2"),
    "cyclic decay": lambda s, opt: s.CyclicLR(opt, 0.01, 0.3, 4, mode="exp_range", gamma=0.9),
    "cyclic function": lambda s, opt: s.CyclicLR(
        opt, 0.01, 0.3, 2, scale_fn=lambda n: 1 / n, cycle_momentum=False
    ),
    "restarts": lambda s, opt: s.CosineAnnealingWarmRestarts(opt, 4),
    "growing restarts": lambda s, opt: s.CosineAnnealingWarmRestarts(opt, 2, 3, 0.01),
    "chained": lambda s, opt: s.ChainedScheduler([s.LinearLR(opt), s.ExponentialLR(opt, 0.9)]),
    "plateau": lambda s, opt: s.ReduceLROnPlateau(opt, patience=1, cooldown=2, min_lr=[0, 0.01]),
    "plateau max": lambda s, opt: s.ReduceLROnPlateau(opt, "max", 0.5, 2, 0.3, "abs"),
}


BY_STEP = [name for name in SCHEDULES if "plateau" not in name]


def optimizer(library=pg):
    a, b = (library.ones(1, requires_grad=True) for _ in range(2))
    return library.optim.SGD([{"params": [a]}, {"params": [b], "lr": 0.5}], lr=0.1, momentum=0.9)


def build(library, name):
    opt = optimizer(library)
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


def resuming_at(last_epoch):
    """The schedules, each of which will be given `last_epoch`."""
    kinds = {name: getattr(lr_scheduler, name) for name in lr_scheduler.__all__}
    resuming = {name: functools.partial(x, last_epoch=last_epoch) for name, x in kinds.items()}
    return types.SimpleNamespace(**resuming | {"ChainedScheduler": kinds["ChainedScheduler"]})


def loaded(state):
    opt = optimizer()
    opt.load_state_dict(state)
    return opt


def by_last_epoch(name, steps, before, after, saved):
    opt = loaded(after)
    return opt, SCHEDULES[name](resuming_at(steps - 1), opt)


def by_last_epoch_saved_before_the_step(name, steps, before, after, saved):
    return by_last_epoch(name, steps, None, before, saved)


def built_after_the_optimizer_is_loaded(name, steps, before, after, saved):
    opt = loaded(after)
    schedule = SCHEDULES[name](lr_scheduler, opt)
    schedule.load_state_dict(saved)
    return opt, schedule


def by_the_schedule_alone(name, steps, before, after, saved):
    opt, schedule = build(pg, name)
    schedule.load_state_dict(saved)
    return opt, schedule


def loaded_before_the_optimizer(name, steps, before, after, saved):
    opt, schedule = by_the_schedule_alone(name, steps, before, after, saved)
    opt.load_state_dict(after)
    return opt, schedule


def by_a_jump(name, steps, before, after, saved):
    opt, schedule = build(pg, name)
    schedule.step(steps)
    return opt, schedule


WAYS = [
    by_last_epoch,
    by_last_epoch_saved_before_the_step,
    built_after_the_optimizer_is_loaded,
    by_the_schedule_alone,
    loaded_before_the_optimizer,
    by_a_jump,
]
UNKNOWABLE = {  # nothing says what the rate was, or how many schedules had changed it
    ("multiplicative", by_last_epoch_saved_before_the_step),
    ("multiplicative", by_a_jump),
    ("chained", by_last_epoch_saved_before_the_step),
}


@pytest.mark.parametrize("name", BY_STEP)
def test_every_way_to_resume_continues_the_unbroken_run(name):
    unbroken = follow(*build(pg, name), range(13))
    opt, schedule = build(pg, name)
    for steps in range(1, 11):
        before = opt.state_dict()
        schedule.step()
        for way in WAYS if steps in (1, 3, 5, 7, 10) else ():
            if (name, way) not in UNKNOWABLE:
                resumed = way(name, steps, before, opt.state_dict(), schedule.state_dict())
                np.testing.assert_allclose(
                    follow(*resumed, range(3)),
                    unbroken[steps : steps + 3],
                    rtol=1e-12,
                    atol=1e-15,
                    err_msg=f"{way.__name__} at step {steps}",
                )
    assert follow(*copy.deepcopy((opt, schedule)), range(3)) == unbroken[10:]


def test_a_rate_set_by_hand_survives_resuming():
    opt, schedule = build(pg, "exponential")
    schedule.step()
    opt.param_groups[0]["lr"] = 0.007
    for way in (by_last_epoch, built_after_the_optimizer_is_loaded, loaded_before_the_optimizer):
        resumed, _ = way("exponential", 1, None, opt.state_dict(), schedule.state_dict())
        assert resumed.param_groups[0]["lr"] == 0.007


def test_a_callable_object_resumes_with_its_numbers():
    class Decay:
        def __init__(self, gamma):
            self.gamma = gamma

        def __call__(self, step):
            return self.gamma**step

    first, second = (lr_scheduler.LambdaLR(optimizer(), Decay(gamma)) for gamma in (0.5, 1.0))
    second.load_state_dict(first.state_dict())
    second.step()
    assert second.get_last_lr() == [0.05, 0.25]


def test_warm_restarts_take_fractions_of_an_epoch():
    torch = pytest.importorskip("torch")
    (_, ours), (_, theirs) = (build(library, "growing restarts") for library in (pg, torch))
    for epoch in [0.25, 1.75, None, 2, 7.5, 8, 25.9]:
        ours.step(epoch), theirs.step(epoch)
        assert ours.get_last_lr() == pytest.approx(theirs.get_last_lr(), rel=1e-12)
        assert (ours.last_epoch, ours.T_cur, ours.T_i) == pytest.approx(
            (theirs.last_epoch, theirs.T_cur, theirs.T_i)
        )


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


def test_a_multiplicative_schedule_jumps_to_the_product_of_its_factors():
    opt = pg.optim.SGD([pg.ones(1, requires_grad=True)], lr=2.0)
    schedule = pg.optim.lr_scheduler.MultiplicativeLR(opt, lambda n: n / (n + 1))
    for step in (7, 3, 0):
        schedule.step(step)
        assert opt.param_groups[0]["lr"] == pytest.approx(2 / (step + 1), rel=1e-14)
