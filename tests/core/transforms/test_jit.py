"""A named test for each way in which a tracing compiler can go wrong."""

import collections
import dataclasses
import functools
import pickle
import threading
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.extend import Guarded, assign, eagerly, guard

SCALE = 2


class Counted:
    """A jitted function that knows how often it was traced."""

    def __init__(self, function, **options):
        self.traces = 0

        @functools.wraps(function)
        def counted(*args, **kwargs):
            self.traces += 1
            return function(*args, **kwargs)

        self.call = pg.jit(counted, **options)

    def __call__(self, *args, **kwargs):
        return self.call(*args, **kwargs)


def leaf(data):
    return pg.tensor(data, requires_grad=True)


# When it traces


def test_tensors_arrays_and_floats_are_run_time_inputs(backend):
    f = Counted(lambda x, y, rate: (x + y) * rate)
    for i in range(3):
        assert f(pg.asarray([float(i)]), np.array([i]), i / 2).tolist() == [i * i]
    assert f.traces == 1


def test_shapes_dtypes_ints_and_strings_are_part_of_the_key():
    f = Counted(lambda x, n=1, mode="": x * n * (-1 if mode else 1))
    x = pg.ones(1)
    calls = [(x,), (pg.ones(2),), (pg.ones(1, pg.float32),), (x, 2), (x, True), (x, 2, "minus")]
    for _ in range(2):
        assert [f(*args).sum().item() for args in calls] == [1, 2, 1, 2, 1, -2]
    assert f.traces == len(calls)


def test_an_object_that_cannot_be_hashed_is_keyed_by_identity():
    batch = dataclasses.make_dataclass("Batch", ["x"], frozen=True)
    f = pg.jit(lambda b: pg.asarray(b.x).sum())
    assert [f(batch(np.ones(n))).item() for n in (1, 2)] == [1, 2]


def test_a_static_float_can_be_branched_on_however_it_is_passed():
    f = pg.jit(lambda x, p: x if p > 0.5 else -x, static_argnames="p")
    assert [f(1.0, 0.9).item(), f(1.0, p=0.1).item()] == [1, -1]


def test_a_float_argument_does_not_widen_float32():
    assert pg.jit(lambda x, rate: x * (1 - rate))(pg.ones(1, pg.float32), 0.1).dtype == pg.float32


def test_the_default_backend_and_dtype_are_guarded(backend):
    f = pg.jit(lambda: pg.ones(1))
    with pg.use_backend("numpy"):
        assert f().backend == "numpy"
    assert f().backend == backend
    pg.set_default_dtype(pg.float32)
    try:
        assert f().dtype == pg.float32
    finally:
        pg.set_default_dtype(pg.float64)


def test_grad_mode_and_requires_grad_are_guarded():
    w = leaf(1.0)
    f = pg.jit(lambda x: x * w)
    with pg.no_grad():
        assert not f(1.0).requires_grad
    assert f(1.0).requires_grad
    w.requires_grad = False
    assert not f(1.0).requires_grad


def test_many_traces_warn_and_the_cache_is_bounded():
    f = Counted(lambda x, n: x * n)
    with pytest.warns(UserWarning, match="traced 10 times"):
        for n in range(70):
            f(1.0, n)
    f(1.0, 69), f(1.0, 0)
    assert f.traces == 71


# Python state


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


def test_changing_a_container_argument_warns():
    with pytest.warns(UserWarning, match="given a copy"):
        pg.jit(lambda state: state.update(x=state["x"] + 1))({"x": 1.0})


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
    return functools.partial(next, iter(lambda: value, None))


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


def test_check_mode_finds_state_that_the_guards_miss():
    state = [1]
    get = hidden(state)
    f = pg.jit(lambda x: x * get()[0], check=True)
    assert [f(1.0).item(), f(2.0).item()] == [1, 2]
    state[0] = 2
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
        assert [f(1.0).item() for _ in range(3)] == [1, 2, 3]


def test_a_mere_tally_does_not_stop_reuse():
    calls, box, table, log = 0, [0], {"n": 0}, []

    @pg.jit
    def f(x):
        nonlocal calls
        calls += 1
        box[0] += 1
        table["n"] += 1
        log.append("traced")
        return x

    f(1.0), f(2.0)
    assert (calls, box, table, log) == (1, [1], {"n": 1}, ["traced"])


def test_an_inner_jit_that_closes_over_traced_tensors_does_not_stop_reuse():
    f = Counted(lambda x: pg.jit(lambda y: y * x)(x + 1))
    assert ([f(2.0).item(), f(3.0).item()], f.traces) == ([6, 12], 1)


# Tensor state


