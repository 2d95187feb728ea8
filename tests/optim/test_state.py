"""Writes to `opt.state` and `opt.param_groups` take effect, as in PyTorch, or raise."""

import collections
import copy

import numpy as np
import pytest

import plugrad as pg
from plugrad import optim
from plugrad.optim import Modular, modules as m


def assign(opt, a, b):
    opt.state[a]["exp_avg"] = a.detach() * 3


def assign_from_the_old(opt, a, b):
    for state in opt.state.values():
        for name, value in state.items():
            state[name] = value * 2


def augmented(opt, a, b):
    opt.state[a]["exp_avg"] *= 0.5
    opt.state[b]["step"] += 7


def in_place(opt, a, b):
    opt.state[a]["exp_avg"].zero_()
    opt.state[a]["exp_avg_sq"].data.mul_(9)
    opt.state[b]["exp_avg"][1] = 5.0
    opt.state[b]["step"].fill_(0)


def swap_tensors(opt, a, b):
    first, second = opt.state[a], opt.state[b]
    first["exp_avg"], second["exp_avg"] = second["exp_avg"], first["exp_avg"]


def swap_parameters(opt, a, b):
    opt.state[a], opt.state[b] = opt.state[b], opt.state[a]


def delete(opt, a, b):
    del opt.state[a]
    assert a not in opt.state and opt.state.get(a) is None and len(opt.state) == 1


def clear(opt, a, b):
    opt.state.clear()
    assert not opt.state and opt.state_dict()["state"] == {}


def take_out_and_put_back(opt, a, b):
    held = opt.state[a]
    del opt.state[a]
    held["exp_avg"] = held["exp_avg"] * -1
    opt.state[a] = held


def replace_all_and_restore(opt, a, b):
    held, opt.state = opt.state, collections.defaultdict(dict)
    assert not opt.state
    del held[b]
    opt.state = held


def setdefault(opt, a, b):
    opt.state.setdefault(a, {})["exp_avg"].add_(1)
    assert opt.state.pop(b)["step"].item() == 2
    opt.state.setdefault(b, copy.deepcopy(opt.state[a]))


def change_groups(opt, a, b):
    opt.param_groups[0].update(lr=0.3, betas=(0.5, 0.6), weight_decay=0.1, maximize=True)


WRITES = [
    assign,
    assign_from_the_old,
    augmented,
    in_place,
    swap_tensors,
    swap_parameters,
    delete,
    clear,
    take_out_and_put_back,
    replace_all_and_restore,
    setdefault,
    change_groups,
    lambda opt, a, b: opt.state[b].clear(),
    lambda opt, a, b: opt.state[a].update(exp_avg=b.detach() * 1, exp_avg_sq=b.detach() ** 2),
    lambda opt, a, b: opt.state.update({a: {k: v.clone() for k, v in opt.state[b].items()}}),
    lambda opt, a, b: setattr(opt, "state", collections.defaultdict(dict)),
]


def problem(library, wrap=lambda step: step, kind="Adam", **options):
    a, b = (library.tensor(np.array(x), requires_grad=True) for x in ([1.0, -2.0], [0.5, 3.0]))
    opt = getattr(library.optim, kind)([a, b], lr=0.1, **options)

    @wrap
    def step():
        opt.zero_grad()
        (a * a * b + b * b).sum().backward()
        opt.step()

    return opt, a, b, step


def after(write, library, wrap=lambda step: step):
    opt, a, b, step = problem(library, wrap)
    step(), step()
    write(opt, a, b)
    step(), step()
    return a.tolist() + b.tolist() + [opt.state[p]["step"].item() for p in (a, b)]


@pytest.mark.extended
@pytest.mark.parametrize("write", [assign, in_place, clear])
def test_writes_work_on_every_backend(backend, maybe_jit, write):
    test_a_write_does_what_it_does_in_pytorch(maybe_jit, write)


@pytest.mark.parametrize("write", WRITES)
def test_a_write_does_what_it_does_in_pytorch(maybe_jit, write):
    torch = pytest.importorskip("torch")
    expected = after(write, torch)
    assert expected != after(lambda *_: None, torch)
    np.testing.assert_allclose(after(write, pg, maybe_jit), expected, rtol=1e-12)


@pytest.mark.filterwarnings("ignore:jit")
@pytest.mark.parametrize("write", [assign, assign_from_the_old, augmented, in_place, WRITES[-1]])
def test_a_write_inside_jit_happens_on_every_call(write):
    def run(wrap):
        opt, a, b, step = problem(pg)
        step()
        both = wrap(lambda: (step(), write(opt, a, b), step())[0])
        for _ in range(3):
            both()
        return a.tolist() + b.tolist()

    np.testing.assert_allclose(run(pg.jit), run(lambda f: f), rtol=1e-12)


