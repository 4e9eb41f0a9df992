"""The judge of `attach` on samples of real NCCL jobs, which tests/gpu/test_hangs.py makes.

Each is of four ranks that share one H100 and talk over sockets, or of one process.
Paths and the host's name are replaced.
"""

import itertools
import json
import lzma

import pytest
from support.jobs import blamed
from support.program import ROOT, colldiag

LOOKS = ROOT / "tests/data/looks"
HEALTHY = ["fsdp-none", "pipeline-none", "graph-none", "lone-none"]
FAULTY = {
    "fsdp-cut": ("connection-stalled", [2, 3]),
    "fsdp-throttle": ("connection-slow", [0, 3]),
    "fsdp-kernel": ("kernel-stuck", [2]),
    "fsdp-queued_kernel": ("kernel-stuck", [1]),
    "fsdp-evaluate": ("straggler", [3]),
    "graph-sleep": ("rank-stalled", [3]),
    "graph-kernel": ("kernel-stuck", [2]),
    "pipeline-sleep": ("rank-stalled", [3]),
    "lone-kernel": ("kernel-stuck", []),
    "lone-host": ("job-stalled", []),
}
SOURCES = ("ras", "connections", "gpus", "stacks")


def load(name, without=()):
    run = json.loads(lzma.decompress((LOOKS / f"{name}.json.xz").read_bytes()))
    look = run["looks"][0]
    look["unread"] += [{"source": source, "why": "left out"} for source in without]
    fields = {
        "ras": ["answers"],
        "connections": ["connections"],
        "gpus": ["gpus"],
        "stacks": ["stack", "first_stack"],
    }
    for source in without:
        for owner in [look] if source in ("ras", "gpus") else look["processes"]:
            owner.update({field: [] for field in fields[source]})
    return run


def judge(run, *flags):
    return colldiag("report", "-", *flags, stdin=json.dumps(run).encode())


@pytest.mark.parametrize("name", [*HEALTHY, *FAULTY])
def test_each_job_gets_its_finding(name):
    result = judge(load(name))
    assert blamed(result) == FAULTY.get(name) and (result.report["verdict"] == "pass") == (name in HEALTHY), (
        result
    )
    assert judge(result.report).report["findings"] == result.report["findings"]


@pytest.mark.parametrize("name", [*HEALTHY, *FAULTY])
def test_fewer_sources_never_move_the_blame_or_pass_a_stuck_job(name):
    finding, culprits = FAULTY.get(name, ("", []))
    for without in [*itertools.combinations(SOURCES, 1), *itertools.combinations(SOURCES, 3)]:
        result = judge(load(name, without))
        raised = blamed(result) or ("", [])
        assert name not in HEALTHY or result.code in (0, 3), (without, result)
        # Without the sockets, the rank behind a bad connection is all that can be seen.
        assert set(raised[1]) <= set(culprits), (without, result)
        is_stuck = finding not in ("", "connection-slow", "straggler")
        assert not is_stuck or result.report["verdict"] != "pass", (without, result)


@pytest.mark.parametrize(("name", "hosts"), [("host", ["n2"]), ("pair", ["n2", "n3"])])
def test_a_throttled_host_whose_connections_queue_unevenly_is_told_from_a_pair(name, hosts):
    """These are of an MPI job on three namespace hosts."""
    assert judge(load(f"mpi-throttled-{name}")).finding("connection-slow")["where"]["hosts"] == hosts


def test_mpi_ranks_whose_short_sleeps_no_sample_hit_still_make_steps():
    result = judge(load("mpi-slow-busy-host"))
    assert (blamed(result), result.report["verdict"]) == (("straggler", [1]), "warn"), result


