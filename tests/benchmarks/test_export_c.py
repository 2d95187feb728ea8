import pytest

from benchmarks import export_c


@pytest.mark.slow
def test_the_exported_step_takes_the_losses_of_the_jitted_one():
    (jitted, _), (in_c, figures) = (export_c.training_step("tiny", False, x) for x in ("jit", "C"))
    losses = [jitted() for _ in range(3)]
    assert [in_c() for _ in range(3)] == pytest.approx(losses, rel=1e-4)
    assert figures["building"] > 0
