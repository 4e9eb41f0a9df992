"""The judge on the plugin's traces of real NCCL jobs, which tests/gpu/test_traces.py records.

The PyTorch jobs have eight ranks that talk over sockets, under PyTorch's NCCL 2.28.9 (bundled) or 2.32.3
(newest), and had other faults before. Other jobs shared their H100 or H200.
"""

import json
import lzma
import tarfile

import pytest
from support.jobs import blamed
from support.program import ROOT, colldiag

TRACES = ROOT / "tests/data/traces"
LOOKS = {
    "fsdp-bundled-none": None,
    "fsdp-newest-none": None,
    "graph-bundled-none": None,
    "graph-newest-none": None,
    "fsdp-bundled-pause": None,
    "graph-newest-pause": None,
    "fsdp-bundled-cut": ("connection-stalled", [4, 5]),
    "fsdp-newest-cut": ("connection-stalled", [6, 7]),
    "graph-newest-cut": ("connection-stalled", [4, 5]),
    "fsdp-bundled-throttle": ("connection-slow", [0, 1]),
    "graph-bundled-throttle": ("connection-slow", [5, 6]),
    "graph-newest-throttle": ("connection-slow", [6, 7]),
    "graph-newest-backlog": ("connection-slow", [6, 7]),  # throttled, and its queue never empties
    "fsdp-bundled-long_kernel": ("kernel-stuck", [5]),
    "fsdp-newest-long_kernel": ("kernel-stuck", [0]),
    "fsdp-bundled-slow_gpu": ("straggler", [7]),
    "graph-newest-slow_gpu": ("straggler", [0]),
    "fsdp-bundled-sleep": ("rank-stalled", [3]),
    "graph-newest-sleep": ("rank-stalled", [6]),
    "graph-newest-stop": ("rank-stalled", [4]),
    "graph-bundled-kill": ("rank-stalled", [4]),
    "graph-newest-kill": ("rank-stalled", [5]),
}


def load(name):
    return json.loads(lzma.decompress((TRACES / f"{name}.json.xz").read_bytes()))


def judge(run):
    return colldiag("report", "-", stdin=json.dumps(run).encode())


def traces_alone(name):
    run = load(name)
    run["looks"][0].update(answers=[], gpus=[])
    for process in run["looks"][0]["processes"]:
        process["connections"] = []
    return run


@pytest.mark.parametrize("name", LOOKS)
def test_each_look_gets_its_finding_from_the_traces_alone_too(name):
    for run in load(name), traces_alone(name):
        result = judge(run)
        assert blamed(result) == LOOKS[name], result


@pytest.mark.parametrize("ranks_per_host", [1, 2, 4])
@pytest.mark.parametrize("name", LOOKS)
def test_each_host_may_have_its_own_clock_where_a_ring_and_a_tree_share_connections(name, ranks_per_host):
    run = traces_alone(name)
    for trace in run["looks"][0]["traces"]:
        host = trace["rank"] // ranks_per_host
        trace["boot_id"] += str(host)
        trace["uptime_s"] += 1000.5 * (host * 3 % 8)
    result = judge(run)
    assert blamed(result) == LOOKS[name], result


def test_a_rank_without_a_trace_is_listed():
    run = load("graph-newest-backlog")
    assert "no trace was found" not in judge(run).out
    del run["looks"][0]["traces"][6]
    assert "in 1 rank on vm: no trace was found" in judge(run).out


def test_a_slow_gpu_is_told_from_a_late_cpu():
    assert "its GPU gets to them late" in judge(load("fsdp-bundled-slow_gpu")).finding("straggler")["summary"]


def test_the_driver_shows_the_kernel_before_a_graph():
    assert blamed(judge(load("graph-newest-long_kernel"))) == ("kernel-stuck", [4])


def test_a_process_that_the_drivers_few_samples_missed_is_not_called_idle():
    assert "GPU is idle" not in judge(load("fsdp-bundled-long_kernel")).out


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mpi-mismatch", ("collective-mismatch", [1])),
        ("fsdp-bundled-kill", ("rank-stalled", [3])),
    ],
)
def test_the_files_name_the_culprit_afterwards(name, expected):
    result = colldiag("explain", TRACES / f"{name}.tar.xz")
    assert blamed(result) == expected, result


@pytest.mark.parametrize("name", ["mpi-none", "fsdp-newest-none"])
def test_files_that_were_copied_one_by_one_from_a_running_job_blame_nobody(name):
    result = colldiag("explain", TRACES / f"{name}.tar.xz")
    assert (blamed(result), result.code) == (None, 3) and "traces were copied" in result.out, result


STEPS = "".join(f"2027-01-01 00:51:{10 + step} step {step} loss 0.7\n" for step in range(30))
CANCELLED = "slurmstepd: error: *** JOB 88 ON vm CANCELLED AT 2027-01-01T{} DUE TO TIME LIMIT ***\n"
TIMED_OUT = (
    "[rank0]:[E101 01:01:41.8 ProcessGroupNCCL.cpp:632] [Rank 0] Watchdog caught collective operation "
    "timeout: WorkNCCL(SeqNum=51, OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600012 milliseconds before "
    "timing out.\n"
)


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ("", ["rank-stalled"]),
        (CANCELLED.format("00:51:40"), ["job-cancelled"]),
        (CANCELLED.format("02:51:00"), ["job-cancelled", "rank-stalled"]),
        (TIMED_OUT, ["rank-stalled"]),
    ],
)
def test_a_wait_counts_unless_the_log_shows_that_the_job_was_ended_at_work(end, expected):
    archive = TRACES / "graph-bundled-long_kernel.tar.xz"
    result = colldiag("explain", archive, "-", stdin=(STEPS + end).encode())
    assert result.ids() == expected and result.code != 0, result


def test_ranks_whose_graphs_end_was_reported_too_early_are_still_in_their_call():
    """A copy of the files does not show that rank 4 is stopped."""
    result = colldiag("explain", TRACES / "graph-bundled-stop.tar.xz", "-", stdin=TIMED_OUT.encode())
    assert result.ids() == ["hang"] and "below the program" in result.out, result


def test_a_rank_that_may_be_behind_a_kernel_is_not_told_to_wait_longer():
    finding = colldiag("explain", TRACES / "graph-bundled-long_kernel.tar.xz").finding("rank-stalled")
    assert finding["where"]["ranks"] == [2] and "an earlier kernel" in finding["fixes"][0]["action"]


@pytest.mark.parametrize("message", ["preparing to dump debug info", "has a new complaint"])
def test_what_all_ranks_print_when_run_stops_them_does_not_displace_the_dead_connection(tmp_path, message):
    with tarfile.open(TRACES / "run-cut.tar.xz") as archive:
        archive.extractall(tmp_path)
    [log] = tmp_path.glob("out/evidence/*/*.log")
    log.write_text(log.read_text().replace("preparing to dump debug info", message))
    result = colldiag("explain", tmp_path / "out")
    assert (result.ids(), blamed(result)[1]) == (["connection-stalled"], [5, 6]), result
    assert result.report["action"]["kind"] == "retry", result
