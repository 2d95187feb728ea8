import pytest

from benchmarks import sparse_jacobians


@pytest.mark.extended
def test_each_problem_gets_a_row(capsys):
    sparse_jacobians.main(["--unknowns", "30", "--rounds", "1"])
    rows = capsys.readouterr().out.splitlines()[2:]
    assert [row.split(" | ")[:2] for row in rows] == [
        ["| banded", "91"],
        ["| collocation", "110"],
        ["| Hessian", "91"],
    ]
