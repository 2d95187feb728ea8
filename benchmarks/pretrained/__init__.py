"""ResNet-18, MiniLM and SmolLM2 with their published weights, for plugrad and its peers.

Each model has one source, written for plugrad. PyTorch runs it with only the imports changed.
To profile one step:

    step = benchmarks.pretrained.build("resnet_training", "numpy-jit", batch=8)
    loss = step()
    print(step.function.graph(*step.arguments))
"""

import importlib

CONTENDERS = {
    "numpy-jit": ("with_plugrad", {"compiled": True}),
    "numpy-eager": ("with_plugrad", {"compiled": False}),
    "torch": ("with_torch", {"compiled": False}),
    "torch.compile": ("with_torch", {"compiled": True}),
    "onnxruntime": ("with_onnxruntime", {}),
    "openvino": ("with_openvino", {}),
    "from_torch": ("with_transformers", {"compiled": True}),
}


def load(contender):
    """Import a contender's library, and only that one."""
    module, options = CONTENDERS[contender]
    return importlib.import_module(f"{__name__}.{module}").Library(**options)


def build(workload, contender="numpy-jit", odd=False, **sizes):
    """A `Step`, not yet called. The weights are downloaded once."""
    return load(contender).build(workload, odd, **sizes)
