"""The profiler plugin in real jobs of 8 ranks on one GPU. Each job goes through one fault after another.

With COLLDIAG_RECORD set to a folder, it leaves the looks and traces there.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from support.gpu import LOOPBACK, NCCL, config, faulty_nccl, needs_gpu, needs_new_nccl, shared_gpu, traced
from support.jobs import SEED, TORCH_PYTHON, blamed, free_port, has_torch, nccl_job, torch_job
from support.program import COLLDIAG, ROOT, colldiag

pytestmark = [needs_gpu, pytest.mark.skipif(not has_torch(), reason="needs PyTorch")]

RANKS = 8
# The fault, its finding, and the steps that it needs to show. Traces remember the slow ones.
FAULTS = [
    ("sleep", "rank-stalled", 0),
    ("stop", "rank-stalled", 0),
    ("cut", "connection-stalled", 0),
    ("slow_gpu", "straggler", 6),
    ("throttle", "connection-slow", 3),
    ("long_kernel", "kernel-stuck", 0),
    ("kill", "rank-stalled", 0),
]


def steps_of(job):
    return (job.folder / "job.log").read_text().count(" loss ")


def await_steps(job, count):
    wanted, deadline = steps_of(job) + count, time.monotonic() + 25
    while steps_of(job) < wanted:
        assert time.monotonic() < deadline, (job.folder / "job.log").read_text()[-2000:]
        time.sleep(0.05)


def look(job, name, pid, window=1):
    """What attach says now, and explain of the live traces."""
    flags = ["attach", "--pid", pid, "--window", window]
    record = Path(os.environ.get("COLLDIAG_RECORD", job.folder), f"{job.folder.name}-{name}")
    record.mkdir(parents=True)
    live = colldiag(*flags, "--html", record / "page.html")
    after = colldiag("explain", job.folder / "traces")
    if "COLLDIAG_RECORD" in os.environ:
        (record / "look.json").write_text(json.dumps(live.report))
        subprocess.run(["tar", "-I", "gzip -1", "-cSf", record / "traces.tar.gz", "-C", job.folder, "traces"])
    return live, after


def go_through_the_faults(folder, shape, settings, other_jobs):
    """Gives what was misjudged."""
    wrong = []

    def expect(name, expected, pid):
        # A trace shows a graph's call only when the GPU reaches it. The driver shows the kernel before it, in
        # a longer look and if few processes share the GPU.
        is_hidden = (shape, name) == ("graph", "long_kernel")
        began = time.monotonic()
        live, after = look(job, name, pid, 7 if is_hidden else 1)
        for result, wanted in (
            (live, expected),
            (after, ("rank-stalled", expected[1]) if is_hidden else expected),
        ):
            if blamed(result) != wanted or result.report["calls"][0]["source"] != "traces":
                wrong.append(f"{folder.name} {name}: not {wanted}")
                print(wrong[-1], result)
        print(
            f"{folder.name} {name} {expected} in {time.monotonic() - began:.1f} s; {len(wrong)} wrong so far",
            flush=True,
        )

    # Left to itself, PyTorch ends the ranks that lose a peer, and there would be no job to attach to.
    settings = settings | traced(folder) | {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0", "JOB_LAYERS": "1"}
    with torch_job(folder, "nccl", f"{shape}-ordered", RANKS, **settings) as job:
        expect("none", None, job.pid)
        pause = folder / f"pause-at-{steps_of(job) + 2}"
        pause.touch()
        await_steps(job, int(pause.name.rpartition("-")[2]) - steps_of(job))
        time.sleep(1.5)
        expect("pause", None, job.pid)
        pause.unlink()
        for fault, finding, steps in FAULTS:
            wait(other_jobs if fault == "long_kernel" else [])
            await_steps(job, 1)
            culprit = random.Random(SEED + folder.name + fault).randrange(RANKS)
            order = folder / f"{fault}-{culprit}"
            order.touch()
            job.await_files(f"begun-{fault}", seconds=20)
            await_steps(job, steps) if steps else time.sleep(1.3)
            ends = {culprit, (culprit + 1) % RANKS} if finding.startswith("connection") else {culprit}
            expect(fault, (finding, sorted(ends)), job.processes[culprit - 1].pid)
            order.unlink()
            job.processes[culprit].send_signal(signal.SIGCONT)
    return wrong


@pytest.mark.parametrize(("fsdp", "graph"), [("bundled", "newest"), ("newest", "bundled")])
@needs_new_nccl
def test_each_fault_is_named_under_pytorchs_nccl_and_the_newest(tmp_path, fsdp, graph):
    settings = {"bundled": {}, "newest": {"LD_PRELOAD": NCCL}}
    with ThreadPoolExecutor() as pool:
        first = pool.submit(go_through_the_faults, tmp_path / f"fsdp-{fsdp}", "fsdp", settings[fsdp], [])
        second = pool.submit(
            go_through_the_faults, tmp_path / f"graph-{graph}", "graph", settings[graph], [first]
        )
    wrong = first.result() + second.result()
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    ("fault", "finding"), [("none", None), ("sleep", "rank-stalled"), ("mismatch", "collective-mismatch")]
)
@needs_new_nccl
def test_a_plain_mpi_program_over_p2p(tmp_path, fault, finding):
    libraries = f"{Path(NCCL).parent}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    settings = (
        traced(tmp_path)
        | LOOPBACK
        | {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_NCHANNELS": "4", "LD_LIBRARY_PATH": libraries}
    )
    with nccl_job(tmp_path, fault, 4, NCCL_RAS_ADDR=f"127.0.0.1:{free_port()}", **settings) as job:
        time.sleep(1.5)
        results = look(job, fault, job.pid)
        if finding is None:
            assert job.finish() == {0}
            results += (colldiag("explain", tmp_path / "traces"),)
    for result in results:
        assert blamed(result) == (finding and (finding, [job.culprit])) and result.code == bool(finding), (
            result
        )


@needs_new_nccl
def test_the_check_names_the_dead_connection_of_its_own_workers(tmp_path):
    sweep = {"collectives": ["allreduce"], "min_size": "4K", "max_size": "16M", "iterations": 1}
    flags = config(
        tmp_path, transports=["socket"], force_all_ranks=True, nccl=sweep, stall_timeout=4, prove_fixes=False
    )
    result = shared_gpu(
        *flags, ranks=3, **faulty_nccl("cut", 1, FAULT_BYTES="1000000", FAULT_IF="NCCL_SHM_DISABLE")
    )
    assert blamed(result) == ("connection-stalled", [1, 2]), result


def run_under_colldiag(folder, fault, *flags):
    (folder / "dumps").mkdir(parents=True)
    launch = [
        TORCH_PYTHON,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        str(RANKS),
        "--master-port",
        str(free_port()),
    ]
    job = [*launch, ROOT / "tests/faults/jobs/faulty_torch_job.py", "nccl", fault, "5", folder]
    settings = (
        os.environ
        | LOOPBACK
        | {"OMP_NUM_THREADS": "1", "JOB_LAYERS": "1", "NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}"}
    )
    return subprocess.Popen(
        [COLLDIAG, "run", "--out", folder / "out", *flags, "--", *job],
        env=settings,
        stdout=subprocess.DEVNULL,
    )


def test_run_names_a_dead_connection_and_stops_the_job(tmp_path):
    with run_under_colldiag(tmp_path, "fsdp-cut", "--stuck-for", "5", "--on-stuck", "stop") as job:
        try:
            assert job.wait(120) == 1
        finally:
            job.terminate()
    report = json.loads((tmp_path / "out/report.json").read_text())
    took = report["job"]["commands"][0]["ended_s"] - (tmp_path / "started").stat().st_mtime
    print(f"stopped {took:.1f} s after the cut; {report['action']}; {report['job']['retest']}")
    if "COLLDIAG_RECORD" in os.environ:
        shutil.copytree(tmp_path / "out", Path(os.environ["COLLDIAG_RECORD"], "run-cut"))
    assert (report["findings"][0]["id"], report["findings"][0]["where"]["ranks"]) == (
        "connection-stalled",
        [5, 6],
    )
    assert len([f for f in report["findings"] if f["severity"] != "info"]) == 1
    assert report["job"]["stopped"] and report["action"]["kind"] == "retry"
    assert blamed(colldiag("explain", tmp_path / "out")) == ("connection-stalled", [5, 6])
