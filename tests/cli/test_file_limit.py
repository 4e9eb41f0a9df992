"""NVML answers "Unknown Error" to a process that can open no more files, as it does for a lost GPU."""

import json
import lzma

from support.program import ROOT, colldiag

NO_HANDLE = "n1:7:7 [0] misc/nvmlwrap.cc:226 NCCL WARN nvmlDeviceGetHandleByIndex(0) failed: Unknown Error\n"
NO_FILES = "n1:8:8 [1] os/linux.cc:263 NCCL WARN Call to socket failed: Too many open files\n"


def failures(run):
    return colldiag("report", "-", stdin=json.dumps(run).encode()).ids("fail")


def test_a_check_blames_a_low_limit_and_not_the_gpu():
    """Recorded on an H200 under `ulimit -n 48`, less the other rank's lines that name the errno."""
    run = json.loads(lzma.decompress((ROOT / "tests/data/checks/low-file-limit.json.xz").read_bytes()))
    assert failures(run)[0] == "too-many-open-files" and "gpu-fell-off-bus" not in failures(run)
    for rank in run["ranks"]:
        rank["limits"].update(open_files=65536, open_files_hard=65536)
    assert failures(run)[0] == "gpu-fell-off-bus"


def test_a_log_blames_the_limit_only_for_that_answer():
    def explain(log):
        return colldiag("explain", "-", stdin=log.encode()).ids("fail")

    assert explain(NO_HANDLE + NO_FILES) == explain(NO_FILES + NO_HANDLE) == ["too-many-open-files"]
    assert explain(NO_HANDLE) == ["gpu-fell-off-bus"]
    assert explain(NO_HANDLE.replace("Unknown Error", "GPU is lost") + NO_FILES)[0] == "gpu-fell-off-bus"
