"""The experiments on published models, on single layers and on changing shapes."""

import contextlib
import functools
import sys

import numpy as np

from benchmarks.contest import DISAGREES, Section, ask_each, straying, take_turns
from benchmarks.pretrained import jobs, precision
from benchmarks.pretrained.workers import first_results, worker_for
from benchmarks.pretrained.workloads import LAYERS, MOBILE, MODELS, PRODUCTS
from benchmarks.worker import NoResult

OURS, TORCH = ("numpy-jit", "numpy-eager"), ("torch", "torch.compile")

CAPTIONS = {
    "pretrained": "Milliseconds for a training step, one image, one sentence, or one token of "
    "SmolLM2. from_torch is transformers' model, imported and jitted.",
    "peak_memory": "Peak resident megabytes of the whole process, imports and loading included.",
    "mobile": "Milliseconds for one image in float32, in timm's models, which we import.",
    "new_sizes": "Under jit, with a full cache of kernels: the medians of a step and of what a "
    "first one at its size adds, the most that any adds, and a step with free sizes over one "
    "compiled for its size.",
    "many_sizes": "Peak resident megabytes in the graphs job, with 2,000 sizes.",
    "new_shapes": "Median milliseconds for an eager MLP step, over 20 batch sizes. The cache of "
    "kernels is empty before one more size, which is not counted.",
    "layers": "Milliseconds for a forward and a backward pass.",
    **precision.CAPTIONS,
}
_OVER_TORCH = {f"{ours} / torch": (ours, ["torch"]) for ours in OURS}
RATIOS = {
    "pretrained": {
        "numpy-jit / best peer": ("numpy-jit", [*TORCH, "onnxruntime"]),
        "numpy-eager / torch": ("numpy-eager", ["torch"]),
        "from_torch / by hand": ("from_torch", ["numpy-jit"]),
    },
    "peak_memory": _OVER_TORCH,
    "mobile": {"numpy-jit / onnxruntime": ("numpy-jit", ["onnxruntime"])},
    "many_sizes": {"all / largest": ("MB after all", ["MB for the largest"])},
    "new_shapes": {"new / known": ("new", ["known"])},
    "layers": _OVER_TORCH,
    **precision.RATIOS,
}


def _race(workload, options, table, contenders, tolerance=1e-3):
    row, peaks = {}, {}
    with contextlib.ExitStack() as stack:
        workers = {
            name: stack.enter_context(worker_for(name, options))
            for name in contenders
            if name in options.contenders
        }
        results = first_results(workers, row, workload, options.odd, 1 if table == "layers" else 3)
        for name in straying(results, tolerance):
            print(f"{workload}: {name} disagrees", file=sys.stderr)
            row[name] = DISAGREES
            del workers[name]
        # These steps are long, and a turn is at least three of them.
        take_turns(workers, row, -(-options.rounds // 3), 2 * options.seconds)
        workers.pop("from_torch", None)  # its process holds both libraries
        peaks |= {name: x / 1e6 for name, x in ask_each(workers, peaks, "peak_bytes").items()}
    yield (table, workload), row
    if table == "pretrained":
        yield ("peak_memory", workload), peaks


def _size_by_size(worker, odd):
    sizes, repeats = np.random.default_rng(0).choice(np.arange(96, 160), 21, replace=False), 6
    worker.ask("build", "mlp_training", odd, {"batches": sizes.repeat(repeats).tolist()})
    times, losses, _ = worker.ask("watched_steps", len(sizes) * repeats)
    times = 1e3 * np.reshape(times, (-1, repeats))[1:]  # the first pays for what happens only once
    return losses, {"new": np.median(times[:, 0]).item(), "known": np.median(times[:, -1]).item()}


def _changing_shapes(table, options, experiment, contenders):
    """One row for each contender, who has the machine to itself and an empty cache."""
    rows, losses = {}, {}
    for name in contenders:
        if name in options.contenders:
            with worker_for(name, options) as worker:
                try:
                    losses[name], rows[name] = experiment(worker, options.odd)
                except NoResult as reason:
                    rows[name] = {"failure": str(reason)}
    shared = min(map(len, losses.values()), default=0)
    for name in straying({name: own[:shared] for name, own in losses.items()}, 1e-3):
        rows[name] = dict.fromkeys(rows[name], DISAGREES)
    for name, row in rows.items():
        yield (table, name), row


def _model(workload, options):
    contenders = [*OURS, *TORCH]
    contenders += ["onnxruntime"] * workload.endswith("inference")
    contenders += ["from_torch"] * workload.startswith("minilm")
    tolerance = 5e-2 if workload == "token_bfloat16" else 1e-3
    return _race(workload, options, "pretrained", contenders, tolerance)


def _section(parts):
    """Each of `parts` is a function of its own name and the options, which yields rows."""

    def run(options):
        for name in options.workloads:
            yield from parts[name](name, options)

    return Section(run, parts)


_mobile = functools.partial(_race, table="mobile", contenders=(*OURS, "torch", "onnxruntime"))
_layer = functools.partial(_race, table="layers", contenders=(*OURS, "torch"))
_new_shapes = functools.partial(
    _changing_shapes, experiment=_size_by_size, contenders=("numpy-eager", "torch")
)
SECTIONS = {
    "pretrained": _section(dict.fromkeys(MODELS, _model)),
    "mobile": _section(dict.fromkeys(MOBILE, _mobile)),
    "quantized": _section({"token_quantized": precision.quantized}),
    "autocast": _section(precision.AUTOCAST),
    "autocast_training": _section(precision.AUTOCAST_TRAINING),
    "half_products": _section(dict.fromkeys(PRODUCTS, precision.half_product)),
    "layers": _section(dict.fromkeys(LAYERS, _layer)),
    "sizes": _section(
        dict.fromkeys(jobs.JOBS, jobs.changing_sizes)
        | {"many_sizes": jobs.many_sizes, "new_shapes": _new_shapes}
    ),
}
