"""A process of its own for each library, so that their thread pools and allocators never meet."""

import contextlib
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import time
import traceback

import numpy as np

from benchmarks import libraries, scientific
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
        self.bytes_after_imports = _peak_bytes()

    def build(self, workload, odd, sizes):
        self.step = self.library.make_step(WORKLOADS[workload](odd, **sizes))

    def losses(self, count):
        return [self.step() for _ in range(count)]

    def peak_bytes(self):
        return _peak_bytes() - self.bytes_after_imports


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


def _peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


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
