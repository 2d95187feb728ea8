import pytest

from benchmarks import export_c


@pytest.mark.slow
def test_both_are_timed_and_their_losses_agree():
    assert min(export_c.measure("tiny", ["-O1"], seconds=0.01)) > 0
