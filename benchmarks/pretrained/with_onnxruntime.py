"""ONNX Runtime, with its default settings."""

import os

import onnxruntime

from benchmarks.pretrained.exported import exported
from benchmarks.pretrained.step import Step


class Library:
    def build(self, workload, odd, **sizes):
        (path, feed), settings = exported(workload, odd, sizes), onnxruntime.SessionOptions()
        if hasattr(os, "sched_getaffinity"):  # by itself it counts the whole machine's cores
            settings.intra_op_num_threads = len(os.sched_getaffinity(0))
        session = onnxruntime.InferenceSession(path, settings)
        return Step(session.run, [(None, feed)], lambda outputs: outputs[0])
