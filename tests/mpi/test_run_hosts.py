"""`colldiag run` on several hosts, which are network namespaces."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.jobs import blamed
from support.nodes import cluster, why_no_nodes
from support.processes import wait_until
from support.program import BUILD, COLLDIAG, colldiag, load_report

pytestmark = pytest.mark.skipif(bool(why_no_nodes()), reason=why_no_nodes())


def run_on_each(nodes, folder, command_for, *flags, before=lambda node: ()):
    def one(number):
        node = nodes.names[number]
        joining = [
            "--nnodes",
            str(len(nodes.names)),
            "--node-rank",
            str(number),
            "--master",
            nodes.address("n1"),
        ]
        words = [
            *nodes.on(node),
            *before(node),
            COLLDIAG,
            "run",
            "--out",
            folder,
            *joining,
            *flags,
            "--",
            *command_for(node),
        ]
        return subprocess.run(words, capture_output=True, text=True, timeout=100)

    with ThreadPoolExecutor(len(nodes.names)) as pool:
        return list(pool.map(one, range(len(nodes.names))))


def test_a_slow_host_is_left_out_before_the_job_starts(tmp_path):
    with cluster(4) as nodes:
        nodes.limit_rate("n3", 20)
        ends = run_on_each(nodes, tmp_path, lambda node: ["touch", tmp_path / node], "--profile", "host")
    assert [end.returncode for end in ends] == [75] * 4 and not list(tmp_path.glob("n?")), ends
    assert load_report(tmp_path / "report.json")["action"] == {"kind": "exclude", "hosts": ["n3"]}
    assert all("exclude n3" in end.stderr for end in ends)


@pytest.mark.parametrize("has_key", [True, False])
def test_an_exception_on_one_host_is_no_reason_to_retry_and_leaves_it_only_with_a_key(tmp_path, has_key):
    scripts = {
        "n1": "import time; time.sleep(2); raise RuntimeError('[gloo/pair.cc:5] Connection closed by peer')",
        "n2": "import time; time.sleep(1); {}['private_label']",
    }
    with cluster(2) as nodes:
        home = () if has_key else ("env", "HOME=/dev/null")
        ends = run_on_each(
            nodes,
            tmp_path,
            lambda node: [sys.executable, "-c", scripts[node]],
            "--no-check",
            before=lambda _: home,
        )
    report = load_report(tmp_path / "report.json")
    first = report["findings"][0]
    assert (first["id"], first["where"]["hosts"], report["action"]["kind"]) == (
        "application-error",
        ["n2"],
        "stop",
    ), ends
    assert [end.returncode for end in ends] == [1, 1] and "the output on n2 shows application-error" in ends[
        1
    ].stderr
    assert has_key == any(
        b"private_label" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )


def test_a_host_whose_command_works_does_not_stop_for_the_others(tmp_path):
    """Rank 0 waits in a rendezvous that n2 never comes to."""
    waits = [sys.executable, "-c", "import time; time.sleep(12)"]
    works = [sys.executable, "-c", "import time\nend = time.time() + 12\nwhile time.time() < end: pass"]
    with cluster(2) as nodes:
        ends = run_on_each(
            nodes,
            tmp_path,
            {"n1": waits, "n2": works}.get,
            "--no-check",
            "--stuck-for",
            "2",
            "--on-stuck",
            "stop",
        )
    assert [(end.returncode, end.stderr) for end in ends] == [(0, "")] * 2


@pytest.mark.parametrize(("code", "verdict"), [(0, "incomplete"), (3, "fail")])
def test_a_host_that_ends_long_after_the_first_is_no_pass(tmp_path, code, verdict):
    late = ["sh", "-c", f"until test -e {tmp_path}/action.env; do sleep 0.2; done; sleep 2; exit {code}"]
    with cluster(2) as nodes:
        ends = run_on_each(nodes, tmp_path, {"n1": ["true"], "n2": late}.get, "--no-check")
    assert [end.returncode for end in ends] == [0, code], ends
    assert load_report(tmp_path / "report.json")["verdict"] == verdict
    assert f"COLLDIAG_VERDICT={verdict}" in (tmp_path / "action.env").read_text()


def test_each_host_writes_its_own_action_file(tmp_path):
    for name in ("n1", "n2"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "next.env").write_text("COLLDIAG_ACTION=none\n")
    with cluster(2) as nodes:
        run_on_each(
            nodes,
            "out",
            {"n1": ["true"], "n2": ["false"]}.get,
            "--no-check",
            "--action",
            "next.env",
            before=lambda node: ("env", "-C", tmp_path / node),
        )
    for name in ("n1", "n2"):
        assert "ACTION=stop" in (tmp_path / name / "next.env").read_text()


def cut_when_started(nodes, folder, node):
    def wait_and_cut():
        wait_until((folder / "started").exists, 60)
        time.sleep(3)  # for one look at the healthy job
        nodes.shell(f"ip link set {node}-eth1 nomaster")

    threading.Thread(target=wait_and_cut).start()


def test_around_each_mpi_rank_a_cut_link_is_stopped_tested_again_and_excluded(tmp_path):
    with cluster(4) as nodes:
        nodes.add_network("eth1", "10.78.0.{}/24")
        launch = nodes.mpirun(
            "--mca",
            "btl",
            "self,tcp",
            "--mca",
            "btl_tcp_if_include",
            "eth1",
            "--mca",
            "pml",
            "ob1",
            "-x",
            "HOME",
        )
        flags = ["--profile", "host", "--stuck-for", "4", "--on-stuck", "stop", "--out", tmp_path / "out"]
        cut_when_started(nodes, tmp_path, "n3")
        job = [BUILD / "bin/faulty_mpi_job", "busy-none", "0", tmp_path]
        done = subprocess.run(
            [*launch, COLLDIAG, "run", *flags, "--", *job], capture_output=True, text=True, timeout=150
        )
    done.report = load_report(tmp_path / "out/report.json")
    assert (done.returncode, done.report["action"]) == (75, {"kind": "exclude", "hosts": ["n3"]}), done.stderr
    assert blamed(done)[0] == "connection-stalled" and "confirmed by a test at once" in done.stderr
    assert colldiag("explain", tmp_path / "out").report["action"] == done.report["action"]