def test_tensors_stay_live_and_writes_to_them_recompile_nothing():
    traces = []
    opt, a, _, step = problem(
        pg, lambda f: pg.jit(lambda: (pg.while_tracing(traces.append, 1), f())[1])
    )
    step(), step()
    mean, count, saved = opt.state[a]["exp_avg"], opt.state[a]["step"], opt.state_dict()
    step()
    before = len(traces)
    for _ in range(3):
        mean.zero_()
        opt.state[a]["exp_avg_sq"] = pg.ones(2)
        step()
    np.testing.assert_allclose(mean.numpy(), 0.1 * a.grad.numpy())
    assert (count.item(), len(traces)) == (6, before)
    opt.load_state_dict(saved)
    assert count.item() == 2


def test_replacing_state_at_every_eager_step():
    torch = pytest.importorskip("torch")

    def run(library):
        opt, a, b, step = problem(library)
        for number in range(9):
            step()
            if number < 6:
                opt.state[a]["exp_avg"] = opt.state[a]["exp_avg"] * 0.5
        return a.tolist() + b.tolist()

    np.testing.assert_allclose(run(pg), run(torch), rtol=1e-12)


def test_a_buffer_can_be_set_before_the_first_step_and_unset(maybe_jit):
    w = pg.zeros((), requires_grad=True)
    opt = optim.SGD([w], lr=1.0, momentum=0.5)
    w.grad, step = 1.0, maybe_jit(opt.step)
    assert opt.state[w] == {} and w not in opt.state
    opt.state[w]["momentum_buffer"] = 4
    step()
    assert w.item() == -3
    opt.state[w]["momentum_buffer"] = None
    step()
    assert w.item() == -4


def test_state_of_no_one_parameter_is_cleared_and_restored_too():
    def run(change):
        a, b = (pg.tensor([x, 2.0], requires_grad=True) for x in (1.0, -3.0))
        opt = Modular([a, b], m.LBFGS(3), m.LR(0.1))
        opt.minimize(lambda: (a**4 + a * b + b**4).sum(), steps=3)
        opt = change(opt) or opt
        opt.minimize(lambda: (a**4 + a * b + b**4).sum(), steps=2)
        return a.tolist()

    def clear_and_restore(opt):
        held = dict(opt.state)
        opt.state.clear()
        opt.state.update(held)

    afresh = run(lambda opt: Modular(opt.param_groups[0]["params"], m.LBFGS(3), m.LR(0.1)))
    assert run(lambda opt: opt.state.clear()) == afresh
    assert run(clear_and_restore) == run(lambda opt: None) != afresh


def test_writes_that_cannot_take_effect_raise_and_change_nothing():
    opt, a, b, step = problem(pg)
    step()
    before = repr(opt.state_dict())
    for write, error, message in [
        (lambda: opt.state[a].update(exp_avg=pg.ones(3)), ValueError, r"shape \(3,\)"),
        (lambda: opt.state[a].update(mean=a), KeyError, "keeps no 'mean'"),
        (lambda: opt.state.update({pg.ones(2): {}}), KeyError, "optimizer's parameters"),
        (lambda: opt.state.update({a: 1}), TypeError, "must be a dict"),
        (lambda: setattr(opt, "state", {a: {}, b: {"step": [1, 2]}}), ValueError, "shape"),
        (lambda: setattr(opt, "param_groups", []), AttributeError, "param_groups"),
        (lambda: opt.param_groups[0].update(params=[a]), TypeError, "add_param_group"),
        (lambda: opt.param_groups[0].pop("eps"), TypeError, "cannot do without"),
    ]:
        with pytest.raises(error, match=message):
            write()
    assert repr(opt.state_dict()) == before


def test_the_list_of_groups(maybe_jit):
    a, b = (pg.zeros((), requires_grad=True) for _ in range(2))
    opt = optim.SGD([{"params": a}, {"params": b}], lr=1.0)
    a.grad, b.grad, step = 1.0, 1.0, maybe_jit(opt.step)
    step()
    opt.param_groups.pop()
    step()
    assert (a.item(), b.item()) == (-2, -1)
    opt.param_groups.append({"params": [b], "lr": 1.0})
    with pytest.raises(TypeError, match="add_param_group"):
        step()


def test_options_that_would_be_ignored_say_so():
    w = pg.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="does not reach WeightDecay"):
        Modular([{"params": w, "weight_decay": 0}], m.WeightDecay(0.1))
    opt = Modular([w], m.WeightDecay(0.1))
    saved = {"state": {}, "param_groups": [{"params": [0], "lr": 0.5, "weight_decay": 0}]}
    with pytest.warns(UserWarning, match="does not reach WeightDecay"):
        opt.load_state_dict(saved)
    assert opt.state_dict()["param_groups"] == [{"params": [0], "lr": 0.5}]
    opt = optim.LBFGS([w], max_iter=1, history_size=2)
    opt.minimize(lambda: (w**4).sum())
    opt.param_groups[0]["history_size"] = 5
    with pytest.raises(ValueError, match=r"opt.state.clear\(\)"):
        opt.minimize(lambda: (w**4).sum())
    opt.state.clear()
    opt.minimize(lambda: (w**4).sum())
    assert opt.state[w]["s_history"].shape == (5, 2)


def test_a_wrapper_passes_the_assignment_on():
    opt, _, _, step = problem(pg)
    step()
    optim.distributed.DataParallel(opt).state = {}
    assert not opt.state
