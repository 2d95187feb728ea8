"""Initializers draw from the distributions that they name."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import nn
from plugrad.nn import init


def blank(*shape):
    return nn.Parameter(pg.zeros(shape, pg.float32))


def uniform(variance):
    return scipy.stats.uniform(-((3 * variance) ** 0.5), 2 * (3 * variance) ** 0.5)


FAN_IN, FAN_OUT = 200, 800


@pytest.mark.parametrize(
    ("fill", "options", "law"),
    [
        (init.uniform_, {"a": 1, "b": 3}, scipy.stats.uniform(1, 2)),
        (init.normal_, {"mean": 1, "std": 3}, scipy.stats.norm(1, 3)),
        (init.trunc_normal_, {"std": 2, "a": -3, "b": 1}, scipy.stats.truncnorm(-1.5, 0.5, 0, 2)),
        (init.trunc_normal_, {"a": 10, "b": 11}, scipy.stats.truncnorm(10, 11)),
        (init.xavier_uniform_, {"gain": 2}, uniform(8 / (FAN_IN + FAN_OUT))),
        (init.xavier_normal_, {}, scipy.stats.norm(0, (2 / (FAN_IN + FAN_OUT)) ** 0.5)),
        (init.kaiming_uniform_, {"a": 5**0.5}, uniform(1 / 3 / FAN_IN)),
        (init.kaiming_normal_, {"mode": "fan_out"}, scipy.stats.norm(0, (2 / FAN_OUT) ** 0.5)),
    ],
)
def test_distributions(fill, options, law):
    weight = blank(200, 50, 4)
    assert fill(weight, **options, generator=pg.random.Generator(0)) is weight
    assert weight.is_leaf and weight.requires_grad and weight.dtype == pg.float32
    assert scipy.stats.kstest(weight.numpy().ravel(), law.cdf).pvalue > 0.001


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 2)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(blank(*shape), gain=2).numpy().reshape(shape[0], -1)
    assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_constants_reach_a_parameter_through_data():
    weight = blank(2, 3)
    assert init.eye_(weight).tolist() == np.eye(2, 3).tolist()
    init.ones_(weight.data)
    assert (weight == 1).all()


def test_a_seed_gives_a_layer_the_same_weights_on_every_backend(backend):
    ours = nn.Linear(100, 50).weight.numpy()
    with pg.use_backend("numpy"):
        pg.random.seed(0)
        assert_allclose(ours, nn.Linear(100, 50).weight.numpy(), atol=1e-7)
    assert scipy.stats.kstest(ours.ravel(), uniform(1 / 300).cdf).pvalue > 0.001
