"""More kinds of object that a release pickles: how to make each, and how to get numbers from it.

A record has those that were here when it was made, so a way of using one is never edited.
"""

import contextlib

import numpy as np

import plugrad as pg
from plugrad import distributions, integrate, nn, sparse
from plugrad.nn import data
from plugrad.nn.utils import parametrize, rnn
from plugrad.optim import swa_utils

MATRIX = np.array([[4.0, 1.0, 0.0], [1.0, 3.0, -1.0], [0.0, -1.0, 2.0]], np.float32)


def loader():
    made = data.DataLoader(data.TensorDataset(np.arange(20)), 2, shuffle=True, seed=3)
    next(iter(made))
    return made


def next_batch(loader):
    loader.load_state_dict(loader.state_dict())
    return next(iter(loader))


def views():
    with getattr(pg, "use_views", contextlib.nullcontext)():  # they once had a switch
        whole = pg.tensor(MATRIX)
        parameters = [nn.Parameter(whole[0]), nn.Parameter(whole.T[1:, 1:])]
        return parameters, pg.optim.SGD(parameters, lr=0.1, momentum=0.5), pg.tensor(MATRIX)[::2]


def train_views(kept):
    parameters, optimizer, rows = kept
    optimizer.zero_grad()
    sum((parameter**2).sum() for parameter in parameters).backward()
    optimizer.step()
    return [*parameters, rows]


def results():
    x, linalg = pg.tensor(MATRIX), pg.linalg
    return [
        *(pg.top_k(x, 2), pg.topk(x, 1)),
        *(pg.unique_all(x), pg.unique_counts(x), pg.unique_inverse(x)),
        *(linalg.eigh(x), linalg.qr(x), linalg.slogdet(x), linalg.svd(x), linalg.lstsq(x, x)),
        integrate.solve_ivp(lambda t, y: -y, (0.0, 1.0), x[0], t_eval=np.array([0.5, 1.0])),
        rnn.pack_sequence([x[0], x[1, :2]]),
        nn.Identity().load_state_dict({}),
        pg.finfo(pg.float32),
        pg.iinfo(pg.int8),
    ]


def fields(results):
    found = (getattr(x, name) for x in results for name in getattr(x, "_fields", ()))
    return [x for x in found if isinstance(x, pg.Tensor | int | float)]


def laws():
    d, half = distributions, pg.tensor([0.25, 0.75])
    normal = d.Normal(half, 2.0)
    transforms = [d.AffineTransform(1.0, 0.5), d.TanhTransform(), d.ExpTransform()]
    return [
        *(normal, d.Independent(normal, 1), d.TransformedDistribution(normal, transforms)),
        *(d.Gamma(half, 2.0), d.Beta(half, 2.0), d.LogNormal(half, 1.0), d.Uniform(-half, 1.0)),
        *(d.Bernoulli(logits=half), d.Categorical(half), d.Poisson(half), d.StudentT(3.0, half)),
        d.MixtureSameFamily(d.Categorical(half), normal),
        d.MultivariateNormal(half, pg.tensor(MATRIX[:2, :2])),
    ]


def densities(laws):
    return [law.log_prob(pg.ones(2) * (0.5 if is_continuous(law) else 1)) for law in laws]


def is_continuous(law):
    return type(law).__name__ not in ("Bernoulli", "Categorical", "Poisson")


def layers():
    squashed = nn.Linear(3, 2)
    parametrize.register_parametrization(squashed, "weight", nn.Tanh())
    return [
        *(squashed, nn.utils.weight_norm(nn.Linear(3, 2)), nn.utils.spectral_norm(nn.Linear(3, 2))),
        *(nn.Conv1d(3, 2, 2), nn.LayerNorm(3), nn.LSTM(3, 2), nn.GRUCell(3, 2)),
        nn.TransformerEncoderLayer(3, 1, 4, dropout=0.0),
    ]


def outputs(layers):
    found = (layer(pg.tensor(MATRIX)) for layer in layers)
    return [y[0] if isinstance(y, tuple) else y for y in found]


def average():
    model = nn.Linear(3, 1)
    return model, swa_utils.AveragedModel(model)


def update_average(kept):
    model, averaged = kept
    with pg.no_grad():
        model.bias += 1
    averaged.update_parameters(model)
    return [averaged(pg.tensor(MATRIX))]


KINDS = {
    "loader": (loader, next_batch),
    "views": (views, train_views),
    "results": (results, fields),
    "distributions": (laws, densities),
    "sparse": (
        lambda: [sparse.csr_array(MATRIX), sparse.csc_array(MATRIX[:2])],
        lambda matrices: [matrix @ pg.arange(3, dtype=pg.float32) for matrix in matrices],
    ),
    "layers": (layers, outputs),
    "average": (average, update_average),
    "default_generator": (pg.random.default_generator, lambda kept: [kept.random(2)]),
    "descriptions": (
        lambda: (pg.Size([2, 3]), pg.bfloat16, pg.ones(1).device),
        lambda kept: [pg.ones(kept[0], dtype=kept[1], device=kept[2]).float()],
    ),
}
