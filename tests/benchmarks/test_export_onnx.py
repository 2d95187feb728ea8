import numpy as np
import pytest

pytestmark = pytest.mark.slow


def test_the_runtime_fuses_our_resnet_as_it_does_pytorch_s():
    for name in ("torch", "onnxruntime", "onnxscript", "huggingface_hub"):
        pytest.importorskip(name)
    import torch

    from benchmarks.export_onnx import compare
    from benchmarks.pretrained import resnet, with_torch

    ours = resnet.ResNet18({"num_classes": 5}).eval()
    theirs = with_torch.ported(resnet.__name__).ResNet18({"num_classes": 5}).eval()
    theirs.load_state_dict({k: torch.tensor(x.numpy()) for k, x in ours.state_dict().items()})
    images = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)
    _, nodes = compare([ours, theirs], [images], is_free=True, threads=1, seconds=0.01)
    assert nodes[0]["Conv"] == 20
    assert (nodes[0] - nodes[1]).keys() <= {"GlobalAveragePool", "Reshape"}  # for ReduceMean
