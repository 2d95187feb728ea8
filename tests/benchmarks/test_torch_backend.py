import numpy as np
import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def test_the_contenders_compute_the_same_gradient():
    from benchmarks.torch_backend import training_step

    eager, ours = (training_step("small_mlp", x)[0] for x in ("torch", "our-backend"))
    np.testing.assert_allclose(ours(), eager(), atol=1e-6)


def test_both_gpt2s_compute_the_same_logits():
    pytest.importorskip("transformers")
    from benchmarks.torch_backend import gpt2_pass

    sizes = {"vocabulary": 11, "context": 8, "width": 8, "heads": 2, "layers": 1}
    by_hand, imported = (gpt2_pass(sizes, 5, x)[0] for x in ("numpy-jit", "from_torch"))
    np.testing.assert_allclose(imported(), by_hand(), atol=1e-6)
