import pytest

import learned_learning_rate


def test_the_paths_are_plotted(tmp_path):
    pytest.importorskip("matplotlib")
    import optimizer_paths

    losses = optimizer_paths.main(tmp_path / "paths.png", steps=50)
    assert (tmp_path / "paths.png").read_bytes().startswith(b"\x89PNG")
    assert max(losses.values()) < optimizer_paths.rosenbrock(-1.2, 1.8)
    assert max(losses["L-BFGS"], losses["Newton-CG"]) < 1e-10


def test_the_learning_rate_is_learned():
    losses = learned_learning_rate.main()
    assert losses[-1] < losses[0] / 100
