"""Our ONNX export beside PyTorch's, both in ONNX Runtime: `python -m benchmarks.export_onnx`.

Each model has one source and its published weights. The count of nodes is that after the runtime's
own optimisation, and unlike the times it has no noise.
"""

import argparse
import collections
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

import plugrad as pg
from benchmarks import pretrained
from benchmarks.pretrained import workloads
from benchmarks.torch_backend import race

# How to load a model, how to draw a batch for it, and the sizes of batch to time.
MODELS = {
    "ResNet-18": (
        workloads.resnet,
        lambda rng, batch: [rng.standard_normal((batch, 3, 224, 224), np.float32)],
        [1, 8],
    ),
    "MiniLM": (workloads.minilm, lambda rng, batch: workloads.sentences(rng, batch, 64), [1, 16]),
}


def export_ours(model, inputs, path, is_free):
    pg.export(model, tuple(inputs), path, batch_axes=0 if is_free else None)


def export_theirs(model, inputs, path, is_free):
    free = [{0: "batch"}] * len(inputs) if is_free else None
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(model, tuple(map(torch.tensor, inputs)), path, dynamic_shapes=free)


EXPORTERS = {"plugrad": ("numpy-eager", export_ours), "PyTorch": ("torch", export_theirs)}


def runner(path, inputs, threads):
    """A call of the model, and how many nodes of each kind the runtime makes of it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.optimized_model_filepath = str(path.with_suffix(".optimized.onnx"))
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    graph = onnx.load(options.optimized_model_filepath, load_external_data=False).graph
    feed = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0], collections.Counter(x.op_type for x in graph.node)


def compare(models, inputs, is_free, threads, seconds):
    """The median time and the nodes of our export, and then of PyTorch's."""
    calls, nodes = {}, []
    with tempfile.TemporaryDirectory() as folder:
        for (name, (_, export)), model in zip(EXPORTERS.items(), models, strict=True):
            path = Path(folder, f"{name}.onnx")
            export(model, inputs, path, is_free)
            calls[name], counts = runner(path, inputs, threads)
            nodes.append(counts)
        np.testing.assert_allclose(*(call() for call in calls.values()), atol=1e-4)
        return [median for _, median in race(calls, seconds).values()], nodes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seconds", type=float, default=5.0, help="for each time")
    parser.add_argument("--threads", type=int, default=0, help="by default, one for each core")
    parser.add_argument("--nodes", action="store_true", help="list the nodes that differ")
    options = parser.parse_args()
    print("| Model | Batch | Ours, ms | PyTorch's, ms | Ratio | Our nodes | PyTorch's |")
    print("|---|---|---|---|---|---|---|")
    for name in options.models:
        load, draw, batches = MODELS[name]
        models = [load(pretrained.load(library)).eval() for library, _ in EXPORTERS.values()]
        for batch in batches:
            inputs, is_free = draw(np.random.default_rng(0), batch), batch > 1
            (ours, theirs), nodes = compare(
                models, inputs, is_free, options.threads, options.seconds
            )
            size = f"{batch}, {'free' if is_free else 'fixed'}"
            times = f"{ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ours / theirs:.2f}"
            print(
                f"| {name} | {size} | {times} | {nodes[0].total()} | {nodes[1].total()} |",
                flush=True,
            )
            if options.nodes:
                print(f"only ours: {dict(nodes[0] - nodes[1])}")
                print(f"only PyTorch's: {dict(nodes[1] - nodes[0])}")


if __name__ == "__main__":
    main()
