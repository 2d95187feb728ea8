import copy

import numpy as np
import pytest

import plugrad as pg
from plugrad.optim import swa_utils

RULES = {
    "mean": lambda s: {},
    "mean of buffers": lambda s: {"multi_avg_fn": s.get_swa_multi_avg_fn(), "use_buffers": True},
    "ema": lambda s: {"avg_fn": s.get_ema_avg_fn(0.75), "use_buffers": True},
    "ema of lists": lambda s: {"multi_avg_fn": s.get_ema_multi_avg_fn(0.75)},
    "own": lambda s: {"avg_fn": lambda average, current, n: (average * n + current) / (n + 2)},
}
BATCHES = np.random.default_rng(0).normal(size=(4, 5, 2)).astype(np.float32)


def network(library):
    model = library.nn.Sequential(library.nn.Linear(2, 2), library.nn.BatchNorm1d(2))
    start = {"0.weight": library.tensor(BATCHES[0, :2]), "0.bias": library.tensor(BATCHES[1, 0])}
    model.load_state_dict(start, strict=False)
    return model


def averaged(library, rule, wrap=lambda f: f):
    model, tools = network(library), library.optim.swa_utils
    average = tools.AveragedModel(model, **RULES[rule](tools))
    opt = library.optim.SGD(model.parameters(), lr=0.1)

    @wrap
    def step(x):
        opt.zero_grad()
        ((model(x) - x) ** 2).mean().backward()
        opt.step()
        average.update_parameters(model)

    for x in BATCHES:
        step(library.tensor(x))
    return average


def assert_same_state(ours, theirs):
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert list(ours) == list(theirs)
    for name, x in ours.items():
        np.testing.assert_allclose(x.numpy(), theirs[name].numpy(), 1e-5, 1e-6, err_msg=name)


@pytest.mark.extended
@pytest.mark.parametrize("rule", ["mean", "ema", "ema of lists", "own"])
def test_averages_follow_pytorch(maybe_jit, rule):
    assert_same_state(averaged(pg, rule, maybe_jit), averaged(pytest.importorskip("torch"), rule))


def test_the_mean_of_buffers(maybe_jit):
    model = network(pg)
    average = swa_utils.AveragedModel(model, **RULES["mean of buffers"](swa_utils))
    update, seen = maybe_jit(lambda: average.update_parameters(model)), []
    for x in BATCHES:
        model(pg.tensor(x))
        update()
        seen.append(model[1].running_mean.numpy())
    np.testing.assert_allclose(average.module[1].running_mean, np.mean(seen, 0), rtol=1e-5)


def test_batch_norm_is_recomputed_as_in_pytorch():
    torch = pytest.importorskip("torch")
    results = []
    for library in (pg, torch):
        average = averaged(library, "mean").eval()
        library.optim.swa_utils.update_bn([(library.tensor(x), 0) for x in BATCHES], average)
        assert not average.training and average.module[1].momentum == 0.1
        results.append(average)
    assert_same_state(*results)
    ours, theirs = (f(lib.tensor(BATCHES[0])) for f, lib in zip(results, (pg, torch), strict=True))
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), atol=1e-5)


def test_an_average_resumes(tmp_path):
    first, second, model = averaged(pg, "mean"), swa_utils.AveragedModel(network(pg)), network(pg)
    pg.save(first.state_dict(), tmp_path / "average.safetensors")
    second.load_state_dict(pg.load(tmp_path / "average.safetensors"))
    third = copy.deepcopy(second)
    for average in (first, second, third):
        average.update_parameters(model)
        assert average.n_averaged.item() == 5
        assert_same_state(average, first)
    with pytest.raises(ValueError, match="not those of the copy"):
        first.update_parameters(pg.nn.Linear(2, 3))


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("arguments", [(0.05,), (0.05, 4, "linear"), (2.0, 0)])
def test_swalr_follows_pytorch(arguments):
    def rates(library):
        opt = library.optim.SGD([library.ones(1, requires_grad=True)], lr=1.0)
        schedule = library.optim.swa_utils.SWALR(opt, *arguments)
        return [(opt.param_groups[0]["lr"], schedule.step())[0] for _ in range(13)]

    np.testing.assert_allclose(rates(pg), rates(pytest.importorskip("torch")), rtol=1e-12)
