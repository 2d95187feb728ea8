"""`autograd.Function`."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.autograd import Function

X = np.array([0.3, -1.2, 2.0])


class ScaledExp(Function):
    """Saves an argument and a result, and has results and arguments of every kind."""

    @staticmethod
    def forward(ctx, x, scale, power):
        y, order = (x * power).exp(), x.argsort()
        ctx.save_for_backward(scale, y)
        ctx.power = power
        return y, y * scale, order, "note"

    @staticmethod
    def backward(ctx, g_y, g_scaled, g_order, g_note):
        scale, y = ctx.saved_tensors
        return (g_y + g_scaled * scale) * y * ctx.power, g_scaled * y, None


class Reversed(Function):
    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = -2 * pg.ones_like(output)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor


def loss(x, scale):
    y, scaled, *_ = ScaledExp.apply(x, scale, 2)
    return (y * scaled).sum()


def test_every_transform_agrees_with_finite_differences():
    assert pg.gradcheck(loss, (X, 0.7), order=2)
    assert pg.gradcheck(pg.jit(pg.vmap(loss, (0, None))), (np.stack([X, -X]), 0.7))


def test_the_tape_gives_first_and_second_derivatives(backend, maybe_jit):
    x, scale = pg.tensor(X, requires_grad=True), pg.tensor(0.7, requires_grad=True)
    gradients = pg.autograd.grad(maybe_jit(loss)(x, scale), (x, scale), create_graph=True)
    assert_allclose(gradients[0].numpy(), 2.8 * np.exp(4 * X))
    assert_allclose(gradients[1].numpy(), np.exp(4 * X).sum())
    gradients[0].sum().backward()
    assert_allclose(x.grad.numpy(), 11.2 * np.exp(4 * X))
    assert_allclose(scale.grad.numpy(), 4 * np.exp(4 * X).sum())


def test_the_rule_is_used_and_not_the_forward_pass(maybe_jit):
    x = pg.tensor(X, requires_grad=True)
    maybe_jit(lambda: (Reversed.apply(x) + x).sum().backward())()
    assert x.grad.tolist() == [-1] * 3
    assert pg.grad(maybe_jit(lambda x: Reversed.apply(x).sum()))(X).tolist() == [-2] * 3


def test_on_the_tape_both_passes_are_plain_python_and_run_once():
    calls = []

    class ThroughNumPy(Function):
        @staticmethod
        def forward(ctx, x, constant):
            calls.append(ctx.needs_input_grad)
            ctx.x = x.numpy()
            return pg.tensor(np.sin(ctx.x))

        @staticmethod
        def backward(ctx, gradient):
            calls.append(gradient.tolist())
            return np.cos(ctx.x) * gradient.numpy(), None

    x = pg.tensor(X, requires_grad=True)
    y = ThroughNumPy.apply(x, pg.ones(1))
    y.register_hook(lambda gradient: gradient * 2)
    for _ in range(2):
        y.sum().backward(retain_graph=True)
    assert calls == [(True, False), [2, 2, 2], [2, 2, 2]]
    assert_allclose(x.grad.numpy(), 4 * np.cos(X))


def test_dirty_arguments_and_constant_results():
    class Doubled(Function):
        @staticmethod
        def forward(ctx, x):
            size, spare = x.abs(), x + 1
            ctx.mark_dirty(x.mul_(2))
            ctx.mark_non_differentiable(size)
            ctx.set_materialize_grads(False)
            return x, size, spare

        @staticmethod
        def backward(ctx, gradient, g_size, g_spare):
            assert g_size is g_spare is None
            return gradient * 5

    leaf = pg.tensor(X, requires_grad=True)
    x = leaf * 1
    y, size, _ = Doubled.apply(x)
    x.sum().backward()
    assert y is x and not size.requires_grad
    assert (x.tolist(), leaf.grad.tolist()) == (list(2 * X), [5] * 3)


@pytest.mark.parametrize(
    ("returned", "message"), [((1.0, 1.0), "each of the 1"), (np.ones(2), r"shape \(2,\)")]
)
def test_a_gradient_that_does_not_fit_is_refused(returned, message):
    class Wrong(Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: returned)

    with pytest.raises((TypeError, ValueError), match=message):
        Wrong.apply(pg.tensor(X, requires_grad=True)).sum().backward()


def test_what_was_saved_goes_with_the_result():
    contexts = []

    class Saving(Function):
        @staticmethod
        def forward(ctx, x):
            contexts.append(weakref.ref(ctx))
            ctx.save_for_backward(y := x.exp())
            return y

    gc.disable()
    try:
        Saving.apply(pg.tensor(X, requires_grad=True))
        assert contexts[0]() is None
    finally:
        gc.enable()
