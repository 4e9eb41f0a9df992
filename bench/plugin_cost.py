#!/usr/bin/env python3
"""plugin_cost.py BUILD LIBNCCL INSPECTOR [ROUNDS [CALLS]]: what the profiler plugin costs a job.

Four ranks share one GPU under MPS, so LIBNCCL must be 2.30 or later. INSPECTOR is the library of NCCL's
Inspector. Each round runs the job without a plugin, with colldiag's and with Inspector.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from shared_gpu import mpirun, mps, use_nccl

MEASURES = ["allreduce of 64 KiB, us", "the same in a graph, us", "a step, us", "peak memory, KiB"]


def measure(build: Path, calls: str, environment: dict[str, str]) -> list[float]:
    command = [*mpirun(4), "--bind-to", "none", str(build / "bin/nccl_job"), "time", calls]
    output = subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True, timeout=60
    ).stdout
    return [float(word) for word in output.rpartition("times ")[2].split()[: len(MEASURES)]]


def main(build: str, nccl: str, inspector: str, rounds: str = "3", calls: str = "45000") -> None:
    plugin = subprocess.check_output([f"{build}/bin/colldiag", "plugin"], text=True).strip()
    use_nccl(Path(nccl))
    with tempfile.TemporaryDirectory() as folder, mps(Path(folder)):
        common = os.environ | {
            "NCCL_MULTI_RANK_GPU_ENABLE": "1",
            "COLLDIAG_TRACE_DIR": f"{folder}/traces",
            "NCCL_INSPECTOR_ENABLE": "1",
            "NCCL_INSPECTOR_DUMP_DIR": f"{folder}/inspector",
            "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS": "500000",
        }
        variants = {
            "none": {"NCCL_PROFILER_PLUGIN": "none"},
            "colldiag": {"NCCL_PROFILER_PLUGIN": plugin},
            "Inspector": {"NCCL_PROFILER_PLUGIN": inspector},
        }
        results: dict[str, list[list[float]]] = {name: [] for name in variants}
        for _ in range(int(rounds)):
            for name, settings in variants.items():
                results[name].append(measure(Path(build), calls, common | settings))
                print(name, *results[name][-1], flush=True)
        size = max(path.stat().st_size for path in Path(folder, "traces").iterdir())
    for at, what in enumerate(MEASURES):
        medians = {name: statistics.median(row[at] for row in rows) for name, rows in results.items()}
        print(
            f"{what:26}",
            *(f"{name} {value:.1f} ({value / medians['none']:.3f}x) " for name, value in medians.items()),
        )
    print(f"a trace file has {size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
