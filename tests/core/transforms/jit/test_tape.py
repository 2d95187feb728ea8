"""`jit` with the tape inside it, and with derivatives taken from outside."""

import pytest
from numpy.testing import assert_allclose

import plugrad as pg


def leaf(data):
    return pg.tensor(data, requires_grad=True)


def test_grad_accumulates_and_can_be_cleared(backend, counted):
    w = leaf(1.0)
    f = counted(lambda x: (w * x).backward())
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


def hooked(view):
    view.retain_grad()
    view.register_hook(lambda g: g * 3)
    return view


@pytest.mark.parametrize("is_traced_first", [False, True])
def test_the_hooks_of_a_closed_over_view_run(is_traced_first):
    base = pg.ones((2, 3), requires_grad=True)
    doubled = base * 2
    view = doubled.T
    squares = pg.jit(lambda x: (view * view * x).sum())
    if is_traced_first:
        squares(1.0)
    hooked(view)
    with pytest.warns(UserWarning, match="view that has hooks"):
        squares(1.0).backward()
    assert (base.grad.tolist(), view.grad.tolist()) == ([[24] * 3] * 2, [[12] * 2] * 3)


def test_the_hooks_of_a_view_run_if_it_is_an_argument_and_a_loop_refuses_it_otherwise():
    base = pg.ones((2, 3), requires_grad=True)
    doubled = base * 2
    view = hooked(doubled.T)
    with pytest.raises(pg.TraceError, match="view that has hooks"):
        pg.scan(lambda total, _: (total + view.sum(), None), pg.zeros(()), length=2)
    pg.jit(lambda x: (x * x).sum())(view).backward()
    assert (base.grad.tolist(), view.grad.tolist()) == ([[24] * 3] * 2, [[12] * 2] * 3)


def test_a_view_keeps_its_hooks_when_jit_reads_its_transposed_base():
    base = pg.ones((2, 3)).T.clone().requires_grad_()
    row = hooked(base[0])
    pg.jit(pg.no_grad(lambda x: base * x + 1))(1.0)
    row.sum().backward()
    assert (base.grad[0].tolist(), row.grad.tolist()) == ([3, 3], [3, 3])