def test_a_closed_over_tensor_is_an_input_and_not_a_constant(backend):
    w = pg.tensor(1.0)
    f = Counted(lambda: w * 2)
    f()
    w.fill_(5)
    assert (f().item(), f.traces) == (10, 1)


def test_writes_happen_once_per_call_and_old_outputs_keep_their_values(backend, native):
    total = pg.zeros(2)
    f = pg.jit(lambda x: total.add_(x))
    outputs = [f(pg.ones(2)) for _ in range(3)]
    outputs[-1][0] = 99
    total[1] = -1
    assert [y.tolist() for y in outputs] == [[1, 1], [2, 2], [99, 3]]
    assert total.tolist() == [3, -1]


def test_an_argument_that_is_returned_is_a_copy():
    x = pg.zeros(2) + 1
    first, second = pg.jit(lambda x: (x, x))(x)
    first[0] = 5
    assert x.tolist() == second.tolist() == [1, 1]


def test_one_tensor_passed_twice():
    f = pg.jit(lambda x, y: x.add_(1) + y)
    x = pg.zeros(())
    assert [f(pg.zeros(()), pg.zeros(())).item(), f(x, x).item(), x.item()] == [1, 2, 1]


def test_an_argument_that_is_also_closed_over():
    w = pg.zeros(())
    f = pg.jit(lambda x: x.add_(1) + w)
    assert [f(x).item() for x in (pg.zeros(()), w, pg.zeros(()), w)] == [1, 2, 2, 4]


def test_a_gradient_by_an_argument_that_is_also_closed_over():
    w = leaf(3.0)
    f = pg.jit(lambda x: pg.autograd.grad(x * w, x)[0])
    assert [f(x).item() for x in (leaf(3.0), w, leaf(3.0))] == [3, 6, 3]


def test_graph_changes_nothing():
    w = leaf(1.0)
    graph = pg.jit(lambda: pg.sin(w).backward()).graph()
    assert w.grad is None and "cos" in str(graph)


def test_state_made_on_first_use():
    state = {}

    def step():
        if not state:
            with eagerly():
                state["count"] = pg.tensor(0)
        return state["count"].add_(1)

    f = Counted(step)
    assert ([f().item() for _ in range(4)], f.traces) == ([1, 2, 3, 4], 2)


def test_a_tensor_that_escapes_has_its_value_on_every_call():
    kept = []
    f = pg.jit(lambda x: kept.append(x * 2))
    w = leaf(3.0)
    f(1.0), f(2.0), f(w)
    kept[-1].backward()
    assert ([x.item() for x in kept], w.grad.item()) == ([2, 4, 6], 2)


def test_reseeding_between_calls(backend):
    draw = pg.jit(lambda: pg.random.uniform())
    first = [draw().item(), draw().item()]
    pg.random.seed(0)
    assert [pg.random.uniform().item(), draw().item()] == first


@pytest.mark.parametrize("failure", ["while tracing", "while running"])
def test_a_failed_call_commits_nothing(failure, backend):
    w, steps = leaf([1.0, 2.0]), pg.tensor(0)

    @pg.jit
    def step(index, fail):
        steps.add_(1)
        (w[index] * pg.random.uniform()).sum().backward()
        assign([(w, w - w.grad)])
        if fail:
            raise IndexError

    with pytest.raises(IndexError):
        step(np.array([2]), failure == "while tracing")
    assert (w.tolist(), w.grad, steps.item()) == ([1, 2], None, 0)
    draw = pg.random.uniform().item()
    pg.random.seed(0)
    assert draw == pg.random.uniform().item()


def test_threads_share_a_jitted_function():
    f, totals = pg.jit(lambda total, x: total.add_(x)), [pg.zeros(()) for _ in range(8)]

    def work(index):
        for _ in range(100):
            f(totals[index], float(index))

    threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [total.item() for total in totals] == list(range(0, 800, 100))


# The tape


def test_grad_accumulates_and_can_be_cleared(backend):
    w = leaf(1.0)
    f = Counted(lambda x: (w * x).backward())
    f(1.0), f(2.0), f(3.0)
    assert w.grad.item() == 6
    w.grad = None
    f(4.0)
    assert (w.grad.item(), f.traces) == (4, 2)


def test_a_whole_step_matches_its_eager_twin(backend, native):
    def train(wrapper):
        w = leaf([1.0, 2.0])

        @wrapper
        def step(x):
            w.grad = None
            loss = ((w * x - 1) ** 2).sum()
            loss.backward()
            w.grad.clip_(-5, 5)
            with pg.no_grad():
                w.sub_(0.1 * w.grad)
            return loss

        losses = [step(float(x)).item() for x in (1, 2, 3)]
        assert w.is_leaf and w.requires_grad
        return [*losses, *w.tolist(), *w.grad.tolist()]

    assert_allclose(train(pg.jit), train(lambda f: f))


