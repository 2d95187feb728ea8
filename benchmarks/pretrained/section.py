"""The experiments on published models, on single layers and on changing shapes."""

import contextlib
import functools
import sys

import numpy as np

from benchmarks.contest import DISAGREES, ask_each, straying, take_turns
from benchmarks.imported import section as imported
from benchmarks.pretrained import jobs, precision
from benchmarks.pretrained.workers import first_results, worker_for
from benchmarks.pretrained.workloads import LAYERS, MOBILE
from benchmarks.worker import NoResult

OURS, TORCH = ("numpy-jit", "numpy-eager"), ("torch", "torch.compile")

CAPTIONS = {
    "training": "Milliseconds per step. from_torch is transformers' model, imported and jitted.",
    "inference": "Milliseconds for one image or sentence.",
    "decoding": "Milliseconds for one token of SmolLM2, with a cache.",
    "peak_memory": "Peak resident megabytes of the whole process, imports and loading included.",
    "jobs": "Seconds for a whole job in a new process, from loaded weights to the last result. "
    "Cold is with an empty cache of kernels.",
    "new_sizes": "Under jit: the medians of a step and of what a first one at its size adds, the "
    "most that any adds, and a step with free sizes over one compiled for its size.",
    "many_sizes": "Peak resident megabytes in the graphs job, with 2,000 sizes.",
    "new_shapes": "Median milliseconds for an eager MLP step, over 20 batch sizes.",
    "layers": "Milliseconds for a forward and a backward pass.",
    "depthwise": "Milliseconds for one image in float32, in timm's models, which we import.",
    **precision.CAPTIONS,
    **imported.CAPTIONS,
}
_OVER_BEST = {"numpy-jit / best peer": ("numpy-jit", [*TORCH, "onnxruntime"])}
_OVER_TORCH = {f"{ours} / torch": (ours, ["torch"]) for ours in OURS}
_IMPORTED = {"from_torch / by hand": ("from_torch", ["numpy-jit"])}
RATIOS = {
    "training": _OVER_BEST | _IMPORTED,
    "inference": {"numpy-jit / onnxruntime": ("numpy-jit", ["onnxruntime"])} | _IMPORTED,
    "decoding": _OVER_BEST,
    "peak_memory": _OVER_TORCH,
    "jobs": {f"{x} / torch": (x, ["torch"]) for ours in OURS for x in (ours, f"{ours} cold")},
    "new_sizes": {},
    "many_sizes": {"all / largest": ("MB after all", ["MB for the largest"])},
    "new_shapes": {"new / known": ("new", ["known"])},
    "layers": _OVER_TORCH,
    "depthwise": {"numpy-jit / onnxruntime": ("numpy-jit", ["onnxruntime"])},
    **precision.RATIOS,
    **imported.RATIOS,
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
    if table not in ("layers", "depthwise"):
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


def _races(table, *more, **settings):
    return functools.partial(_race, table=table, contenders=(*OURS, "torch", *more), **settings)


PARTS = {
    "resnet_training": _races("training", "torch.compile"),
    "minilm_training": _races("training", "torch.compile", "from_torch"),
    "lora": _races("training", "torch.compile"),
    "resnet_inference": _races("inference", "torch.compile", "onnxruntime"),
    "minilm_inference": _races("inference", "torch.compile", "onnxruntime", "from_torch"),
    "token_float32": _races("decoding", "torch.compile"),
    "token_bfloat16": _races("decoding", "torch.compile", tolerance=5e-2),
    **dict.fromkeys(MOBILE, _races("depthwise", "onnxruntime")),
    **precision.PARTS,
    **dict.fromkeys(LAYERS, _races("layers")),
    **dict.fromkeys(jobs.JOBS, jobs.whole_job),
    **{f"{name}_sizes": jobs.changing_sizes for name in jobs.JOBS},
    **dict.fromkeys(imported.JOBS, imported.whole_job),
    "many_sizes": jobs.many_sizes,
    "new_shapes": functools.partial(
        _changing_shapes, experiment=_size_by_size, contenders=("numpy-eager", "torch")
    ),
}


def pretrained(options):
    """Published models, single layers and changing shapes, in the tables of `CAPTIONS`."""
    for part in options.parts:
        yield from PARTS[part](part, options)
