"""Pickles of every public name, and of an instance of every class that takes simple arguments.

With a release installed, `python tests/released/catalogue.py VERSION` writes its catalogue.
"""

import contextlib
import importlib
import inspect
import lzma
import pickle
import sys
from pathlib import Path

import numpy as np

import plugrad as pg

HERE = Path(__file__).parent
_INSIDE = """
    autograd random linalg fft special extend nn nn.functional nn.init nn.data nn.utils optim
    optim.modules optim.lr_scheduler optim.swa_utils distributions integrate sparse
"""
MODULES = ["plugrad", *(f"plugrad.{name}" for name in _INSIDE.split())]

# A class gets the first of these that it accepts. They are evaluated again to compare.
ARGUMENTS = [
    *("", "2", "2, 2", "2, 2, 2", "2, 2, 1, 1, 2", "0.5", "0.5, 0.7", "[2, 2]", "pg.ones(2) / 2"),
    *("layer().parameters()", "layer()", "pg.nn.TransformerEncoderLayer(2, 1, 2), 2"),
    *("sgd()", "sgd(), 2", "sgd(), 0.5", "sgd(), [2]", "sgd(), 0.1, 9", "sgd(), abs"),
    *("pg.optim.modules.Sign()", "pg.optim.modules.Sign(), 0.5"),
]
LARGEST = 10_000  # bytes. A Transformer's default is far larger


def layer():
    return pg.nn.Linear(2, 2)


def sgd():
    return pg.optim.SGD(layer().parameters(), lr=0.1, momentum=0.5)


def instance(cls, arguments):
    return eval(f"cls({arguments})", globals(), {"cls": cls})


def in_use():
    """Objects whose attributes have changed since, and one that has no public class."""
    nn = pg.nn
    hooked = layer()
    hooked.register_forward_pre_hook(_doubled_input)
    handle = hooked.register_forward_hook(_squared_output)
    loader = nn.data.DataLoader(nn.data.TensorDataset(np.arange(8)), 2, shuffle=True)
    next(iter(loader))
    optimizer = sgd()
    return {
        "layers": [nn.MaxPool1d(2), nn.AdaptiveMaxPool1d(1), nn.GRU(2, 2), nn.LSTMCell(2, 2)],
        "embedding": nn.Embedding(3, 2),
        "attention": nn.MultiheadAttention(2, 1),
        "hooked": (hooked, handle),
        "loader": loader,
        "schedule": (optimizer, pg.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)),
        "data": layer().weight.data,
    }


def _doubled_input(module, args):
    return args[0] * 2


def _squared_output(module, args, output):
    return output**2


def numbers(kept):
    """Use each of those objects. Catalogues hold the results, so this is never edited."""
    x = pg.tensor([[1.0, 2.0], [0.5, -1.0]], pg.float32)
    (hooked, handle), (optimizer, schedule) = kept["hooked"], kept["schedule"]
    found = [module(x)[0] for module in kept["layers"]]
    found += [kept["embedding"](pg.tensor([2])), kept["attention"](x, x, x)[0], kept["data"]]
    found += [hooked(x), (handle.remove(), hooked(x))[1], *(y for (y,) in kept["loader"])]
    for _ in range(3):
        (weight := optimizer.param_groups[0]["params"][0]).sum().backward()
        optimizer.step()
        schedule.step()
    return [number for y in [*found, weight] for number in y.flatten().tolist()]


def entries():
    """By module, name and arguments. Those are None for the class or function itself."""
    for module in MODULES:
        try:
            members = importlib.import_module(module)
        except ImportError:  # it came later
            continue
        for name in members.__all__:
            if inspect.isclass(x := getattr(members, name)) or inspect.isfunction(x):
                with contextlib.suppress(pickle.PicklingError, AttributeError):
                    yield (module, name, None), pickle.dumps(x)
            has_instances = inspect.isclass(x) and module not in ("plugrad", "plugrad.extend")
            for arguments in ARGUMENTS if has_instances else ():
                with contextlib.suppress(Exception):
                    if len(blob := pickle.dumps(instance(x, arguments))) < LARGEST:
                        yield (module, name, arguments), blob
                        break


if __name__ == "__main__":
    sys.path.append(str(HERE.parents[1]))
    from tests.released import catalogue  # the hooks are pickled under this name

    kept = catalogue.in_use()
    contents = dict(entries()), pickle.dumps(kept), catalogue.numbers(kept)
    with lzma.open(HERE / f"{sys.argv[1]}.catalogue.xz", "xb") as file:
        pickle.dump(contents, file)
