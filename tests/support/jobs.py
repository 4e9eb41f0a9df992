"""Real MPI and PyTorch jobs with one planted fault, for `attach` and `explain` to look at."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from support.program import BUILD, ROOT, colldiag, mpirun

SEED = os.environ.get("COLLDIAG_SEED", "1")
TORCH_PYTHON = os.environ.get("COLLDIAG_TORCH_PYTHON", sys.executable)


def has_torch():
    probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
    return subprocess.run([TORCH_PYTHON, "-c", probe]).returncode == 0


def free_port():
    """Below the ephemeral range, in which NCCL's own listeners could take it first."""
    while True:
        with socket.socket() as listener, contextlib.suppress(OSError):
            listener.bind(("127.0.0.1", random.randrange(15000, 28000)))
            return listener.getsockname()[1]


def blamed(result):
    """The first warning or failure, as its id and ranks."""
    raised = [f for f in result.report["findings"] if f["severity"] != "info"]
    return (raised[0]["id"], raised[0]["where"]["ranks"]) if raised else None


@dataclass
class Job:
    folder: Path
    culprit: int
    processes: list

    @property
    def pid(self):
        """Of the launcher, or of a rank that is not the culprit."""
        return self.processes[(self.culprit + 1) % len(self.processes)].pid

    def attach(self, *flags):
        return colldiag("attach", "--pid", self.pid, *flags)

    def await_files(self, pattern, count=1, seconds=150):
        deadline = time.monotonic() + seconds
        while len(list(self.folder.glob(pattern))) < count:
            runs = any(process.poll() is None for process in self.processes)
            assert runs and time.monotonic() < deadline, (self.folder / "job.log").read_text()[-3000:]
            time.sleep(0.1)
        time.sleep(0.7)

    def finish(self):
        """End the job as it would end by itself, and give its exit codes."""
        (self.folder / "end").touch()
        return {process.wait(60) for process in self.processes}


@contextlib.contextmanager
def running(folder, fault, size, commands_for):
    (folder / "dumps").mkdir(parents=True)
    job = Job(folder, random.Random(SEED + fault).randrange(size), [])
    try:
        with open(folder / "job.log", "a") as log:
            for command, env in commands_for(str(job.culprit)):
                job.processes.append(subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log))
        job.await_files("started")
        yield job
    finally:
        # mpirun must be left to end its ranks.
        for process in job.processes:
            process.send_signal(signal.SIGTERM if len(job.processes) == 1 else signal.SIGKILL)
        for process in job.processes:
            # mpirun sometimes deadlocks once it has ended a rank that was in MPI_Finalize.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(15)
            process.kill()
            process.wait(30)


def mpi_job(folder, fault, size=3, through=()):
    command = [*mpirun(size), *through, BUILD / "bin/faulty_mpi_job", fault]
    return running(folder, fault, size, lambda culprit: [([*command, culprit, folder], {})])


def nccl_job(folder, fault, size, **settings):
    command = [*mpirun(size, "--bind-to", "none"), BUILD / "bin/nccl_job", fault]
    return running(folder, fault, size, lambda culprit: [([*command, culprit, folder], settings)])


def lone_cuda_job(folder, fault):
    command = [TORCH_PYTHON, ROOT / "tests/faults/jobs/lone_cuda_job.py", fault]
    return running(folder, fault, 1, lambda culprit: [([*command, culprit, folder], {})])


def torch_job(folder, backend, fault, size, **settings):
    """The ranks are started one by one, since torchrun would end a job that has lost one."""
    env = {
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}",
        "NCCL_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        **settings,
    }
    command = [TORCH_PYTHON, ROOT / "tests/faults/jobs/faulty_torch_job.py", backend, fault]
    return running(
        folder,
        fault,
        size,
        lambda culprit: [([*command, culprit, folder], env | {"RANK": str(rank)}) for rank in range(size)],
    )
