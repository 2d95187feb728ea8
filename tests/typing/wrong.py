"""Mistakes that mypy must reject. It reports an `ignore` that it has no use for."""

import plugrad as pg
from plugrad import Tensor, nn


def energy(x: Tensor, scale: float = 1.0) -> Tensor:
    return scale * pg.sum(x**2)


def loss(params: dict[str, Tensor]) -> Tensor:
    return params["w"].sum()


class Model(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x


x = pg.ones(3)

pg.sin("1.0")  # type: ignore[arg-type]
pg.sin(None)  # type: ignore[arg-type]
pg.sin(x, x)  # type: ignore[call-arg, arg-type]
pg.concat([x, {"w": x}])  # type: ignore[list-item]
pg.asarray(x, dtype=32)  # type: ignore[arg-type]
x + "1"  # type: ignore[operator]
x.sum(axes=0)  # type: ignore[call-arg]
x.mean("rows")  # type: ignore[arg-type]
x.summ()  # type: ignore[attr-defined]
pg.sine(x)  # type: ignore[attr-defined]
number: float = x.max()  # type: ignore[assignment]
largest: Tensor = x.max(dim=0)  # type: ignore[assignment]
x.max(0).values  # type: ignore[attr-defined]  # noqa: B018
x.sort().values  # type: ignore[attr-defined]  # noqa: B018
pg.where(x > 0, x)  # type: ignore[call-overload]

pg.grad(x.shape)  # type: ignore[call-overload]
pg.grad(energy)(x, scale="big")  # type: ignore[call-overload]
pg.grad(energy)("x")  # type: ignore[call-overload]
pg.grad(loss)(x)  # type: ignore[arg-type]
pg.grad(loss)({"w": x}).sum()  # type: ignore[attr-defined]
pg.value_and_grad(energy)(x).item()  # type: ignore[attr-defined]
pg.vmap(energy)(x, size=2)  # type: ignore[call-arg]
pg.vmap(energy, randomness="always")  # type: ignore[arg-type]
pg.jit(energy)(x, size=2)  # type: ignore[call-arg]
text: str = pg.jit(energy)(x)  # type: ignore[assignment]
pg.no_grad()(energy)()  # type: ignore[call-arg]

Model()(x, x)  # type: ignore[call-arg]
name: str = Model()(x)  # type: ignore[assignment]
