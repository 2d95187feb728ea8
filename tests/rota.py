"""The slow tests are dealt into shares, and a run with `--rota` takes one of them."""

import collections
import itertools
import subprocess
import zlib

SHARES = 5  # a prime, so that parameters in twos and threes do not fall into step with the deal
NAMES = [str(number + 1) for number in range(SHARES)]


def deal(test_ids):
    """The share of each test. A function's cases cost about the same, so they go round in turn.

    Its name says where they start, so no other function's cases can move them.
    """
    dealt = collections.defaultdict(itertools.count)
    functions = [test_id.partition("[")[0] for test_id in test_ids]
    return [NAMES[(zlib.crc32(name.encode()) + next(dealt[name])) % SHARES] for name in functions]


def share_of_commit(repository):
    """Consecutive commits take the shares in turn. A shallow clone cannot count them, and draws."""

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=repository, text=True).strip()

    if git("rev-parse", "--is-shallow-repository") == "true":
        return NAMES[int(git("rev-parse", "HEAD"), 16) % SHARES]
    return NAMES[int(git("rev-list", "--count", "HEAD")) % SHARES]


def keep_share(config, items):
    """Deselect the slow tests of every share but the one asked for."""
    slow = [item for item in items if item.get_closest_marker("slow")]
    shares = deal([item.nodeid for item in slow])
    others = {item for item, share in zip(slow, shares, strict=True) if share != config.option.rota}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


if __name__ == "__main__":
    print(share_of_commit("."))
