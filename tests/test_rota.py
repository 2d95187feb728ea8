"""Every slow test is in one share, and commits take the shares in turn."""

import collections
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import rota

SUITE = """
import pytest

@pytest.mark.slow
@pytest.mark.parametrize("case", range(11))
def test_many(case): ...

@pytest.mark.slow
def test_one(): ...

@pytest.mark.on_jax("slow")
@pytest.mark.parametrize("name", ["numpy", "jax"])
def test_marked_late(name): ...

def test_quick(): ...
"""
QUICK = {"test_quick", "test_marked_late[numpy]"}
SLOW = {"test_one", "test_marked_late[jax]", *(f"test_many[{case}]" for case in range(11))}


@pytest.mark.extended
def test_the_shares_split_the_slow_tests_and_keep_the_others(tmp_path):
    def passed(*options):
        command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "-rp", *options]
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        lines = subprocess.check_output(command, cwd=tmp_path, env=env, text=True).splitlines()
        return {line.partition("::")[2] for line in lines if line.startswith("PASSED")}

    (tmp_path / "test_suite.py").write_text(SUITE)
    shares = [passed(f"--rota={name}") for name in rota.NAMES]
    assert set.intersection(*shares) == QUICK
    assert sorted(test for share in shares for test in share - QUICK) == sorted(SLOW)
    assert passed("--rota=1", "-n2", "-k", "not 0") == shares[0] - {"test_many[0]", "test_many[10]"}


def test_the_cases_of_a_function_are_spread_evenly_whatever_else_is_collected():
    cases = [f"test_a.py::test_f[{case}]" for case in range(3 * rota.SHARES)]
    assert collections.Counter(rota.deal(cases)) == dict.fromkeys(rota.NAMES, 3)
    assert rota.deal(["test_a.py::test_e[0]", *cases])[1:] == rota.deal(cases)


def test_commits_take_every_share_in_full_and_in_shallow_clones(tmp_path):
    def git(*arguments):
        author = "-c", "user.name=A", "-c", "user.email=a@example.org"
        date = "2020-01-01T00:00:00Z"  # fixes the hashes
        env = {"PATH": os.environ["PATH"], "GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        subprocess.run(["git", *author, *arguments], cwd=tmp_path, env=env, check=True)

    git("init", "-q")
    full, shallow = [], []
    for number in range(4 * rota.SHARES):
        git("commit", "-q", "--allow-empty", "-m", "Change nothing")
        git("clone", "-q", "--depth=1", tmp_path.as_uri(), str(number))
        full.append(rota.share_of_commit(tmp_path))
        shallow.append(rota.share_of_commit(tmp_path / str(number)))
    assert sorted(full[: rota.SHARES]) == sorted(set(shallow)) == rota.NAMES
