#!/usr/bin/env python3
"""Measure colldiag beside nccl-tests, with two ranks sharing one GPU.

usage: against_nccl_tests.py COLLDIAG NCCL_TESTS_FOLDER LIBNCCL [ROUNDS]

NCCL_TESTS_FOLDER holds all_reduce_perf and broadcast_perf, built with MPI. LIBNCCL is a libnccl.so.2 of
version 2.30 or later, which both programs load. The two take turns, and each figure is a median.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from shared_gpu import SIZES, TRANSPORTS, mpirun, nccl_tests, timed, use_nccl

PROGRAMS = {"allreduce": "all_reduce_perf", "broadcast": "broadcast_perf"}


def largest_busbws(tables: str) -> list[float]:
    """The mean of both placements in the last row of each table."""
    rows = [line.split() for line in tables.splitlines() if line.split()[:1] == [str(64 << 20)]]
    return [(float(row[7]) + float(row[11])) / 2 for row in rows]


def peak_memory_mib(command: list[str]) -> float:
    """The largest peak resident size among the launcher's own children."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as launcher:
        while launcher.poll() is None:
            for status in Path("/proc").glob("[0-9]*/status"):
                try:
                    fields = dict(line.split(":", 1) for line in status.read_text().splitlines())
                except OSError:
                    continue
                if int(fields["PPid"]) == launcher.pid and "VmHWM" in fields:
                    peak = max(peak, int(fields["VmHWM"].split()[0]))
            time.sleep(0.05)
    return peak / 1024


def measure_round(colldiag: str, peer: Path, folder: Path, figures: dict[str, list[float]]) -> None:
    cases = [(transport, collective) for transport in TRANSPORTS for collective in PROGRAMS]
    total = 0.0
    for transport, collective in cases:
        seconds, table = nccl_tests(peer / PROGRAMS[collective], folder, 2, transport)
        total += seconds
        figures[f"peer {collective} {transport}"].append(largest_busbws(table)[0])
    figures["peer six sweeps"].append(total)

    choices = ["--collective", ",".join(PROGRAMS), "--transport", ",".join(TRANSPORTS), "--share-gpu"]
    seconds, tables = timed([*mpirun(2), colldiag, "sweep", *choices, *SIZES])
    figures["own six sweeps"].append(seconds)
    for (transport, collective), busbw in zip(cases, largest_busbws(tables), strict=True):
        figures[f"own {collective} {transport}"].append(busbw)

    for who, command in (("peer", [str(peer / "all_reduce_perf")]), ("own", [colldiag, "sweep"])):
        wide = [*command, "-b", "8", "-e", "8G", "-f", "2", "-c"]
        figures[f"{who} checking"].append(timed([*wide, "1"])[0] - timed([*wide, "0"])[0])


def main() -> None:
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    colldiag, peer, nccl = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    use_nccl(nccl)
    figures: dict[str, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(int(sys.argv[4]) if len(sys.argv) == 5 else 3):
            measure_round(colldiag, peer, Path(folder), figures)

    for name, values in figures.items():
        median = statistics.median(values)
        spread = f"({min(values):.2f} to {max(values):.2f})"
        if name.startswith("own "):
            theirs = statistics.median(figures["peer " + name[4:]])
            unit = "GB/s" if name.split()[1] in PROGRAMS else "s"
            against = f"nccl-tests {theirs:6.2f}: {median / theirs:.3f}x"
            print(f"{name[4:]:20} {median:6.2f} {unit:4} {spread}, {against}")
    print(f"supervisor's peak    {peak_memory_mib([*mpirun(2), colldiag, '--share-gpu']):6.1f} MiB")


if __name__ == "__main__":
    main()
