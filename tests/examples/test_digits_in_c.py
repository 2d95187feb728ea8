import numpy as np
import pytest

import plugrad as pg

pytest.importorskip("sklearn")
pytest.importorskip("tqdm")

import digits_in_c


@pytest.mark.extended
def test_c_trains_to_the_losses_of_jit_across_a_restart(tmp_path, monkeypatch):
    monkeypatch.setenv("PLUGRAD_NUM_THREADS", "1")  # as exported, so that sums round alike
    pg.random.seed(1)
    batches, *test = digits_in_c.data(epochs=4)
    _, step = digits_in_c.learner()
    digits_in_c.build(step, batches[0], tmp_path)
    losses = [*digits_in_c.train(batches[:7], tmp_path), *digits_in_c.train(batches[7:], tmp_path)]
    jitted = pg.jit(step)
    np.testing.assert_allclose(losses, [jitted(*batch).item() for batch in batches], rtol=1e-4)
    assert digits_in_c.accuracy(digits_in_c.learner()[0], tmp_path, *test) > 0.95
