import pytest

from benchmarks import sparse_jacobians


@pytest.mark.extended
def test_each_problem_gets_a_row():
    rows = [sparse_jacobians.measure(name, 30, rounds=1) for name in sparse_jacobians.PROBLEMS]
    assert [row["entries"] for row in rows] == [91, 110, 91]
