import pytest


@pytest.fixture
def quick_samples(monkeypatch):
    """PyTorch's generators of samples read the source of the whole stack: once to look for a
    unittest, and again for each GPU that they seed. That would be a quarter of a sweep's time."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("expecttest")
    monkeypatch.setattr("torch.testing._internal.common_utils.extract_test_fn", lambda: None)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: None)
    monkeypatch.setattr(torch.xpu, "manual_seed_all", lambda seed: None)