def test_a_grad_is_changed_in_place_whichever_way_it_is_reached():
    w = leaf(1.0)
    (w * 3).backward()
    held, double = w.grad, pg.jit(lambda: w.grad.mul_(2))
    double(), double()
    assert held is w.grad and held.item() == 12
    f = pg.jit(lambda g: g.mul_(2) + w.grad)
    assert [f(pg.tensor(1.0)).item(), f(w.grad).item()] == [14, 48]


def test_enable_grad_inside_works_under_no_grad():
    w = leaf(3.0)
    with pg.no_grad():
        taped, untaped = pg.jit(lambda: (pg.enable_grad(pg.square)(w), w * 2))()
    taped.backward()
    assert (w.grad.item(), untaped.requires_grad) == (6, False)


def test_each_argument_gets_its_own_grad():
    f = pg.jit(lambda x: (x * x).backward())
    a, b = leaf(1.0), leaf(2.0)
    f(a), f(b)
    assert (a.grad.item(), b.grad.item()) == (2, 4)


def test_backward_into_history_from_outside_runs_uncompiled():
    w, f = leaf(1.0), pg.jit(lambda y: (y * 2).backward())
    with pytest.warns(UserWarning, match="uncompiled"):
        f(w * 3)
    f(w * 3)
    assert w.grad.item() == 12


def test_a_hook_added_between_calls_is_seen():
    w = leaf(1.0)
    f = pg.jit(lambda: pg.autograd.grad(w * 2, w)[0])
    results = [f().item()]
    handle = w.register_hook(lambda g: -g)
    results.append(f().item())
    handle.remove()
    assert [*results, f().item()] == [2, -2, 2]


def test_a_hook_inside_runs_in_a_later_backward():
    @pg.jit
    def f(x):
        y = x * 2
        y.register_hook(lambda g: g * 10)
        return y * 3

    w = leaf(1.0)
    f(w).backward(), f(w).backward()
    assert (w.grad.item(), pg.grad(f)(1.0).item()) == (120, 60)


def test_a_later_backward_sees_the_same_draws_and_the_old_values():
    w, x = leaf([1.0, 1.0]), pg.tensor(2.0)
    y = pg.jit(lambda: w * x * pg.random.uniform(size=2))()
    x.fill_(100), pg.random.uniform()
    y.sum().backward()
    assert w.grad.tolist() == y.tolist()


def test_draws_follow_the_policy_of_an_outer_vmap():
    noisy = pg.jit(lambda x: x + pg.random.uniform())
    assert len(set(pg.vmap(noisy, randomness="different")(pg.zeros(3)).tolist())) == 3


def uses_no_grad(x):
    with pg.no_grad():
        scale = x * x
    return x * scale


def writes_under_no_grad(x):
    y = x * x
    with pg.no_grad():
        y *= 3
    return y * x


def writes_data(x):
    y = x * x
    y.data = y * 3
    return y * x


def writes_its_argument(x):
    x *= x
    return x * 2


def writes_its_argument_under_no_grad(x):
    with pg.no_grad():
        x *= 3
    return x * x


def by_tape(f):
    x = leaf(2.0)
    f(x).backward()
    return x.grad


@pytest.mark.parametrize(
    "function",
    [
        uses_no_grad,
        lambda x: x * (x * x).detach(),
        writes_under_no_grad,
        writes_data,
        writes_its_argument,
        writes_its_argument_under_no_grad,
    ],
)
@pytest.mark.parametrize("wrapper", [pg.jit, pg.checkpoint, lambda f: pg.jit(pg.checkpoint(f))])
def test_stopped_derivatives_mean_the_same_from_outside(function, wrapper):
    def derivatives(function):
        def f(x):
            y = x * 1
            return function(y) + y

        modes = [by_tape, lambda f: pg.grad(f)(2.0), lambda f: pg.jvp(f, (2.0,), (1.0,))[1]]
        modes += [pg.no_grad(modes[1]), lambda f: by_tape(lambda x: pg.vmap(f)(x[None])[0])]
        return [mode(lambda x: f(x.astype(float))).item() for mode in modes]

    assert derivatives(wrapper(function)) == derivatives(function)


# Errors


@pytest.mark.parametrize(
    "function", [lambda x: x if x.sum() > 0 else -x, lambda x: x.tolist(), lambda x: x[x > 0]]
)
def test_reading_a_traced_value_says_what_to_use_instead(function):
    with pytest.raises(pg.TraceError, match=r"pg\.where"):
        pg.jit(function)(pg.ones(2))


def test_a_jitted_function_can_be_pickled():
    assert pickle.loads(pickle.dumps(pg.jit(scaled)))(1.0).item() == 2
