import pytest

import plugrad as pg
from benchmarks import report, small_ops
from benchmarks.contest import DISAGREES

pytest.importorskip("torch")


@pytest.mark.parametrize("statement", small_ops.STATEMENTS)
def test_each_statement_agrees_with_pytorch_and_is_timed(statement):
    with pg.use_backend("numpy"):
        row = small_ops.race(statement, rounds=1, calls=2)
    assert 0 < row["plugrad"] < 1e7
    assert 0 < row["torch"] < 1e7


@pytest.mark.parametrize("statement", ["x.std(0)", "xp.zeros(2)", "z += x.std(0)"])
def test_another_value_or_dtype_is_caught(statement):
    assert small_ops.race(statement, rounds=1, calls=1)["plugrad"] == DISAGREES


def test_the_report_ends_with_the_mean_and_the_worst():
    rows = {"a": {"plugrad": 1.0, "torch": 2.0}, "b": {"plugrad": 8.0, "torch": 1.0}}
    assert report.section("small_ops", rows).endswith("| geometric mean | 2 |\n| worst | 8 |")
