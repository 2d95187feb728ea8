import numpy as np
import pytest

pytestmark = pytest.mark.slow


def test_the_runtime_fuses_our_resnet_as_it_does_pytorch_s():
    for name in ("torch", "onnxruntime", "onnxscript", "huggingface_hub"):
        pytest.importorskip(name)
    import torch

    from benchmarks.export_onnx import export_ours, export_theirs, runner
    from benchmarks.pretrained import resnet, with_torch

    ours = resnet.ResNet18({"num_classes": 5}).eval()
    theirs = with_torch.ported(resnet.__name__).ResNet18({"num_classes": 5}).eval()
    theirs.load_state_dict({k: torch.tensor(x.numpy()) for k, x in ours.state_dict().items()})
    images = np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)
    our_call, our_nodes = runner(export_ours, ours, [images], is_free=True)
    their_call, their_nodes = runner(export_theirs, theirs, [images], is_free=True)
    np.testing.assert_allclose(our_call(), their_call(), atol=1e-4)
    assert our_nodes["Conv"] == 20
    assert (our_nodes - their_nodes).keys() <= {"GlobalAveragePool", "Reshape"}  # for ReduceMean
