"""The steps. Each takes a library and whether sizes are odd, and returns a `Step`."""

import functools
import importlib.util
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.pretrained import hub
from benchmarks.pretrained.step import Batches


def resnet(library):
    return library.pretrained(library.source("benchmarks.pretrained.resnet").ResNet18, hub.RESNET)


def minilm(library):
    return library.pretrained(library.source("benchmarks.pretrained.bert").Encoder, hub.MINILM)


def _smollm(library, dtype):
    return library.pretrained(library.source("examples.llama_model").Llama, hub.SMOLLM, dtype)


def _normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def _layers(library):
    return library.source("benchmarks.pretrained.layers")


def _drawn(library, module, rng, scale=0.05):
    """`module`, with the same trainable parameters in every library."""
    trainable = {name: x for name, x in module.named_parameters() if x.requires_grad}
    arrays = [scale * _normal(rng, *x.shape) for x in trainable.values()]
    drawn = dict(zip(trainable, library.tensors(*arrays), strict=True))
    module.load_state_dict(drawn, strict=False)
    return module


def sentences(rng, batch, length):
    """Tokens, and a mask that takes up to a quarter of each sentence but the first for padding."""
    lengths = rng.integers(length - length // 4, length + 1, batch)
    lengths[0] = length
    return rng.integers(1000, 30000, (batch, length)), np.arange(length) < lengths[:, None]


def _classification_loss(library, model):
    return lambda labels, *inputs: library.F.cross_entropy(model(*inputs), labels)


def resnet_inference(library, odd, batch=1, size=None):
    size = size or (203 if odd else 224)
    images = _normal(np.random.default_rng(0), batch, 3, size, size)
    return library.inference(resnet(library).eval(), [library.tensors(images)])


def resnet_training(library, odd, batch=None, size=None):
    batch, size = batch or (5 if odd else 4), size or (203 if odd else 224)
    rng, model = np.random.default_rng(0), resnet(library)
    data = library.tensors(rng.integers(1000, size=batch), _normal(rng, batch, 3, size, size))
    optimizer = library.optimizer("SGD", model.parameters(), lr=1e-4, momentum=0.9)
    return library.training(_classification_loss(library, model), optimizer, [data])


def minilm_inference(library, odd, batch=1, length=None):
    inputs = sentences(np.random.default_rng(0), batch, length or (37 if odd else 32))
    return library.inference(minilm(library).eval(), [library.tensors(*inputs)])


def minilm_training(library, odd, sizes=None):
    """Successive steps take the `sizes` in turn, each a batch size and a length."""
    sizes = sizes or [(17, 59) if odd else (16, 64)]
    rng, width, classes = np.random.default_rng(0), hub.config(hub.MINILM)["hidden_size"], 4
    bert = library.source("benchmarks.pretrained.bert")
    model = bert.Classifier(minilm(library), width, classes)
    weight, bias = library.tensors(0.1 * _normal(rng, classes, width), _normal(rng, classes))
    model.head.load_state_dict({"weight": weight, "bias": bias})
    batches = [
        library.tensors(rng.integers(classes, size=batch), *sentences(rng, batch, length))
        for batch, length in sizes
    ]
    optimizer = library.optimizer("AdamW", model.parameters(), lr=2e-5)
    return library.training(_classification_loss(library, model), optimizer, batches)


def _timm():
    """It imports torchvision for its data loaders, which its models do not need."""
    import torch

    parts = ["", ".ops", ".ops.misc", ".datasets", ".transforms", ".transforms.functional"]
    stand_in = mock.MagicMock(FrozenBatchNorm2d=type("Frozen", (torch.nn.Module,), {}))
    names = [] if importlib.util.find_spec("torchvision") else [f"torchvision{x}" for x in parts]
    sys.modules.update(dict.fromkeys(names, stand_in))
    try:
        return importlib.import_module("timm")
    finally:
        for name in names:
            del sys.modules[name]


def mobile(library, odd, name, batch=1):
    """One of timm's networks of depthwise convolutions, with the same random weights each time."""
    import torch

    timm = _timm()
    torch.manual_seed(0)
    size, model = 203 if odd else 224, timm.create_model(name)
    images = _normal(np.random.default_rng(0), batch, 3, size, size)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # so that one batch gives statistics that keep the signal alive
    with torch.no_grad():
        model(torch.randn(4, 3, size, size))
    return library.inference(library.imported(model.eval()), [library.tensors(images)])


def half_operands(sizes, odd):
    rows, depth, columns = (n + odd * (n > 100) for n in sizes)
    rng = np.random.default_rng(0)
    return _normal(rng, rows, depth), _normal(rng, columns, depth)


def half_product(library, odd, sizes):
    return library.product(*library.tensors(*half_operands(sizes, odd)))


def _language_model(library, dtype, bits):
    model = _smollm(library, dtype).eval()
    return library.quantized(model, bits) if bits else model


def predictions(library, odd, dtype="float32", bits=None):
    """The logits after each token of a passage of prose."""
    import tokenizers

    text = Path(__file__).with_name("passage.txt").read_text()
    tokens = tokenizers.Tokenizer.from_file(str(hub.tokenizer(hub.SMOLLM))).encode(text).ids
    return library.inference(_language_model(library, dtype, bits), [library.tensors([tokens])])


def token(library, odd, dtype, cache=None, bits=None):
    """The logits after one more token. Successive steps take the cache's last places in turn."""
    cache = cache or (509 if odd else 512)
    model = _language_model(library, dtype, bits)
    tokens, positions = np.random.default_rng(0).integers(1000, 30000, (1, cache)), np.arange(cache)
    caches = model.new_caches(cache)

    def batch(start, stop):
        return (*library.tensors(tokens[:, start:stop], positions[start:stop]), caches)

    model.requires_grad_(False).model(*batch(0, cache - 16))
    return library.inference(model, [batch(i, i + 1) for i in range(cache - 16, cache)])


def lora(library, odd, batch=1, length=None):
    length = length or (149 if odd else 160)
    rng, model = np.random.default_rng(0), _smollm(library, "float32")
    adapters = library.source("examples.llama_model").add_lora(model)
    _drawn(library, model, rng, scale=0.02)
    passages = library.tensors(rng.integers(1000, 30000, (batch, length + 1)))
    optimizer = library.optimizer("AdamW", adapters.values(), lr=1e-4)
    return library.training(model.loss, optimizer, [passages])


def mlp_training(library, odd, batches=(128,)):
    """Successive steps take the sizes of `batches` in turn."""
    rng, widths = np.random.default_rng(0), (701, 273, 113, 11) if odd else (784, 256, 128, 10)
    model = _drawn(library, _layers(library).perceptron(widths), rng)
    data = {
        size: library.tensors(rng.integers(widths[-1], size=size), _normal(rng, size, widths[0]))
        for size in dict.fromkeys(batches)
    }
    optimizer = library.optimizer("Adam", model.parameters(), lr=1e-5)
    loss_of = _classification_loss(library, model)
    return library.training(loss_of, optimizer, [data[size] for size in batches])


def graph_training(library, odd, sizes=((500, 2000),)):
    """Successive steps take the `sizes` in turn, each a count of nodes and one of edges."""
    rng, (features, width, classes) = np.random.default_rng(0), (29, 61, 7) if odd else (32, 64, 8)
    network = library.source("benchmarks.pretrained.message_passing").Network
    model = _drawn(library, network(features, width, classes), rng, scale=0.1)
    # Every graph is cut from one, so that the data takes no more memory for more sizes.
    nodes, edges = np.max(sizes, axis=0)
    x, ends = _normal(rng, nodes, features), rng.integers(2**31, size=(2, edges))
    labels = x[:, :classes].argmax(axis=1)
    batches = Batches(sizes, lambda n, e: library.tensors(labels[:n], x[:n], *(ends[:, :e] % n)))
    optimizer = library.optimizer("Adam", model.parameters(), lr=1e-3)
    return library.training(_classification_loss(library, model), optimizer, batches)


def layer(library, odd, name):
    """One layer's result, and the gradients of its inputs and parameters."""
    rng = np.random.default_rng(0)
    module, shapes, result_shape = getattr(_layers(library), name)(odd)
    inputs = [x.requires_grad_() for x in library.tensors(*(_normal(rng, *s) for s in shapes))]
    (weights,) = library.tensors(_normal(rng, *result_shape))
    return library.derivatives(_drawn(library, module, rng), inputs, weights)


LAYERS = ("attention", "depthwise", "upsampling", "padding", "bidirectional_lstm")
MODELS = {
    "resnet_inference": resnet_inference,
    "minilm_inference": minilm_inference,
    "resnet_training": resnet_training,
    "minilm_training": minilm_training,
    "lora": lora,
    "token_float32": functools.partial(token, dtype="float32"),
    "token_bfloat16": functools.partial(token, dtype="bfloat16"),
}
MOBILE = ("mobilenetv2_100", "mobilenetv3_large_100", "efficientnet_b0", "convnext_atto")
PRODUCTS = {
    "x".join(map(str, sizes)): sizes
    for sizes in [(1, 2048, 2048), (37, 384, 1536), (256, 768, 3072), (1024,) * 3, (2048,) * 3]
}
WORKLOADS = {
    **{name: functools.partial(mobile, name=name) for name in MOBILE},
    **{name: functools.partial(half_product, sizes=sizes) for name, sizes in PRODUCTS.items()},
    "predictions": predictions,
    **MODELS,
    "mlp_training": mlp_training,
    "graph_training": graph_training,
    **{name: functools.partial(layer, name=name) for name in LAYERS},
}


class Builder:
    """The base of a library that the workloads can be run on."""

    autocasts = False

    def build(self, workload, odd, autocast=False, **sizes):
        self.autocasts = autocast
        return WORKLOADS[workload](self, odd, **sizes)
