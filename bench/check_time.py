#!/usr/bin/env python3
"""check_time.py COLLDIAG NCCL_TESTS_FOLDER LIBNCCL [ROUNDS]: the default check beside one nccl-tests launch.

The arguments are those of against_nccl_tests.py. The ranks share one GPU: in turns, and together under MPS.
"""

import json
import statistics
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

from shared_gpu import mpirun, mps, nccl_tests, timed, use_nccl


def measure(colldiag: str, peer: Path, folder: Path, ranks: int, rounds: int) -> str:
    own, theirs, stages = [], [], []
    for _ in range(rounds):
        theirs.append(nccl_tests(peer / "all_reduce_perf", folder, ranks, "p2p")[0])
        seconds, report = timed([*mpirun(ranks), colldiag, "--share-gpu", "--json", "-"])
        own.append(seconds)
        stages.append(json.loads(report)["stage_s"])
    check, launch = statistics.median(own), statistics.median(theirs)
    medians = {stage: statistics.median(each[stage] for each in stages) for stage in stages[0]}
    spent = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in medians.items() if seconds >= 0.05)
    spread = f"({min(own):.2f} to {max(own):.2f})"
    return f"{check:.2f} s {spread}, nccl-tests {launch:.2f} s: {check / launch:.2f}x\n  {spent}"


def main(colldiag: str, peer: str, nccl: str, rounds: str = "3") -> None:
    use_nccl(Path(nccl))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for together, sizes in ((False, [2]), (True, [2, 8])):
            with mps(folder) if together else nullcontext():
                # The first launch reads the libraries from disk, or starts the MPS server.
                nccl_tests(Path(peer, "all_reduce_perf"), folder, 2, "p2p")
                for ranks in sizes:
                    row = measure(colldiag, Path(peer), folder, ranks, int(rounds))
                    print(f"{ranks} ranks, {'under MPS' if together else 'taking turns'}: {row}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
