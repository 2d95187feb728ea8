"""A typed user program. mypy must accept it, and it must run."""

from collections.abc import Sequence
from typing import assert_type

import numpy as np

import plugrad as pg
from plugrad import ArrayLike, DTypeLike, Tensor, nn, optim

Params = dict[str, Tensor]


def standardized(data: ArrayLike, dtype: DTypeLike = None) -> Tensor:
    x = pg.asarray(data, dtype)
    return (x - x.mean(axis=0)) / (1e-6 + x.std(axis=0, keepdims=True))


def energy(x: Tensor, scale: float = 1.0) -> Tensor:
    return scale * pg.sum(pg.sin(x) ** 2)


def loss(params: Params, x: Tensor) -> tuple[Tensor, str]:
    return (x @ params["w"]).sum(), "note"


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(2, 3)
        self.scale = nn.Parameter(pg.ones(3))

    def forward(self, x: Tensor, temperature: float = 1.0) -> tuple[Tensor, int]:
        return self.layer(x) * self.scale / temperature, len(x)


@pg.no_grad()
def shrink(model: Classifier, by: float) -> float:
    model.scale *= by
    return by


numbers: Sequence[float] = (1.0, 2.0)
x = standardized([[1, 2.5], [3, 4]], "float32")
standardized(np.ones((2, 2)), np.float32)
standardized([x[0], x[1]], pg.float64)
standardized(numbers, float)

assert_type(2 * -x + np.float32(1) * 2 > 0, Tensor)
assert_type(x.reshape(4, 1).T.clip(min=0).astype(int)[0], Tensor)
assert_type(x.size(0) + x.size, int)
assert_type(x.shape, tuple[int, ...])
assert_type(x.max(1), Tensor)
assert_type(pg.max(x, x), Tensor)
assert_type(x.min(x), Tensor)
assert_type(x.max(dim=1).indices, Tensor)
assert_type(pg.min(x, 1, keepdim=True).values, Tensor)
assert_type(x.std(0, True), Tensor)
assert_type(pg.sort(x, descending=True), Tensor)
assert_type(pg.sort(x, dim=0).values, Tensor)
assert_type(x.sort(descending=True).indices, Tensor)
assert_type(pg.split(x, 2), list[Tensor])
assert_type(pg.split(x, 1, dim=0), tuple[Tensor, ...])
assert_type(pg.where(x > 0), tuple[Tensor, ...])
assert_type(pg.where(x > 0, x, 0), Tensor)

params = {"w": pg.ones(2)}
assert_type(pg.grad(energy)(x, scale=2.0), Tensor)
assert_type(pg.grad(energy)(np.ones(2)), Tensor)
assert_type(pg.grad(pg.grad(pg.sin))(1.0), Tensor)
assert_type(pg.grad(loss, has_aux=True)(params, x), tuple[Params, str])
assert_type(pg.value_and_grad(energy)(1.0), tuple[Tensor, Tensor])
assert_type(pg.value_and_grad(loss, has_aux=True)(params, x), tuple[tuple[Tensor, str], Params])
assert_type(pg.vmap(energy)(x), Tensor)
assert_type(pg.vmap(pg.grad(energy))(x), Tensor)
assert_type(pg.jvp(energy, (x,), (x,)), tuple[Tensor, Tensor])
pg.grad(lambda p: p["w"].sum())(params)["w"].sum()
pg.grad(lambda a, b: a * b, argnums=(0, 1))(1.0, 2.0)

assert_type(pg.jit(energy)(x, 2.0), Tensor)
assert_type(pg.jit(pg.grad(loss, has_aux=True))(params, x), tuple[Params, str])
pg.jit(pg.grad(lambda p: p["w"].sum()))(params)["w"].sum()
slope: Tensor = pg.jit(pg.grad(energy))(x)

model = Classifier().eval()
assert_type(model(x, temperature=2.0), tuple[Tensor, int])
assert_type(model.layer(x), Tensor)
assert_type(shrink(model, 0.5), float)
assert_type(pg.no_grad(energy)(x), Tensor)
with pg.enable_grad():
    model(x)[0].sum().backward()
optim.SGD(model.parameters(), lr=0.1).step()
assert_type(pg.checkpoint(energy)(x), Tensor)
custom = pg.custom_jvp(energy)
custom.defjvp(lambda primals, tangents: pg.jvp(energy, primals, tangents))
assert_type(custom(x), Tensor)
pg.jit(model).eval()
