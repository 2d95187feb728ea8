"""OpenVINO, with its default settings. It uses bfloat16 where the processor has it."""

import openvino

from benchmarks.pretrained.exported import exported
from benchmarks.pretrained.step import Step


class Library:
    def build(self, workload, odd, autocast=False, **sizes):
        path, feed = exported(workload, odd, sizes)
        request = openvino.Core().compile_model(path, "CPU").create_infer_request()
        return Step(lambda: request.infer(feed, share_inputs=True), [()], lambda found: found[0])
