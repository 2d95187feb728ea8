"""The section on data-parallel training."""

import json
import os
import subprocess
import sys

from benchmarks.hosts import MPIEXEC, Unavailable, two_hosts


def _measure(command):
    environment = os.environ | {"PLUGRAD_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL)
    return json.loads(output.splitlines()[-1])


def _on_one_host(program):
    if MPIEXEC is None:
        return {"without overlap": "no mpiexec"}
    return _measure([MPIEXEC, "-n", "2", *program])


def _across_hosts(program):
    try:
        with two_hosts() as hosts:
            hosts.shape("1gbit")
            return _measure(hosts.mpiexec(*program))
    except Unavailable as reason:
        return {"without overlap": f"no such hosts: {reason}"}


def ranks(options):
    """Median milliseconds for a step of gpt on MPI ranks, each with one core and a whole batch.
    The two hosts are network namespaces of one machine, joined by a link that `tc` slows down."""
    program = [sys.executable, "-m", "benchmarks.data_parallel", str(options.rounds)]
    program += ["--odd"] * options.odd
    yield "1 rank", _measure(program)
    yield "2 ranks, one host", _on_one_host(program)
    yield "2 ranks, two hosts at 1 Gbit/s", _across_hosts(program)
