"""`colldiag explain` on logs that are packed, exported, hold secrets, or cover several attempts."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pytest
from support.program import colldiag

READY = "n1:41:52 [0] NCCL INFO comm 0x1 rank 0 nranks 1 cudaDev 0 busId 3b000 - Init COMPLETE\n"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
OOM = "torch.OutOfMemoryError: CUDA out of memory.\n"
CRASH = "E failed (exitcode: 1) local_rank: 0 (pid: 41)\n"
BENCHMARK = "# nThread 1 nGpus 1 minBytes 8 maxBytes 64 step: 2(factor)\n"
RESULT = " 64 16 float sum -1 9.5 1.00 1.00 0 9.5 1.00 1.00 0\n# Avg bus bandwidth : 1\n"


TRACEBACK = 'Traceback (most recent call last):\n  File "/usr/lib/python3.10/a.py", line 3, in {}\n{}'
IGNORED = "Exception ignored in: <function Loader.__del__ at 0x7f>\n" + TRACEBACK
IGNORING = "ERROR:root:Ignoring error in the upload\n"
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory\n"
HEARTBEAT = "The node 'n1_41_0' has failed to send a keep-alive heartbeat to the rendezvous 'a'\n"
FINISHED = READY + "Training complete\n"


def warn(message):
    return f"n1:41:52 [0] net.cc:50 NCCL WARN {message}\n"


def steps(count, time=""):
    return "".join(f"{time} step {i} loss: 2.{i}\n" for i in range(count))


def count(first, last):
    return "".join(f"step {i}/60 loss: 2.{i}\n" for i in range(first, last + 1))


def explain(content):
    return colldiag("explain", "-", stdin=content if isinstance(content, bytes) else content.encode())


def advice(result):
    first = result.report["findings"][0]
    return " ".join([first["summary"], first["next_step"], *(fix["action"] for fix in first["fixes"])])


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        (BENCHMARK + "n1: Test NCCL failure common.cu:9 'internal error'\n" + BENCHMARK + RESULT, "fail"),
        (BENCHMARK + "Segmentation fault\n" + BENCHMARK + RESULT, "fail"),
        (BENCHMARK + BENCHMARK + RESULT, "incomplete"),
        (BENCHMARK + RESULT + BENCHMARK + RESULT, "pass"),
        (READY + warn("a message from the future"), "fail"),
        (READY + warn("a message from the future") + steps(20), "pass"),
        (READY + steps(20) + "FATAL the disk is on fire\n", "fail"),
        (READY + steps(20) + "Training complete\n" + warn("a message from the future"), "pass"),
        (':::MLLOG {"key": "run_stop", "metadata": {"status": "success"}}\n', "pass"),
        (FINISHED + TRACEBACK.format("save", NO_FILE), "fail"),
        (FINISHED + TRACEBACK.format("_run_finalizers", NO_FILE), "pass"),
        (FINISHED + IGNORED.format("__del__", NO_FILE), "pass"),
        (READY + steps(20) + IGNORED.format("__del__", NO_FILE), "pass"),
        (FINISHED + IGNORED.format("__del__", ECC), "fail"),
        (FINISHED + IGNORED.format("__del__", NO_FILE) + TRACEBACK.format("save", NO_FILE), "fail"),
        (
            FINISHED + IGNORED.format("__del__", "KeyboardInterrupt\n") + TRACEBACK.format("save", NO_FILE),
            "fail",
        ),
        (
            READY + steps(20) + "ERROR:root:upload failed, ignoring\n" + TRACEBACK.format("main", NO_FILE),
            "pass",
        ),
        (READY + steps(20) + "ERROR:root:upload failed\n" + TRACEBACK.format("main", NO_FILE), "fail"),
        (
            READY
            + steps(20)
            + "ERROR:root:bad key, ignoring\n"
            + TRACEBACK.format("_run_module_as_main", NO_FILE),
            "fail",
        ),
        (READY + steps(20) + CRASH + steps(20).replace("step", "eval"), "fail"),
        (READY + steps(20) + CRASH + steps(20), "warn"),
        (READY + count(1, 30) + CRASH + count(31, 60), "warn"),
        (READY + count(1, 30) + CRASH + count(31, 50), "fail"),
        (
            READY
            + count(1, 57)
            + IGNORING
            + TRACEBACK.format("_run_module_as_main", NO_FILE)
            + count(58, 60),
            "pass",
        ),
        (FINISHED + HEARTBEAT, "pass"),
        (READY + steps(20) + HEARTBEAT, "fail"),
        ("job.sh: line 3: torchrun: command not found\n", "fail"),
        ("job.sh: line 3: module: command not found\n" + READY + steps(20), "pass"),
    ],
)
def test_a_failed_job_fails_and_a_finished_one_passes(log, verdict):
    result = explain(log)
    assert result.report["verdict"] == verdict, result


@pytest.mark.parametrize("prefix", ["", "[rank2]: "])
def test_the_last_error_of_nccl_is_quoted_though_no_signature_knows_it(prefix):
    lines = ["ncclInternalError: Internal check failed.", "Last error:", "A message from the future", "Bye"]
    evidence = explain("".join(f"{prefix}{line}\n" for line in lines)).report["findings"][0]["evidence"]
    assert len(evidence) == 1 and evidence[0].endswith("A message from the future"), evidence


@pytest.mark.parametrize("below", ["\n    return group.recv()", "n1:4:5 [0] NCCL INFO NET/IB : group.recv"])
def test_an_empty_last_error_quotes_nothing(below):
    result = explain(f"ncclSystemError: System call failed.\nLast error:\n{below}\n")
    assert "group.recv" not in result.report["findings"][0]["evidence"][0]


def test_the_other_readings_of_a_line_get_advice_that_fits_it_too():
    findings = explain("Gloo connectFullMesh failed with no error\n").report["findings"]
    assert len(findings) > 1 and "NCCL_SOCKET_IFNAME" not in str(findings)


def set_by_environment(name, value):
    return f"n1:41:52 [0] NCCL INFO {name} set by environment to {value}\n"


@pytest.mark.parametrize(("level", "advised"), [("LOC", False), ("0", False), ("SYS", True)])
def test_a_setting_that_the_log_shows_is_not_advised(level, advised):
    setting = set_by_environment("NCCL_NET_GDR_LEVEL", level)
    log = setting + warn("Call to ibv_reg_mr failed with error Invalid argument") + CRASH
    fixes = explain(log).finding("rdma-failure")["fixes"]
    assert fixes and ("NCCL_NET_GDR_LEVEL" in str(fixes)) == advised


RETRY_EXCEEDED = warn(
    "NET/IB : Got completion from peer 10.1.0.8<41> with error 12, localGid ::ffff:10.1.0.7"
)


@pytest.mark.parametrize(("exponent", "advised"), [(22, False), (23, False), (0, False), (18, True)])
def test_a_timeout_is_advised_only_if_it_is_longer(exponent, advised):
    log = set_by_environment("NCCL_IB_TIMEOUT", f"{exponent}.") + RETRY_EXCEEDED + CRASH
    assert ("NCCL_IB_TIMEOUT=22" in str(explain(log).finding("ib-retry-exceeded")["fixes"])) == advised


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("NCCL_IB_GID_INDEX", "3", RETRY_EXCEEDED),
        ("NCCL_IB_GID_INDEX", "3", warn("NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument")),
        ("NCCL_SOCKET_IFNAME", "eth7", warn("Bootstrap : no socket interface found")),
    ],
)
def test_the_value_of_a_setting_is_questioned_if_the_log_shows_one(name, value, fault):
    assert f"set {name} to" in str(explain(fault + CRASH).report["findings"][0]["fixes"])
    fixes = str(explain(set_by_environment(name, value) + fault + CRASH).report["findings"][0]["fixes"])
    assert f"set {name} to" not in fixes and f"{name} ({value} in these logs)" in fixes


DEEPEP_WARNING = "Warning: DeepEP timeout for barrier, rank 1, dst_rank 2\n"


def test_a_rank_that_deepep_may_have_masked_warns():
    result = explain(DEEPEP_WARNING)
    assert (result.code, result.report["verdict"]) == (0, "warn") and "NVSHMEM" in str(result.finding("hang"))


@pytest.mark.parametrize("timeout", ["DeepEP dispatch NVL receiver timeout, channel: 6\n", DEEPEP_WARNING])
def test_the_trap_after_a_timeout_in_deepep_is_no_fault_of_the_gpu(timeout):
    trap = "RuntimeError: CUDA error: unspecified launch failure\n"
    after = explain(timeout + trap)
    assert after.ids() == ["hang"] and "NVSHMEM" in after.out and "burn-in" not in after.out
    assert explain(trap + timeout).ids() == explain(trap).ids() == ["illegal-address"]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (warn("No algorithm/protocol available for function Broadcast"), "unset NCCL_ALGO"),
        (warn("Invalid NCCL_COMM_ID, please use format: <ipv4>:<port>"), "value of NCCL_COMM_ID"),
        (warn("NET/IB : Attempted to merge incompatible devices"), "one link layer"),
        (warn("NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument"), "NCCL_IB_GID_INDEX"),
        ("n1:41:52 [0] misc/socket.cc:9 NCCL WARN Connect to 10.1.0.8<41> failed\n", "NCCL_SOCKET_IFNAME"),
        ("DistNetworkError: The server socket has failed to bind to [::]:80 (errno: 13)\n", "1024"),
        ("rp != nullptr. Unable to find address for: n1\n", "under this host's name"),
        ("ERROR sharp_get_local_data failed\n", "NCCL_COLLNET_ENABLE=0"),
        ('mpirun: Error: unknown option "--genv"\n', "mpirun --version"),
        ("RuntimeError: Every node should have a unique IP address.\n", "VLLM_HOST_IP"),
        ("No available node types can fulfill resource request {'node:10.1.0.8': 0.001}\n", "VLLM_HOST_IP"),
        ("Caught signal 11 (invalid permissions for mapped object at address 0x7f00)\n", "CUDA-aware"),
        ("It looks like opal_init failed for some reason\n", "OPAL_PREFIX"),
        ("No OpKernel was registered to support Op 'NcclAllReduce'\n", "HierarchicalCopyAllReduce"),
    ],
)
def test_a_setting_or_installation_at_fault_is_named(line, advice):
    result = explain(line)
    first = result.report["findings"][0]
    assert result.code == 1 and advice in first["summary"] + first["fixes"][0]["action"], result


def test_a_job_that_goes_on_without_sharp_passes():
    assert explain("ERROR sharp_get_job_data_len failed\n" + FINISHED).report["verdict"] == "pass"


def test_a_log_that_stops_in_the_rendezvous_does_not_pass():
    log = "".join(f"Initializing distributed: GLOBAL_RANK: {r}, MEMBER: {r + 1}/8\n" for r in range(4))
    report = explain(log).report
    assert (report["verdict"], report["findings"][0]["id"]) == ("incomplete", "rank-missing")
    assert "ranks 0-3 of 8" in report["findings"][0]["summary"]
    assert not report["findings"][0]["where"]["ranks"]
    for later in ("LOCAL_RANK: 0 - CUDA_VISIBLE_DEVICES: [0,1,2,3]\n", READY, steps(2)):
        assert explain(log + later).report["verdict"] == "pass"


def test_a_log_that_stops_after_the_launchers_banner_does_not_pass():
    banner = launch("09:00:00")
    assert explain(banner).code == 3
    assert explain(banner + "[rank1]: loading the data\n").code == explain(banner + steps(3)).code == 0


def test_a_rank_that_is_exiting_may_lose_the_store():
    exiting = "[rank1]:[W1230 03:28:49.1 ProcessGroupNCCL.cpp:9] destroy_process_group() was not called\n"
    assert explain(exiting + store_warning(1)).report["verdict"] == "pass"
    assert explain(OOM + exiting + store_warning(1)).ids() == ["cuda-oom"]


def test_an_error_of_nccl_says_more_than_the_launcher():
    log = "n1: Test NCCL failure common.cu:9 'internal error'\nPrimary job  terminated normally\n"
    assert "on n1 got an error from NCCL" in explain(log).report["findings"][0]["summary"]


def store_warning(rank, call="recvValue", error="Failed to recv, got 0 bytes. Connection was likely closed."):
    prefix = f"[rank{rank}]:[W1230 03:28:50.821058036"
    return (
        f"{prefix} TCPStore.cpp:125] [c10d] {call} failed on SocketImpl(fd=9, remote=[n1]:29500): {error}\n"
        "Exception raised from recvBytes at c10d/Utils.hpp:682 (most recent call first):\n"
        "frame #0: c10::Error::Error(c10::SourceLocation, std::string) + 0x9d (0x7f20 in libc10.so)\n"
        "frame #1: c10d::ProcessGroupNCCL::HeartbeatMonitor::runLoop() + 0x4a5\n\n"
        f'{prefix} ProcessGroupNCCL.cpp:9] Failed to check the "should dump" flag on TCPStore: {error}\n'
    )


def test_ranks_may_outlive_the_store_of_rank_0_for_a_moment():
    steps = "step 1 loss 3.0\nstep 2 loss 2.9\n"
    closed = "".join(store_warning(rank) for rank in (2, 3, 4, 7))
    again = store_warning(2, "sendBytes", "Broken pipe")
    raised = "[rank2]: torch.distributed.DistNetworkError: Broken pipe\n"
    logs = [
        steps + closed,
        steps + closed + again,
        closed,
        steps + closed + again * 60,
        steps + closed + raised,
    ]
    assert [explain(log).report["verdict"] for log in logs] == ["pass", "pass", "fail", "fail", "fail"]


def test_a_cause_in_the_log_of_enroot_comes_before_pyxis():
    log = (
        "slurmstepd: error: pyxis: container start failed with error code: 1\n"
        "slurmstepd: error: pyxis:     nvidia-container-cli: initialization error: driver error\n"
    )
    failures = [f["id"] for f in explain(log).report["findings"] if f["severity"] == "fail"]
    assert failures == ["no-gpu-visible"]


@pytest.mark.parametrize(
    ("log", "wanted", "unwanted"),
    [
        (warn("Call to ibv_modify_qp failed with error Connection timed out"), "GID", "firewall"),
        ("RuntimeError: Gloo connectFullMesh failed\n", "GLOO_SOCKET_IFNAME", "NCCL_DEBUG"),
        ("[gloo/transport/tcp/pair.cc:9] Connection closed by peer\n", "every rank", "NCCL_DEBUG"),
        (
            "n1:4:5 [0] NCCL INFO Using network IB\nn2:4:5 [0] NCCL INFO Using network Socket\nNCCL error\n",
            "IB, Socket",
            "NCCL_DEBUG",
        ),
        (
            "[n1:4:0] ib.c:9 UCX  ERROR ibv_create_ah(dlid=0) failed: Connection timed out\n",
            "UCX_IB_GID",
            "NCCL_IB",
        ),
        (warn("XML Import Channel : dev 3 not found."), "nccl.conf", "NCCL_TOPO_FILE"),
        (warn("Could not find NET with id 0"), "/sys", "slot"),
        (warn("NET/OFI Couldn't open AV. RC: -22"), "libfabric", "security group"),
        ("slurmstepd: error: pyxis: failed to import docker image\n", "sqsh", "dmesg"),
        ("srun: error: task 0 launch failed: Plugin initialization failed\n", "slurmd", "dmesg"),
        (
            "Open MPI failed to TCP connect to a peer\nconnect() to 169.254.1.3:1026 failed\n",
            "btl_tcp_if_include",
            "NCCL_SOCKET",
        ),
        (
            warn("unlink shared memory /dev/shm/nccl-a failed, error: No such file"),
            "RemoveIPC=no",
            "--shm-size",
        ),
        ("[gloo/transport/tcp/pair.cc:9] bind: Address already in use\n", "port_range", "MASTER_PORT"),
        ("ucp_ep_create(proc=0) failed: Destination is unreachable\n", "UCX_NET_DEVICES", "btl_tcp"),
        ("could not select device driver with capabilities: [[gpu]]\n", "nvidia-ctk", "CUDA_VISIBLE"),
        ("unable to write to file </torch_4_1>: No space left on device\n", "--shm-size", "NCCL_SHM"),
        ("Received 1 death signal, shutting down workers\n", "tmux", "more time"),
        ("DESKTOP-1:4:5 [0] alloc.h:9 NCCL WARN Cuda failure 999 'unknown error'\n", "WSL", "return"),
        (
            "export NCCL_P2P_DISABLE=1\nCuda failure 217 'peer access is not supported'\n",
            "CUMEM_HOST",
            "export NCCL_P2P",
        ),
        ("Saving checkpoint\nWatchdog caught collective operation timeout\n", "checkpoint", "P2P"),
        (
            "Saving checkpoint\n" + steps(3) + "Watchdog caught collective operation timeout\n",
            "timeout",
            "checkpoint",
        ),
        ("NVIDIA B200\nNCCL version 2.21.5+cuda12.4\nNCCL error: unhandled cuda error\n", "2.25.1", "loaded"),
        (
            "NVIDIA B200\nNCCL version 2.27.5+cuda12.9\nNCCL error: unhandled cuda error\n",
            "error from",
            "predates",
        ),
        (
            "NCCL version 2.18.3+cuda12.1\nNCCL error in: x, internal error, NCCL version 2.21.5\n",
            "loaded 2.18.3",
            "predates",
        ),
    ],
)
def test_the_advice_is_for_this_failure(log, wanted, unwanted):
    result = explain(log)
    assert wanted in advice(result) and unwanted not in advice(result), result


SEGFAULT = "[n3:00136] *** Process received signal ***\n[n3:00136] Signal: Segmentation fault (11)\n"
NO_CONNECTION = "WARNING: Open MPI failed to TCP connect to a peer MPI process.  This\n  Local host: n2\n"
RETRIES = warn(
    "NET/IB : Got completion from peer 10.0.0.3<4100> with error 12, opcode 0, len 0, vendor err 129"
)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (SEGFAULT + NO_CONNECTION, "worker-crash"),
        (SEGFAULT + RETRIES, "worker-crash"),
        (SEGFAULT + warn("Connect to 10.0.0.3<4100> failed : No route to host"), "peer-unreachable"),
        (NO_CONNECTION + SEGFAULT, "peer-unreachable"),
        (RETRIES + SEGFAULT + RETRIES, "ib-retry-exceeded"),
        ("Watchdog caught collective operation timeout\n" + SEGFAULT + RETRIES, "ib-retry-exceeded"),
        (
            "terminate called after throwing an instance of 'gloo::IoException'\n"
            "  what():  [gloo/transport/tcp/pair.cc:9] connect [10.0.0.3]:4100: Connection timed out\n",
            "peer-unreachable",
        ),
    ],
)
def test_the_network_is_not_blamed_for_a_peer_that_crashed_first(log, expected):
    result = explain(log)
    assert result.ids() == [expected], result


def test_an_exception_is_one_failure_with_the_programs_own_line():
    result = explain(
        '[rank1]: Traceback (most recent call last):\n[rank1]:   File "train.py", line 25, in load\n'
        '[rank0]:   File "other.py", line 7, in step\n'
        '[rank1]:   File "/lib/site-packages/data/set.py", line 9, in get\n'
        "[rank1]: KeyError: 'label'\n[rank0]: RuntimeError: [gloo] Connection closed by peer\n" + CRASH
    )
    assert result.ids() == ["application-error"] and "KeyError: 'label', at train.py:25" in advice(result), (
        result
    )


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("[Mon Mar  2 09:00:00 2026]", ["cuda-oom"]),
        ("Mar  2 09:00:00 n1 kernel:", ["cuda-oom"]),
        ("[Mon Mar  9 10:00:30 2026]", ["gpu-fell-off-bus", "cuda-oom"]),
        ("[12345.678]", ["gpu-fell-off-bus", "cuda-oom"]),
    ],
)
def test_an_xid_counts_only_in_the_jobs_time(tmp_path, when, expected):
    (tmp_path / "job.log").write_text(steps(20, "2026-03-09 10:00:00") + OOM)
    (tmp_path / "dmesg").write_text(f"{when} NVRM: Xid (PCI:0000:3b:00): 79, pid=41\n")
    assert colldiag("explain", tmp_path).ids() == expected


@pytest.mark.parametrize(
    ("line", "cause"), [("ValueError: bad batch\n", "application-error"), (OOM, "cuda-oom")]
)
def test_an_undated_xid_does_not_hide_the_programs_own_exception(tmp_path, line, cause):
    (tmp_path / "job.log").write_text(steps(20) + TRACEBACK.format("<module>", line))
    (tmp_path / "dmesg").write_text("[12345.678] NVRM: Xid (PCI:0000:3b:00): 79, pid=41\n")
    result = colldiag("explain", tmp_path)
    assert (result.ids(), result.report["action"]["kind"]) == (
        [cause, "gpu-fell-off-bus"],
        "stop",
    )


def test_the_earlier_of_two_files_faults_comes_first(tmp_path):
    (tmp_path / "a.log").write_text("2026-03-09 10:00:09 ValueError: second\n")
    (tmp_path / "b.log").write_text("2026-03-09 10:00:01 [rank1]: KeyError: first\n")
    assert "first" in advice(colldiag("explain", tmp_path))


def test_an_earlier_attempt_is_left_out(tmp_path):
    first = READY + OOM + CRASH + "Worker group FAILED; will restart worker group\n"
    assert explain(first).ids() == ["cuda-oom"]
    assert explain(first + READY + ECC).ids() == ["gpu-ecc-uncorrectable"]
    assert explain(first + READY + steps(20)).report["verdict"] == "warn"
    (tmp_path / "1.log").write_text(steps(3, "2026-03-09 09:00:00") + ECC + "2026-03-09 09:01:00 " + CRASH)
    (tmp_path / "2.log").write_text(steps(3, "2026-03-09 10:00:00") + OOM + "2026-03-09 10:01:00 " + CRASH)
    assert colldiag("explain", tmp_path).ids() == ["cuda-oom"]


@pytest.mark.parametrize("start", ["", "Setting OMP_NUM_THREADS environment variable for each process\n"])
def test_another_program_after_a_crash_is_no_restart(start):
    def count(word, first, last, total):
        return "".join(f"{word} {n}/{total} loss {1 / n:.4f}\n" for n in range(first, last + 1))

    def verdict(before, after):
        return explain(READY + before + OOM + CRASH + start + READY + after).report["verdict"]

    assert verdict(count("step", 1, 30, 100), count("eval batch", 1, 20, 20)) == "fail"
    assert (
        verdict(count("step", 1, 30, 100), count("eval batch", 1, 20, 20) + count("step", 1, 70, 70))
        == "warn"
    )
    bar = (
        "".join(f"\rEvaluating: {n * 5:3}%|##  | {n}/20 [00:01<00:10, 4.10it/s]" for n in range(1, 21)) + "\n"
    )
    assert verdict(count("step", 1, 30, 100), bar) == "fail"
    # The training was done, so a second attempt has only the evaluation left.
    assert verdict(count("step", 1, 100, 100), count("eval batch", 1, 20, 20)) == "warn"


@pytest.mark.parametrize("signal", ["11 (Segmentation fault)", "9 (Killed)"])
def test_open_mpi_5_breaks_its_notice_of_a_signal_in_two(signal):
    start = "prterun noticed that process rank 1 with PID 3946 on node n2 exited on"
    whole, broken = (
        explain(f"{steps(20)}{start}{gap}signal {signal}.\n").report["findings"][0] for gap in " \n"
    )
    assert (broken["id"], broken["summary"], broken["where"]) == (
        whole["id"],
        whole["summary"],
        whole["where"],
    )
    assert (broken["where"]["hosts"], broken["where"]["ranks"]) == (["n2"], [1])


def launch(time):
    return f"W0309 {time}.1 77 run.py:9] Setting OMP_NUM_THREADS environment variable for each process\n"


def test_of_failed_jobs_that_were_appended_to_one_file_the_last_is_diagnosed():
    first = launch("09:00:00") + READY + ECC + "E0309 09:01:00.1 77 " + CRASH
    second = READY + OOM + "E0309 10:01:00.1 77 " + CRASH
    result = explain(first + launch("10:00:00") + second)
    assert result.ids() == ["cuda-oom"], result
    assert "an earlier attempt failed (gpu-ecc-uncorrectable)" in result.out
    assert explain(first + launch("") + second).ids() == ["cuda-oom"]
    assert explain(first + launch("10:00:00") + READY + steps(20)).report["verdict"] == "warn"
    # Two hosts of one job.
    victim = READY + steps(20) + "RuntimeError: Connection closed by peer\n" + CRASH
    for rest in (launch("09:00:30") + second, launch("") + victim):
        assert explain(first + rest).ids()[0] == "gpu-ecc-uncorrectable"


def as_tar(data, name="logs/node1.log"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for member, content in (("train.py", OOM.encode()), (name, data)):
            header = tarfile.TarInfo(member)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return packed.getvalue()


def as_zip(data):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("node1.log", data)
    return packed.getvalue()


def as_zstd(data):
    """One frame of one stored block."""
    return b"\x28\xb5\x2f\xfd\x00\x50" + (len(data) << 3 | 1).to_bytes(3, "little") + data


@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lzma.compress,
        bz2.compress,
        as_zstd,
        as_tar,
        as_zip,
        lambda data: as_zip(lzma.compress(as_tar(gzip.compress(data)))),
    ],
)
def test_packed_logs_are_read(pack):
    assert explain(pack(ECC.encode())).ids() == ["gpu-ecc-uncorrectable"]
    assert explain(pack(READY.encode())).report["verdict"] == "pass"


def test_packing_past_the_limits_is_refused():
    nested = ECC.encode()
    for _ in range(7):
        nested = as_zip(nested)
    assert "limit of 6" in explain(nested).out
    block = (128 * 1024 << 3 | 2).to_bytes(3, "little") + b"\x01"
    header = tarfile.TarInfo("core")
    header.size = 1 << 32
    flood = explain(
        b"\x28\xb5\x2f\xfd\x00\x50" + (512 << 3).to_bytes(3, "little") + header.tobuf() + block * 32768
    )
    assert flood.code == 3 and "unpacks to more than the limit" in flood.out, flood


def test_a_log_that_was_not_read_makes_the_verdict_incomplete(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a.log").write_text(READY)
    (tmp_path / "job").mkdir()
    (tmp_path / "job/link").symlink_to(tmp_path / "real")
    (tmp_path / "job/loop").symlink_to(tmp_path / "job")
    (tmp_path / "job/plot.png").write_bytes(bytes(range(1, 7)) * 99)
    assert colldiag("explain", tmp_path / "job").report["verdict"] == "pass"
    (tmp_path / "job/b.log.zst").write_bytes(as_zstd(ECC.encode())[:-9])
    assert colldiag("explain", tmp_path / "job").report["verdict"] == "incomplete"


def timed(lines):
    return [(f"2026-03-09T10:00:{second:02}Z", line) for second, line in enumerate(lines)]


def as_csv(lines):
    text = io.StringIO()
    csv.writer(text).writerows([("timestamp", "message"), *timed(lines)])
    return text.getvalue()


EXPORTS = {
    "cloudwatch": lambda lines: json.dumps(
        {"events": [{"timestamp": i, "message": m} for i, m in enumerate(lines)]}
    ),
    "insights": lambda lines: json.dumps(
        {"results": [[{"field": "@message", "value": m}] for m in lines]}, indent=1
    ),
    "google": lambda lines: json.dumps(
        [{"textPayload": m, "timestamp": t} for t, m in timed(lines)][::-1], indent=2
    ),
    "csv": as_csv,
    "newest-first": lambda lines: "".join(f"{t} {m}\n" for t, m in timed(lines)[::-1]),
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_exports_are_read_in_order(export):
    healthy = (warn("a message from the future") + READY + BENCHMARK + RESULT).splitlines()
    assert explain(export(healthy)).report["verdict"] == "pass"
    assert explain(export((READY + steps(20) + OOM).splitlines())).ids() == ["cuda-oom"]


@pytest.mark.parametrize(
    ("volatile", "pending", "expected"),
    [(0, "No", []), (2, "No", ["gpu-ecc-uncorrectable"]), (0, "Yes", ["gpu-remap-pending"])],
)
def test_nvidia_smi_is_read_by_its_headings(volatile, pending, expected):
    result = explain(
        "====NVSMI LOG====\nGPU 00000000:3B:00.0\n    ECC Mode\n        Pending : Yes\n    ECC Errors\n"
        f"        Volatile\n            DRAM Uncorrectable : {volatile}\n"
        "        Aggregate\n            DRAM Uncorrectable : 7\n"
        f"    Remapped Rows\n        Pending : {pending}\n"
    )
    assert result.ids() == expected, result
    assert all(f["where"]["devices"] == ["0000:3b:00.0"] for f in result.report["findings"])


def test_no_format_holds_a_secret(tmp_path):
    log = "job.sh: line 9: 41 Killed HF_TOKEN=s3cr3t python train.py --api-key s3cr3t https://me:s3cr3t@host/x\n"
    log += "ValueError: bad header Authorization: Bearer s3cr3t\nexport NCCL_PLUGIN_URL=http://host/?token=s3cr3t\n"
    files = [tmp_path / name for name in ("html", "junit", "prometheus")]
    result = colldiag("explain", "-", *(f"--{file.name}={file}" for file in files), stdin=log.encode())
    everything = result.out + json.dumps(result.report) + "".join(file.read_text() for file in files)
    assert "HF_TOKEN=[redacted] python train.py" in result.out and "s3cr3t" not in everything


@pytest.mark.parametrize("order", [1, -1])
def test_the_symptom_that_leads_does_not_depend_on_the_order_of_lines(order):
    lines = ["The node 'n1_41_0' has failed to shutdown the rendezvous 'a'\n", "RuntimeError: Broken pipe\n"]
    assert "lost the connection to a peer" in advice(explain("".join(lines[::order])))
