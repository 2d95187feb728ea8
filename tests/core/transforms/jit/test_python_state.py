"""A jitted function never uses a stale closure variable, global or attribute."""

import collections
import dataclasses
import gc
import pickle
import types

import numpy as np
import pytest

import plugrad as pg
from plugrad._internal import Guarded, guard

SCALE = 2


def test_a_closure_variable_is_guarded():
    scale = 2.0
    f = pg.jit(lambda x: x * scale)
    assert f(1.0).item() == 2
    scale = pg.tensor(3.0)
    assert f(1.0).item() == 3
    scale = pg.tensor(4.0)
    assert f(1.0).item() == 4


def scaled(x):
    return x * SCALE


def test_a_global_of_a_callee_is_guarded(monkeypatch):
    f = pg.jit(pg.grad(lambda x: scaled(x)))
    assert f(1.0).item() == 2
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert f(1.0).item() == 5


def test_attributes_items_and_arrays_are_guarded():
    config = types.SimpleNamespace(options={"terms": [1.0]}, array=np.zeros(1))
    f = pg.jit(lambda x: x * sum(config.options["terms"]) + config.array)
    results = [f(1.0).item()]
    config.options["terms"].append(2.0)
    results.append(f(1.0).item())
    config.options["terms"][0] = 5.0
    results.append(f(1.0).item())
    config.array[0] = 10
    assert [*results, f(1.0).item()] == [1, 3, 7, 17]


def test_sets_deques_and_new_attributes_are_guarded():
    class Config:
        scale = 1

    flags, recent, config = {"a"}, collections.deque([1], maxlen=1), Config()
    f = pg.jit(lambda x: x * config.scale * recent[0] + ("b" in flags))
    changes = [
        lambda: None,
        lambda: flags.symmetric_difference_update("ab"),
        lambda: recent.append(3),
    ]
    changes.append(lambda: setattr(config, "scale", 2))
    assert [change() or f(1.0).item() for change in changes] == [1, 2, 4, 7]


def test_a_returned_numpy_array_is_fresh():
    f = pg.jit(lambda: np.zeros(1))
    f()[0] = 1
    assert f()[0] == 0


def test_self_is_guarded_for_each_instance():
    @dataclasses.dataclass
    class Model:
        w: float

        @pg.jit
        def __call__(self, x):
            return x * self.w

    a, b = Model(2), Model(3)
    assert [a(1.0).item(), b(1.0).item()] == [2, 3]
    a.w = 5
    assert [a(1.0).item(), b(1.0).item()] == [5, 3]


def hidden(value):
    """A getter that leads the guards nowhere."""
    return lambda: pg.while_tracing(lambda: value)


def test_a_guarded_object_is_found_when_it_is_used():
    class Layer(Guarded):
        sign = None

        def __call__(self, x):
            guard(self)
            return x * self.sign

    layer = Layer()
    get = hidden(layer)
    f = pg.jit(lambda x: get()(x))
    for layer.sign in (1, -1):
        assert f(1.0).item() == layer.sign


def test_check_mode_finds_state_that_the_guards_miss(tmp_path):
    file = tmp_path / "scale"
    file.write_text("1")
    f = pg.jit(lambda x: x * int(pg.while_tracing(file.read_text)), check=True)
    assert [f(1.0).item(), f(2.0).item()] == [1, 2]
    file.write_text("2")
    with pytest.raises(pg.TraceError, match="does not guard"):
        f(1.0)


def test_python_state_that_the_function_changes_and_uses_is_never_stale():
    step, box, queue, history = 0, [0], [3, 2, 1], []

    def counts(x):
        nonlocal step
        step = (now := step + 1)
        return x * now

    def counts_in_a_list(x):
        box[0] += 1
        return x * box[0]

    def logs(x):
        history.append(1)
        return x * len(history)

    for function in (counts, counts_in_a_list, logs, lambda x: x * queue.pop()):
        f = pg.jit(function)
        with pytest.warns(UserWarning, match="uncompiled, because it changes"):
            assert [f(1.0).item() for _ in range(3)] == [1, 2, 3]


def test_an_inner_jit_that_closes_over_traced_tensors_does_not_stop_reuse(counted):
    f = counted(lambda x: pg.jit(lambda y: y * x)(x + 1))
    assert ([f(2.0).item(), f(3.0).item()], f.traces) == ([6, 12], 1)


def test_a_jitted_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(pg.jit(scaled)))(1.0).item() == 2


def test_finalizers_of_older_garbage_are_no_part_of_a_trace(counted):
    closed = {"files": 0}

    class File:
        def __del__(self):
            closed["files"] = closed["files"] + 1

    def busy(x):
        return x * len([[] for _ in range(10_000)])  # enough objects to start a collection

    step, thresholds = counted(busy), gc.get_threshold()
    gc.collect()
    gc.set_threshold(5000)
    try:
        garbage = File()
        garbage.itself = garbage
        del garbage
        step(1.0), step(1.0)
    finally:
        gc.set_threshold(*thresholds)
    assert step.traces == 1
