import re

import numpy as np
import pytest

import plugrad as pg
from plugrad.cli import demo, main

for module in ("matplotlib", "sklearn", "tqdm"):
    pytest.importorskip(module)


def test_the_demo_learns_the_digits(tmp_path, capsys):
    picture = tmp_path / "demo.png"
    assert main(["demo", "--output", str(picture)]) == 0
    assert float(re.search(r"test accuracy: (\d+\.\d)%", capsys.readouterr().out)[1]) >= 97
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.on_jax("extended")
def test_one_seed_gives_one_curve(backend):
    training, _ = demo.split_digits()
    _, losses = demo.train(training, epochs=2, seed=1, jit=True)
    with pg.use_backend("numpy"):
        _, expected = demo.train(training, epochs=2, seed=1, jit=False)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)


@pytest.mark.parametrize("option", [["--epochs", "0"], ["--output", "absent/demo.png"]])
def test_bad_options_are_refused_before_training(option):
    with pytest.raises(SystemExit, match=option[0]):
        main(["demo", *option])
