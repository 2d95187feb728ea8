"""Methods that change one part of Adam."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.modules.momentum import bias
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector


class _TwoMoments(Module):
    def __init__(self, betas: tuple[Scalar, Scalar] = (0.9, 0.999), eps: Scalar = 1e-8) -> None:
        self.betas = checks.pair("betas", betas, checks.decay)
        self.eps = checks.non_negative("eps", eps)

    def start(self, step: Step) -> State:
        zeros = step.params.zeros
        return {"step": step.new_counts(), "exp_avg": zeros(), "exp_avg_sq": zeros()}

    def _advance(self, u: Vector, state: State, step: Step) -> State:
        return {
            "step": step.advance(state["step"]),
            "exp_avg": state["exp_avg"].lerp(u, 1 - self.betas[0]),
            "exp_avg_sq": state["exp_avg_sq"] * self.betas[1] + u * u * (1 - self.betas[1]),
        }


class Adamax(_TwoMoments):
    """Adam with a decaying maximum for its second moment (Kingma and Ba, 2015, arXiv:1412.6980).

    At step t, m = β1 m + (1 - β1) u and v = max(β2 v, |u| + eps). The result is m / (1 - β1^t) / v.

    Args:
        betas: β1 and β2, the decay of the average and of the maximum.
        eps: Keeps the divisor from 0.

    >>> from plugrad.optim import modules as m
    >>> module = m.Adamax()
    >>> round(module.update(-40.0, module.init(0.0), 0.0)[0].item(), 4)
    -1.0
    """

    def start(self, step: Step) -> State:
        zeros = step.params.zeros
        return {"step": step.new_counts(), "exp_avg": zeros(), "exp_inf": zeros()}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        beta1, beta2 = self.betas
        counts = step.advance(state["step"])
        mean = state["exp_avg"].lerp(u, 1 - beta1)
        peak = (state["exp_inf"] * beta2).map(pg.maximum, u.map(pg.abs) + self.eps)
        new = {"step": counts, "exp_avg": mean, "exp_inf": peak}
        return mean * step.each(1 / bias(beta1, counts)) / peak, new


class NAdam(_TwoMoments):
    """Adam with Nesterov's momentum (Dozat, 2016, ICLR workshop).

    With m and v as in `Adam`, μ(t) = β1 (1 - 0.96^(t momentum_decay) / 2) and P(t) = μ(1)...μ(t),
    the result is (μ(t+1) m / (1 - P(t+1)) + (1 - μ(t)) u / (1 - P(t))) / (sqrt(v / (1 - β2^t)) +
    eps).

    Args:
        betas: β1 and β2, the decay of each average.
        eps: Keeps the divisor from 0.
        momentum_decay: How fast μ rises from β1 / 2 to β1.

    >>> from plugrad.optim import modules as m
    >>> module = m.NAdam()
    >>> round(module.update(40.0, module.init(0.0), 0.0)[0].item(), 4)
    1.0565
    """

    def __init__(
        self,
        betas: tuple[Scalar, Scalar] = (0.9, 0.999),
        eps: Scalar = 1e-8,
        momentum_decay: Scalar = 4e-3,
    ) -> None:
        super().__init__(betas, eps)
        self.momentum_decay = checks.non_negative("momentum_decay", momentum_decay)

    def start(self, step: Step) -> State:
        return super().start(step) | {"mu_product": step.params.scalars(1)}

    def _momentum(self, counts: Tensor) -> Tensor:
        return self.betas[0] * (1 - 0.5 * 0.96 ** (counts * self.momentum_decay))

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        new = self._advance(u, state, step)
        mu, next_mu = (step.each(self._momentum(new["step"] + ahead)) for ahead in (0, 1))
        new["mu_product"] = product = state["mu_product"] * mu
        mean = u * ((1 - mu) / (1 - product)) + new["exp_avg"] * (next_mu / (1 - product * next_mu))
        unbias = step.each(1 / pg.sqrt(bias(self.betas[1], new["step"])))
        return mean / (new["exp_avg_sq"].sqrt() * unbias + self.eps), new


class RAdam(_TwoMoments):
    """Adam that needs no warm-up (Liu et al., 2020, arXiv:1908.03265).

    With m and v as in `Adam`, L = 2 / (1 - β2) - 1 and l = L - 2 t β2^t / (1 - β2^t), the result is
    m / (1 - β1^t). Once l > 5, that is multiplied by sqrt((l - 4)(l - 2) L / ((L - 4)(L - 2) l))
    sqrt(1 - β2^t) / (sqrt(v) + eps).

    Args:
        betas: β1 and β2, the decay of each average.
        eps: Keeps the divisor from 0.

    >>> from plugrad.optim import modules as m
    >>> module = m.RAdam()
    >>> round(module.update(40.0, module.init(0.0), 0.0)[0].item(), 4)
    40.0
    """

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        new, (beta1, beta2) = self._advance(u, state, step), self.betas
        counts, gathered = new["step"], bias(beta2, new["step"])
        limit = 2 / (1 - beta2) - 1
        length = limit - 2 * counts * beta2**counts / gathered
        is_tractable = length > 5
        # Where the factor is not used, these keep it and its derivative finite.
        length, limit = (
            pg.where(is_tractable, x, pg.full_like(counts, 5)) for x in (length, limit)
        )
        variance = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        factor = step.each(pg.sqrt(variance * gathered)) / (new["exp_avg_sq"].sqrt() + self.eps)
        factor = factor.map(lambda x, used: pg.where(used > 0, x, 1), step.each(is_tractable))
        return new["exp_avg"] * step.each(1 / bias(beta1, counts)) * factor, new


class SparseAdam(_TwoMoments):
    """Adam that leaves an element and its moments alone where u is 0, as for an unused embedding.

    Elsewhere, with m and v as in `Adam`, the result is m / (sqrt(v) + eps) * sqrt(1 - β2^t) / (1 -
    β1^t).

    Args:
        betas: β1 and β2, the decay of each average.
        eps: Keeps the divisor from 0.

    >>> from plugrad.optim import modules as m
    >>> module = m.SparseAdam()
    >>> _, state = module.update(40.0, module.init(0.0), 0.0)
    >>> round(module.update(0.0, state, 0.0)[0].item(), 4)
    0.0
    """

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        def where_present(then: Vector, otherwise: Vector | float) -> Vector:
            return u.map(lambda u, a, b: pg.where(u != 0, a, b), then, otherwise)

        new = self._advance(u, state, step)
        first, second = (bias(beta, new["step"]) for beta in self.betas)
        result = new["exp_avg"] / (new["exp_avg_sq"].sqrt() + self.eps)
        new |= {name: where_present(new[name], state[name]) for name in ("exp_avg", "exp_avg_sq")}
        return where_present(result * step.each(pg.sqrt(second) / first), 0), new
