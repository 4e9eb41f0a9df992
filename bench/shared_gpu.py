"""What the benchmarks need whose ranks share one GPU."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

SIZES = ["-b", "1K", "-e", "64M", "-f", "16", "-n", "5", "-w", "1"]
TRANSPORTS = {
    "p2p": {"NCCL_P2P_LEVEL": "SYS"},
    "shm": {"NCCL_P2P_DISABLE": "1"},
    "socket": {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1", "NCCL_NET": "Socket"},
}
SHARING = {"NCCL_TESTS_DEVICE": "0", "NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_IGNORE_DISABLED_P2P": "2"}
PCI = (
    'class="0x030200" vendor="0x10de" device="0x0000" subsystem_vendor="0x10de" subsystem_device="0x0000" '
    'link_speed="32.0 GT/s PCIe" link_width="16"'
)


def mpirun(ranks: int) -> list[str]:
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", str(ranks)]


def use_nccl(library: Path) -> None:
    os.environ["LD_LIBRARY_PATH"] = f"{library.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"


@contextmanager
def mps(folder: Path) -> Iterator[None]:
    """The ranks' kernels then run together, and with few channels all of them fit the GPU."""
    settings = {"CUDA_MPS_PIPE_DIRECTORY": str(folder), "CUDA_MPS_LOG_DIRECTORY": str(folder)}
    with patch.dict(os.environ, settings, NCCL_MAX_NCHANNELS="4"):
        subprocess.run(["nvidia-cuda-mps-control", "-d"], check=True)
        try:
            yield
        finally:
            subprocess.run(["nvidia-cuda-mps-control"], input=b"quit\n", check=True)


def timed(command: list[str], settings: dict[str, str] | None = None) -> tuple[float, str]:
    began = time.monotonic()
    done = subprocess.run(command, env={**os.environ, **(settings or {})}, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.monotonic() - began, done.stdout


def write_topologies(folder: Path, ranks: int) -> None:
    """Give each rank a bus id of its own, as --share-gpu does."""
    query = ["nvidia-smi", "-i", "0", "--query-gpu=pci.bus_id,compute_cap", "--format=csv,noheader"]
    bus_id, capability = timed(query)[1].strip().lower().split(", ")
    for rank in range(ranks):
        (folder / f"{rank}.xml").write_text(
            '<system version="1"><cpu numaid="0" affinity="ffffffff" arch="x86_64" vendor="GenuineIntel" '
            f'familyid="6" modelid="207"><pci busid="0000:a{rank}:00.0" {PCI}>'
            f'<gpu dev="0" sm="{capability.replace(".", "")}" rank="{rank}" gdr="0" keep="1"/>'
            f'<pci busid="{bus_id[-12:]}" {PCI}/></pci></cpu></system>'
        )


def nccl_tests(program: Path, folder: Path, ranks: int, transport: str) -> tuple[float, str]:
    write_topologies(folder, ranks)
    own_topology = ["sh", "-c", f'NCCL_TOPO_FILE={folder}/$OMPI_COMM_WORLD_RANK.xml exec "$@"', "-"]
    return timed([*mpirun(ranks), *own_topology, str(program), *SIZES], SHARING | TRANSPORTS[transport])
