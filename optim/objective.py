"""The loss function, for modules that evaluate it or take more derivatives."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim.step import narrow, widen
from plugrad.optim.vector import Vector, snapshot

Product: TypeAlias = Callable[[Vector], Vector]


class Evaluation(NamedTuple):
    """The loss at a point and, if it was asked for, the gradient."""

    point: Vector
    loss: Tensor
    grads: Vector


class Objective(abc.ABC):
    """A loss as a function of the parameters. Where a point has holes, they stay as they are."""

    def __init__(self, params: Sequence[Tensor], least_squares: bool) -> None:
        self._params = Vector(params)
        self._least_squares = least_squares
        self.evaluations = 0
        self.start: Evaluation
        """Where this step began."""
        self.accepted: Evaluation | None = None
        """Where a line search ended, which can spare the next step an evaluation."""

    @abc.abstractmethod
    def loss(self, point: Vector) -> Tensor:
        """The loss at `point`."""

    @abc.abstractmethod
    def evaluate(self, point: Vector) -> Evaluation:
        """The loss and its gradient at `point`."""

    @abc.abstractmethod
    def hessian(self, point: Vector) -> Product:
        """A function that multiplies by the Hessian at `point`."""

    @abc.abstractmethod
    def gauss_newton(self, point: Vector) -> Product:
        """A function that multiplies by 2 JᵀJ, where J is the Jacobian of the residuals."""

    def _as_loss(self, result: Any) -> Tensor:
        if not isinstance(result, Tensor):
            raise TypeError(f"the loss function must return a tensor, not {type(result).__name__}")
        if self._least_squares:
            return pg.sum(pg.square(widen(result)))
        if result.size != 1:
            raise ValueError(
                f"the loss function must return a scalar, not shape {result.shape}. Reduce it, "
                "as in .mean(); only GaussNewton and LevenbergMarquardt take residuals"
            )
        return result.reshape(())


class PureObjective(Objective):
    """A function of the list of parameters, differentiated by transforms."""

    def __init__(
        self, function: Callable[[list[Any]], Any], params: Sequence[Tensor], least_squares: bool
    ) -> None:
        super().__init__(params, least_squares)
        self._function = function

    def _call(self, parts: list[Any]) -> Any:
        self.evaluations += 1
        return self._function(Vector(parts).map(narrow, self._params).filled(self._params).parts)

    def _loss(self, parts: list[Any]) -> Tensor:
        return self._as_loss(self._call(parts))

    def loss(self, point: Vector) -> Tensor:
        return self._loss(point.parts)

    def evaluate(self, point: Vector) -> Evaluation:
        loss, grads = pg.value_and_grad(self._loss)(point.parts)
        return Evaluation(point, loss, Vector(grads))

    def hessian(self, point: Vector) -> Product:
        _, pull = pg.vjp(pg.grad(self._loss), point.parts)
        return lambda v: Vector(pull(v.parts)[0])

    def gauss_newton(self, point: Vector) -> Product:
        residuals, pull = pg.vjp(self._call, point.parts)
        _, push = pg.vjp(pull, residuals)  # the transpose of Jᵀ is J
        return lambda v: Vector(pull(push((v.parts,))[0])[0]) * 2


class TapeObjective(Objective):
    """A function of no arguments that reads the parameters, differentiated by the tape."""

    def __init__(
        self, function: Callable[[], Any], params: Sequence[Tensor], least_squares: bool = False
    ) -> None:
        super().__init__(params, least_squares)
        self._function = function

    @contextlib.contextmanager
    def _visiting(self, point: Vector) -> Iterator[None]:
        cells = self._params.only(point).tensors
        home = list(map(snapshot, cells))
        self.evaluations += 1
        try:
            _internal.assign(zip(cells, point.map(narrow, self._params).tensors, strict=True))
            yield
        finally:
            _internal.assign(zip(cells, home, strict=True))

    def _pull(self, outputs: Any, weights: Any, point: Vector, **options: bool) -> Vector:
        cells = self._params.only(point)
        grads = iter(
            pg.autograd.grad(outputs, cells.tensors, weights, allow_unused=True, **options)
        )
        return cells.map(lambda _: next(grads))

    def loss(self, point: Vector) -> Tensor:
        with self._visiting(point), pg.no_grad():
            return self._as_loss(self._function())

    def evaluate(self, point: Vector) -> Evaluation:
        with self._visiting(point), pg.enable_grad():
            loss = self._as_loss(self._function())
        return Evaluation(point, loss.detach(), self._pull(loss, None, point).map(widen))

    def hessian(self, point: Vector) -> Product:
        with self._visiting(point), pg.enable_grad():
            grads = self._pull(self._as_loss(self._function()), None, point, create_graph=True)
        curved = grads.map(lambda grad: grad if grad.requires_grad else None)

        def product(v: Vector) -> Vector:
            if not curved.tensors:
                return v.zeros()
            weights = v.map(narrow, curved).tensors
            result = self._pull(curved.tensors, weights, point, retain_graph=True)
            return result.map(widen).filled(v.zeros())

        return product

    def gauss_newton(self, point: Vector) -> Product:
        with self._visiting(point), pg.enable_grad():
            residuals = self._function()
        probe = pg.zeros_like(residuals).requires_grad_()
        pulled = self._pull(residuals, probe, point, create_graph=True)  # Jᵀ probe

        def product(v: Vector) -> Vector:
            weights = v.map(narrow, pulled).tensors
            (pushed,) = pg.autograd.grad(pulled.tensors, probe, weights, retain_graph=True)
            return self._pull(residuals, pushed, point, retain_graph=True).map(widen) * 2

        return product


class ClosureObjective(TapeObjective):
    """PyTorch's closure, which calls `backward` itself."""

    def loss(self, point: Vector) -> Tensor:
        return self.evaluate(point).loss

    def evaluate(self, point: Vector) -> Evaluation:
        with self._visiting(point), pg.enable_grad():
            loss = self._function()
        if loss is None:
            raise TypeError("the closure must return the loss")
        grads = self._params.only(point).map(lambda param: param.grad)
        # The next call may add to the same `.grad`.
        return Evaluation(
            point, snapshot(pg.asarray(loss).reshape(())), grads.map(snapshot).map(widen)
        )

    def hessian(self, point: Vector) -> Product:
        raise RuntimeError(
            "a closure gives only the gradient. For second derivatives call "
            "opt.minimize(loss_fn), with a function that returns the loss and calls no backward"
        )

    gauss_newton = hessian
