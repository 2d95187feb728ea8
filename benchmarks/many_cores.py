"""How busy the pretrained models would keep many threads: an estimate, and no measurement.

    python -m benchmarks.many_cores --threads 16

It comes from the cost model by which the compiler shares work out. That counts uneven shares,
work that is too small to share, packing that threads repeat, and meeting between phases. It knows
nothing of memory bandwidth.
"""

import argparse
import os
from unittest import mock

from benchmarks import pretrained
from benchmarks.pretrained.workloads import MODELS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=16)
    threads = parser.parse_args().threads
    for workload in MODELS:
        step = pretrained.build(workload)
        print(f"{workload}: ", end="")
        with mock.patch.dict(os.environ, PLUGRAD_NUM_THREADS=str(threads)):
            step.function.explain(*step.arguments)


if __name__ == "__main__":
    main()
