"""The experiments in reduced precision. Each result's error stands beside its time."""

import contextlib
import functools

import numpy as np
from scipy.special import log_softmax

from benchmarks.contest import DISAGREES, take_turns
from benchmarks.pretrained.workers import first_results, worker_for
from benchmarks.pretrained.workloads import PRODUCTS, half_operands

CAPTIONS = {
    "half_products": "Milliseconds for `x @ w.T` in bfloat16, and the error against float64.",
    "autocast_inference": "Milliseconds under autocast, or with OpenVINO's defaults, and the "
    "error of the result against our float32 one, as a ratio of norms.",
    "autocast_training": "Milliseconds per step under autocast, and the error of three losses.",
    "quantized": "Milliseconds for one token of SmolLM2, and the mean divergence in nats of its "
    "predictions for a passage from those in float32.",
}
_TORCH = ["torch", "torch.compile"]
RATIOS = {
    "half_products": {f"{x} / torch": (x, ["torch"]) for x in ("numpy-jit", "numpy-eager")},
    "autocast_inference": {
        "numpy-jit / openvino": ("numpy-jit", ["openvino"]),
        "numpy-jit / float32": ("numpy-jit", ["float32"]),
    },
    "autocast_training": {
        "numpy-jit / best of torch": ("numpy-jit", _TORCH),
        "numpy-jit / float32": ("numpy-jit", ["float32"]),
    },
    "quantized": {f"{x} / bfloat16": (x, ["bfloat16"]) for x in ("8 bits", "4 bits")},
}
_WRONG = 5e-2  # no rounding explains such an error
_FORMATS = {"bfloat16": None, "8 bits": 8, "4 bits": 4}


def _race(workload, entries, options, steps):
    """A row of times, and the first results. Each of `entries` is a contender and its sizes."""
    row = {}
    with contextlib.ExitStack() as stack:
        workers = {
            column: stack.enter_context(worker_for(contender, options))
            for column, (contender, _) in entries.items()
            if contender in options.contenders
        }
        sizes = {column: own for column, (_, own) in entries.items()}
        results = first_results(workers, row, workload, options.odd, steps, sizes)
        take_turns(workers, row, -(-options.rounds // 2), 2 * options.seconds)
    return row, results


def _with_errors(row, results, standard):
    for name, arrays in results.items():
        error = np.linalg.norm(np.subtract(arrays, standard)) / np.linalg.norm(standard)
        row[f"{name} error"] = error.item() if error < _WRONG else DISAGREES
    return row


def _under_autocast(part, options, table, workload, peers, **sizes):
    narrow = {name: (name, {"autocast": True, **sizes}) for name in ("numpy-jit", *peers)}
    row, results = _race(workload, {**narrow, "float32": ("numpy-jit", sizes)}, options, 3)
    standard = results.pop("float32", None)
    yield (table, part), row if standard is None else _with_errors(row, results, standard)


def half_product(part, options):
    entries = {name: (name, {}) for name in ("numpy-jit", "numpy-eager", "torch")}
    row, results = _race(part, entries, options, 1)
    x, w = (a.astype(np.float64) for a in half_operands(PRODUCTS[part], options.odd))
    yield ("half_products", part), _with_errors(row, results, [x @ w.T])


def _log_predictions(options, **sizes):
    with worker_for("numpy-jit", options) as worker:
        worker.ask("build", "predictions", options.odd, sizes)
        return log_softmax(worker.ask("results", 1)[0][0].astype(np.float64), axis=-1)


def quantized(part, options):
    if "numpy-jit" not in options.contenders:
        return
    entries = {name: ("numpy-jit", {"bits": bits}) for name, bits in _FORMATS.items()}
    row, _ = _race("token_bfloat16", entries, options, 1)
    exact = _log_predictions(options)
    for name, bits in _FORMATS.items():
        moved = _log_predictions(options, dtype="bfloat16", bits=bits)
        row[f"{name} nats"] = (np.exp(exact) * (exact - moved)).sum(axis=-1).mean().item()
    yield ("quantized", part), row


def _autocast(kind, model, *peers, **sizes):
    options = {"table": f"autocast_{kind}", "workload": f"{model}_{kind}", "peers": peers}
    return functools.partial(_under_autocast, **options, **sizes)


AUTOCAST = {
    f"{model}_autocast_{batch}": _autocast("inference", model, "openvino", "torch", batch=batch)
    for model in ("resnet", "minilm")
    for batch in (1, 12)
}
AUTOCAST_TRAINING = {
    f"{model}_autocast_training": _autocast("training", model, *_TORCH)
    for model in ("resnet", "minilm")
}