def test_a_stuck_kernel_is_not_told_to_wait_longer_and_the_page_shows_the_programs_frames(tmp_path):
    result = judge(load("fsdp-kernel"), "--html", tmp_path / "page.html")
    assert "timeout" not in json.dumps(result.finding("kernel-stuck")["fixes"])
    assert "<pre>wait_for_a_kernel (/srv/job/" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("used", "reason", "advice"),
    [
        ({"major_faults": 4000, "swapped_bytes": 3 << 30}, "is swapping: 3 GiB", "host memory"),
        ({"cpu_periods": 50, "throttled_periods": 48}, "CPU limit, in 48 of 50 periods", "--cpus"),
        ({"queued_s": 4}, "waits for a CPU", "taskset"),
    ],
)
def test_a_lack_of_resources_is_named(used, reason, advice):
    run = load("fsdp-evaluate")
    usage = next(rank for rank in run["looks"][0]["processes"] if rank["rank"] == 3)["usage"][-1]
    usage.update({name: usage[name] + more for name, more in used.items()})
    finding = judge(run).finding("straggler")
    assert reason in finding["summary"] and advice in finding["fixes"][0]["action"]


def port(first, last):
    keys = ("active", "sent", "timeouts")
    return [
        {"name": "mlx5_3:1", "samples": [dict(zip(keys, sample, strict=True)) for sample in (first, last)]}
    ]


@pytest.mark.parametrize(
    ("name", "ports", "expected"),
    [
        ("fsdp-cut", port((True, 9, 40), (True, 9, 40)), ("hang", 1)),
        ("fsdp-cut", port((False, 0, 0), (False, 0, 0)), ("hang", 1)),
        ("fsdp-cut", port((True, 9, 40), (True, 9, 42)), ("connection-stalled", 1)),
        ("fsdp-cut", port((True, 9, 0), (False, 9, 0)), ("connection-stalled", 1)),
        ("fsdp-none", port((True, 9, 40), (True, 1 << 40, 41)), ("", 0)),
        ("fsdp-none", port((True, 9, 40), (True, 1 << 40, 49)), ("connection-slow", 0)),
    ],
)
def test_the_counters_of_rdma_ports(name, ports, expected):
    """The ports are made up, and each rank gets a GPU of its own."""
    run = load(name, ["connections"])
    look = run["looks"][0]
    shared = look["gpus"][0]
    look["gpus"] = [shared | {"minor": i, "clients": [client]} for i, client in enumerate(shared["clients"])]
    for answer in look["answers"] if name == "fsdp-cut" else []:
        for rank in answer["communicators"][0]["ranks"]:
            rank["counts"] = {"AllGather": 9}
    look["rdma"] = ports
    result = judge(run)
    assert ((blamed(result) or [""])[0], result.code) == expected, result
    assert "connection" not in expected[0] or result.report["findings"][0]["where"]["devices"] == ["mlx5_3:1"]


@pytest.mark.parametrize("goes_on", [False, True])
def test_data_that_ceases_early_in_a_look_is_no_progress(goes_on):
    """The waiting ranks are made to block, as under Gloo."""
    run = load("pipeline-sleep", ["ras", "gpus", "stacks"])
    for process in run["looks"][0]["processes"]:
        process.update(gpus=[], usage=[], tasks=[])
        for sample in process["samples"] if process["rank"] != 3 else []:
            sample.update(state="S", sleeps_in="futex_wait", wakeups=0)
        for connection in process["connections"]:
            first = connection["samples"][0]
            if first["received"] == 0:
                connection["samples"] = [
                    first | {"sent": first["sent"] + (min(number, 50 if goes_on else 1) << 20)}
                    for number in range(51)
                ]
    assert blamed(judge(run)) == (None if goes_on else ("rank-stalled", [3]))


def test_an_edited_report_is_not_read_as_a_log_without_a_fault(tmp_path):
    saved = (ROOT / "tests/data/reports/format-1-run.json").read_text()
    (tmp_path / "report.json").write_text(saved.replace('"format": 1', '"format": "1"'))
    assert colldiag("explain", tmp_path / "report.json").code in (2, 3)


