"""Our ONNX export beside PyTorch's, both in ONNX Runtime.

Each model has one source and its published weights. Unlike the times, the counts of nodes have no
noise.
"""

import collections
import contextlib
import functools
import io
import os
import tempfile
from pathlib import Path

import numpy as np

import plugrad as pg
from benchmarks import pretrained
from benchmarks.contest import race
from benchmarks.pretrained import workloads


def _images(rng, batch):
    return [rng.standard_normal((batch, 3, 224, 224), np.float32)]


_sentences = functools.partial(workloads.sentences, length=64)

# How to load a model, how to draw its inputs, and the size of the batch.
MODELS = {
    "resnet_1": (workloads.resnet, _images, 1),
    "resnet_8": (workloads.resnet, _images, 8),
    "minilm_1": (workloads.minilm, _sentences, 1),
    "minilm_16": (workloads.minilm, _sentences, 16),
}


def export_ours(model, inputs, path, is_free):
    pg.export(model, tuple(inputs), path, batch_axes=0 if is_free else None)


def export_theirs(model, inputs, path, is_free):
    import torch

    free = [{0: "batch"}] * len(inputs) if is_free else None
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, tuple(map(torch.tensor, inputs)), path, dynamic_shapes=free)


EXPORTERS = {"torch": ("torch", export_theirs), "plugrad": ("numpy-eager", export_ours)}


def runner(export, model, inputs, is_free):
    """A call of the exported model, and how many nodes of each kind the runtime makes of it."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    if hasattr(os, "sched_getaffinity"):  # by itself it counts the whole machine's cores
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "model.onnx")
        export(model, inputs, path, is_free)
        options.optimized_model_filepath = str(path.with_suffix(".optimized.onnx"))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        graph = onnx.load(options.optimized_model_filepath, load_external_data=False).graph
    feed = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0], collections.Counter(x.op_type for x in graph.node)


def exported_model(name, contender):
    (load, draw, batch), (library, export) = MODELS[name], EXPORTERS[contender]
    model, inputs = load(pretrained.load(library)).eval(), draw(np.random.default_rng(0), batch)
    call, nodes = runner(export, model, inputs, is_free=batch > 1)
    return call, {"nodes": nodes.total()}


def export_onnx(options):
    """Milliseconds in ONNX Runtime for each library's export, and its nodes once the runtime has
    optimised it. The row names the batch size, which is free in the export if it is above 1."""
    agree = functools.partial(np.allclose, rtol=1e-7, atol=1e-4)
    for name in options.workloads:
        yield name, race(functools.partial(exported_model, name), EXPORTERS, options, agree)
