"""What the GPU tests share. They need one GPU, which their ranks share.

COLLDIAG_NCCL names an NCCL of 2.30 or later, which can put all three transports on one GPU.
COLLDIAG_OLD_NCCL names an older one; by default, the one that the loader finds.
"""

import json
import os
import shutil
import subprocess

import pytest

from support.program import BUILD, COLLDIAG, colldiag, mpirun

NCCL = os.environ.get("COLLDIAG_NCCL", "")
OLD_NCCL = os.environ.get("COLLDIAG_OLD_NCCL", "")
HAS_GPU = (
    bool(shutil.which("nvidia-smi"))
    and subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0
)

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="this machine has no NVIDIA GPU")
needs_new_nccl = pytest.mark.skipif(
    not (HAS_GPU and NCCL), reason="needs an NVIDIA GPU, and NCCL 2.30 or later in COLLDIAG_NCCL"
)

LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo"}

# The default NCCL sweep alone, with few calls: for tests about something else than the sweep's breadth.
SMALL = {
    "transports": [],
    "nccl": {"min_size": "4K", "max_size": "64K", "iterations": 1},
    "mpi": {"collectives": []},
    "coverage": {"allreduce_calls": 0, "collectives": [], "datatypes": [], "modes": []},
    "stall_timeout": 2,
}


def config(folder, **keys):
    """Write a config file of SMALL and these keys, and give the flags that load it."""
    path = folder / "config.json"
    path.write_text(json.dumps({**SMALL, **keys}))
    return ["--config", path]


def shared_gpu(*arguments, ranks=2, env=None, nccl=NCCL, launcher=None, **options):
    """Run `mpirun colldiag arguments --share-gpu` on loopback."""
    library = ["--nccl-lib", nccl] if nccl else []
    return colldiag(
        *arguments,
        "--share-gpu",
        *library,
        launcher=launcher or mpirun(ranks),
        env={**LOOPBACK, **(env or {})},
        **options,
    )


def traced(folder):
    """The settings that make a job write its traces to folder/traces."""
    plugin = subprocess.check_output([COLLDIAG, "plugin"], text=True).strip()
    return {"NCCL_PROFILER_PLUGIN": plugin, "COLLDIAG_TRACE_DIR": str(folder / "traces")}


def faulty_nccl(fault, rank, call="allreduce", **more):
    """The `nccl` and `env` arguments of shared_gpu() for a fault; see faults/collectives/fault.hpp."""
    env = {
        "REAL_NCCL": NCCL or "libnccl.so.2",
        "FAULT": fault,
        "FAULT_RANK": str(rank),
        "FAULT_CALL": call,
        **more,
    }
    return {"nccl": BUILD / "lib/libfaulty_nccl.so", "env": env}