def test_explain_joins_a_saved_look_with_the_kernels_log(tmp_path):
    (tmp_path / "look.json").write_text(json.dumps(judge(load("graph-sleep")).report, sort_keys=True))
    assert blamed(colldiag("explain", tmp_path)) == ("rank-stalled", [3])
    (tmp_path / "dmesg.txt").write_text("[ 9812.204511] NVRM: Xid (PCI:0000:3b:00): 79, pid=41\n")
    result = colldiag("explain", tmp_path)
    assert result.ids() == ["gpu-fell-off-bus"] and "rank 3 did not enter" in result.out, result


def test_a_look_saved_by_0_2_0_is_judged_as_it_was():
    path = ROOT / "tests/data/reports/format-1-attach.json"
    saved, result = json.loads(path.read_text()), colldiag("report", path)
    assert result.report["findings"][0]["summary"] == saved["findings"][0]["summary"] and result.code == 1


def with_exits(*exits, mpi=True):
    """The three ranks' times and statuses."""
    run = load("mpi-throttled-host")
    for look, (time, status) in zip(run["looks"], exits, strict=True):
        look["job"]["mpi"], look["may_go_on"] = mpi, False
        rank = look["processes"][0]
        rank.update(exit={"at_s": time, "status": status}, connections=[], samples=[{"state": ""}])
    return run


@pytest.mark.parametrize(
    ("left_s", "mpi", "expected"),
    [
        (99, True, ("rank-stalled", [1])),
        (100.2, True, ("job-cancelled", [])),
        (60, True, ("job-cancelled", [])),
        (99, False, ("job-cancelled", [])),
    ],
)
def test_a_rank_that_left_just_before_mpirun_ended_the_others_is_named(left_s, mpi, expected):
    assert blamed(judge(with_exits((100, 15), (left_s, 0), (100, 15), mpi=mpi))) == expected


def test_a_killed_rank_is_named_and_not_those_that_logged_its_loss():
    log = b"[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.1]:1\n"
    logged = colldiag("explain", "-", stdin=log).report
    run = with_exits((100, 256), (100.1, 9), (100, 256)) | {key: logged[key] for key in ("events", "logs")}
    assert blamed(judge(run)) == ("worker-crash", [1])


@pytest.mark.parametrize(("queued_s", "raised"), [(0.1, ["rank-missing"]), (1.5, [])])
def test_a_launcher_that_is_short_of_cpu_time_is_still_starting(queued_s, raised):
    run = load("mpi-throttled-host")
    look = run["looks"][0]
    look["job"] = {"launcher": "torchrun", "python": True}
    samples = [{"state": "S", "wakeups": 10 * n} for n in range(20)]
    usage = [{}, {"main_cpu_s": 0.3, "queued_s": queued_s}]
    look["processes"] = [{"pid": 7, "samples": samples, "usage": usage}]
    assert judge(run | {"looks": [look], "hosts": []}).ids() == raised


@pytest.mark.parametrize(
    ("cpu_s", "stray", "verdict"), [(0.2, 0, "incomplete"), (0.2, 3, "incomplete"), (1.8, 0, "pass")]
)
def test_a_rank_in_mpi_finalize_is_not_at_work_even_if_no_sample_shows_it_asleep(cpu_s, stray, verdict):
    run = load("mpi-throttled-host")
    for look, (wakeups, used_s) in zip(
        run["looks"], [(stray, 1.6), (11000, cpu_s), (stray, 1.6)], strict=True
    ):
        samples = [{"state": "R", "wakeups": wakeups * n // 20} for n in range(21)]
        look["processes"][0].update(samples=samples, usage=[{}, {"main_cpu_s": used_s}], connections=[])
    assert judge(run).report["verdict"] == verdict


@pytest.mark.parametrize(("worker", "verdict"), [("none", "warn"), ("timer", "warn"), ("stream", "fail")])
def test_a_slow_loader_is_at_work_also_when_its_worker_is_sampled_on_the_cpu(worker, verdict):
    """Without stacks. A worker that waits on its queue has no batch to give."""
    run = load("gloo-slow_loader-busy-host")
    for process in run["looks"][0]["processes"]:
        for task in process["tasks"]:
            task["waits_for"] = worker if task["is_fork"] else task["waits_for"]
    assert judge(run).report["verdict"] == verdict
