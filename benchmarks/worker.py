"""A process of its own for each library, so that their thread pools and allocators never meet."""

import contextlib
import functools
import multiprocessing
import os
import re
import resource
import signal
import statistics
import sys
import time
import traceback
from pathlib import Path

import numpy as np

from benchmarks import libraries, pretrained, scientific
from benchmarks.workloads import WORKLOADS


class NoResult(Exception):
    """The contender failed or ran out of time."""


class Measurements:
    """What a worker can be asked about its `step`. Times are in seconds."""

    def one_step(self):
        start = time.perf_counter()
        self.step()
        return time.perf_counter() - start

    def median_step(self, seconds):
        times, end = [], time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            times.append(self.one_step())
        return statistics.median(times)

    def call(self, function, *arguments):
        return function(*arguments)


class Training(Measurements):
    """The step trains one of the workloads."""

    def __init__(self, contender):
        self.library = libraries.load(contender)
        self.bytes_after_imports = peak_bytes()

    def build(self, workload, odd, sizes):
        self.step = self.library.make_step(WORKLOADS[workload](odd, **sizes))

    def losses(self, count):
        return [self.step() for _ in range(count)]

    def peak_bytes(self):
        return peak_bytes() - self.bytes_after_imports


class Science(Measurements):
    """The step runs one of the scientific programs."""

    def __init__(self, contender):
        self.contender = contender

    def build(self, name, form, odd, sizes):
        function, arguments = scientific.build(name, self.contender, form, odd, **sizes)
        finish = scientific.load(self.contender).finish
        self.step = lambda: finish(function(*arguments))

    def results(self):
        return [np.array(x) for x in self.step()]


class Made(Measurements):
    """The step is whatever a function makes for the contender."""

    def __init__(self, contender):
        self.contender = contender

    def build(self, make):
        self.step, figures = make(self.contender)
        return figures

    def results(self, count):
        return np.array([np.array(self.step()) for _ in range(count)])


class Pretrained(Measurements):
    """The step runs a published model, or one layer."""

    def __init__(self, contender):
        self.contender = contender

    def build(self, workload, odd, sizes):
        self.step = pretrained.build(workload, self.contender, odd, **sizes)

    def results(self, count):
        return [array for _ in range(count) for array in self.step.results()]

    def peak_bytes(self):
        return peak_bytes()

    def hold_arguments(self):
        """From now on, every step has the sizes of the last."""
        self.step.hold_arguments()

    def watched_steps(self, count):
        """The time and the result of each step, and how many processes they started in all."""
        times, results, before = [], [], len(_started_processes())
        for _ in range(count):
            start = time.perf_counter()
            results.append(self.step())
            times.append(time.perf_counter() - start)
        return times, results, len(_started_processes()) - before


@functools.cache
def _started_processes():
    """A list that grows by each process started from now on."""
    started = []
    sys.addaudithook(lambda event, details: event == "subprocess.Popen" and started.append(details))
    return started


def peak_bytes():
    if sys.platform == "linux":  # its getrusage starts from the peak of the parent process
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _serve(connection, kind, contender, cache):
    os.setsid()  # a group of its own, so that its compilers end with it
    os.environ.update(PLUGRAD_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    measurements = None
    while True:
        try:
            method, arguments = connection.recv()
        except (EOFError, ConnectionError):
            return
        try:
            measurements = measurements or kind(contender)
            connection.send(getattr(measurements, method)(*arguments))
        except Exception as error:
            traceback.print_exc()
            connection.send(NoResult(type(error).__name__))


class Worker:
    """Runs a `kind` of `Measurements` elsewhere. Starts on first use, and after a time-out."""

    def __init__(self, contender, cache, time_limit, kind=Training):
        self.contender, self.cache, self.time_limit = contender, cache, time_limit
        self.kind = kind
        self.process = None

    def ask(self, method, *arguments):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            setting = (theirs, self.kind, self.contender, self.cache)
            self.process = context.Process(target=_serve, args=setting)
            self.process.start()
            theirs.close()
        self.connection.send((method, arguments))
        if not self.connection.poll(self.time_limit):
            self.close()
            raise NoResult(f"over {self.time_limit:g} s")
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise NoResult("crashed") from None
        if isinstance(answer, NoResult):
            raise answer
        return answer

    def close(self):
        if self.process is not None:
            self.connection.close()  # an idle worker takes this as its cue to leave
            self.process.join(5)
            if self.process.is_alive():
                with contextlib.suppress(ProcessLookupError):  # it has yet to make its group
                    os.killpg(self.process.pid, signal.SIGKILL)
                self.process.kill()
                self.process.join()
            self.process = None
