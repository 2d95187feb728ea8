"""Counting cores and sharing them out, on made-up machines."""

import math
import os
import sys
from unittest import mock

import pytest

import plugrad.machine
from plugrad._internal import cpu_quota, usable_cores
from plugrad.backends.numpy.compiler.executable import thread_count
from plugrad.optim.distributed.cores import claim_share

APART = [(n, n + 8) for n in range(8)]  # as Intel numbers its hardware threads
ADJACENT = [(2 * n, 2 * n + 1) for n in range(8)]
HYBRID = [(0, 1), (2, 3), (4,), (5,)]


class Machine:
    def __init__(self, root):
        self.root, self.affinity = root, {0}

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(f"{text}\n")

    def has(self, topology):
        self.affinity = {thread for core in topology for thread in core}
        name = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        self.write({name.format(n): ",".join(map(str, core)) for core in topology for n in core})

    def grants(self, quota):
        self.write(version_2("/", {"": f"{int(quota * 100_000)} 100000"}))


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(plugrad.machine, "_ROOT", tmp_path)
    monkeypatch.setattr(plugrad.machine, "sys", mock.Mock(platform="linux"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: machine.affinity, raising=False)
    monkeypatch.delenv("PLUGRAD_NUM_THREADS", raising=False)
    return machine


def version_2(own, limits):
    return {
        "proc/self/cgroup": f"0::{own}",
        "proc/self/mountinfo": "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        "35 24 0:30 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate",
        **{f"sys/fs/cgroup/{group}/cpu.max": limit for group, limit in limits.items()},
    }


def version_1(own, top, limits):
    folder, top = "sys/fs/cgroup/cpu,cpuacct", top.replace(" ", r"\040")
    return {
        "proc/self/cgroup": f"5:cpuset:/other\n4:cpu,cpuacct:{own}\n0::/",
        "proc/self/mountinfo": "40 36 0:35 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        f"41 36 0:36 {top} /{folder} ro master:12 - cgroup cgroup rw,cpu,cpuacct\n"
        "46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw",
        **{f"{folder}/{group}/cpu.cfs_quota_us": limit for group, limit in limits.items()},
        **{f"{folder}/{group}/cpu.cfs_period_us": 50_000 for group in limits},
    }


QUOTAS = {
    "no control groups": ({}, math.inf),
    "v2 unlimited": (version_2("/a", {"a": "max 100000"}), math.inf),
    "v2 container": (version_2("/", {"": "250000 100000"}), 2.5),
    "v2 parent": (version_2("/a/b", {"a": "300000 100000", "a/b": "400000 100000"}), 3),
    "v2 neighbour": (version_2("/a/b", {"a/c": "100000 100000", "a/b": "40000 10000"}), 4),
    "v1 unlimited": (version_1("/a", "/", {"": -1, "a": -1}), math.inf),
    "v1 host": (version_1("/a/b", "/", {"a": 100_000, "a/b": -1, "other": 1000}), 2),
    "v1 container": (version_1("/docker/f00", "/docker/f00", {"": 25_000}), 0.5),
    "v1 nested": (version_1("/my pod/job", "/my pod", {"": 400_000, "job": 150_000}), 3),
    "v1 another's mount": (version_1("/a", "/b", {"": 50_000}), math.inf),
}


@pytest.mark.parametrize(("files", "quota"), QUOTAS.values(), ids=QUOTAS)
def test_quota(machine, files, quota):
    machine.write(files)
    assert cpu_quota() == quota


@pytest.mark.parametrize("topology", [APART, ADJACENT, HYBRID])
def test_one_thread_for_each_physical_core(machine, topology):
    machine.has(topology)
    assert usable_cores() == topology
    assert thread_count() == len(topology)


def test_only_cores_in_the_affinity_count(machine):
    machine.has(APART)
    machine.affinity = {1, 2, 9, 11}
    assert usable_cores() == [(1, 9), (2,), (11,)]


def test_a_sandbox_that_hides_the_topology(machine):
    machine.affinity = {0, 1, 2}
    assert thread_count() == 3


@pytest.mark.parametrize(("quota", "threads"), [(0.5, 1), (2.5, 2), (4, 4), (12, 8)])
def test_threads_keep_within_the_quota_unless_told(machine, monkeypatch, quota, threads):
    machine.has(APART)
    machine.grants(quota)
    assert thread_count() == threads
    monkeypatch.setenv("PLUGRAD_NUM_THREADS", "16")
    assert thread_count() == 16


def test_other_systems_count_physical_cores_too(machine):
    psutil = pytest.importorskip("psutil")
    plugrad.machine.sys.platform = "darwin"
    with mock.patch.object(psutil, "cpu_count", lambda logical=True: 12 if logical else 6):
        assert thread_count() == 6


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds ranks")
@pytest.mark.parametrize("topology", [APART, ADJACENT])
@pytest.mark.parametrize(("ranks", "quota", "threads"), [(2, 99, 4), (3, 99, 2), (2, 6, 3)])
def test_ranks_get_whole_cores(machine, topology, ranks, quota, threads):
    pytest.importorskip("threadpoolctl")
    machine.has(topology)
    machine.grants(quota)
    bound = []
    for rank in range(ranks):
        with (
            mock.patch.dict(os.environ, OMP_NUM_THREADS="1"),
            mock.patch.object(os, "sched_setaffinity") as bind,
        ):
            claim_share([usable_cores()] * ranks, rank)
            assert thread_count() == threads
        bound.append(set(bind.call_args.args[1]))
    owners = [[cpus for cpus in bound if cpus & set(core)] for core in topology]
    assert max(map(len, owners)) == 1
    assert [len(cpus) for cpus in bound] == [8 // ranks * 2] * ranks
