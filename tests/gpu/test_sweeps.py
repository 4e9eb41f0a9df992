"""Healthy runs with real NCCL."""

import os

import pytest
from support.gpu import LOOPBACK, OLD_NCCL, needs_gpu, needs_new_nccl, shared_gpu
from support.program import colldiag
from support.saved_runs import save

TYPES = 12
REDUCTIONS = 6


def rows(result):
    return [line.split() for line in result.out.splitlines() if not line.startswith("#")]


def outcome(result, job):
    return {(t["status"], tuple(t["transport"]["observed"])) for t in result.trials(job)}


@needs_new_nccl
@pytest.mark.parametrize("ranks", [2, 4])
def test_each_transport_is_used_and_passes(ranks):
    shm_before = set(os.listdir("/dev/shm"))
    result = shared_gpu(ranks=ranks)
    assert (result.code, result.report["verdict"], result.ids()) == (0, "pass", []), result
    for transport in ("p2p", "shm", "socket"):
        assert outcome(result, f"nccl/{transport}") == {("pass", (transport,))}, result
    defaults = result.trials("nccl/default") + result.trials("mpi/default")
    assert [t["status"] for t in defaults if not t["coverage"]] == ["pass"] * 4
    assert {t["status"] for t in defaults if t["coverage"]} == {"pass"}, result
    assert "bandwidth" in [gap["what"] for gap in result.report["untested"]]
    assert set(os.listdir("/dev/shm")) == shm_before


@needs_gpu
def test_an_older_nccl_shares_a_gpu_over_sockets_only():
    result = shared_gpu(nccl=OLD_NCCL)
    if result.report["ranks"][0]["software"]["nccl"]["version"] >= 23000:
        pytest.skip("needs an NCCL before 2.30 in COLLDIAG_OLD_NCCL")
    assert result.code == 0, result
    assert outcome(result, "nccl/socket") == {("pass", ("socket",))}
    for trial in result.trials("nccl/p2p") + result.trials("nccl/shm"):
        assert trial["status"] == "skipped" and "2.30" in trial["detail"]


@needs_gpu
def test_started_bare_it_runs_one_rank_for_each_gpu():
    result = colldiag(env={**LOOPBACK, "CUDA_VISIBLE_DEVICES": "0"})
    assert (result.code, len(result.report["ranks"])) == (0, 1), result
    assert "not tested: communication between ranks" in result.out


@needs_new_nccl
def test_every_collective_type_and_reduction_is_exact():
    # Three ranks in one process run together, and 1 / 3 has to round. 1,001 doubles is an odd count.
    flags = "--collective all -d all -o all -g 3 -b 8008 -e 8008 -n 1 -w 0 -r 1".split()
    result = shared_gpu("sweep", *flags, ranks=1)
    assert result.code == 0, result
    assert len(rows(result)) == TYPES * (3 * REDUCTIONS + 4)
    assert {row[8] for row in rows(result)} == {"0"}
    assert {row[12] for row in rows(result)} == {"0", "N/A"}


@needs_new_nccl
def test_buffers_past_4_gib_and_graphs():
    result = shared_gpu("sweep", *f"-g 2 -d int8 -b {(4 << 30) + 3} -e 5G -f 2 -n 2 -G 2".split(), ranks=1)
    (point,) = result.report["trials"][0]["points"]
    assert (result.code, point["bytes"], point["wrong"]) == (0, (4 << 30) + 3, 0), result
    assert 0 < point["min_us"] <= point["median_us"] <= point["p99_us"]
    assert point["busbw_gbs"] == pytest.approx(point["bytes"] / point["time_us"] / 1e3)


@needs_gpu
def test_sizes_fit_the_free_memory(tmp_path):
    result = colldiag("sweep", *"-b 1M -e 1T -f 1024 -n 1".split(), env=LOOPBACK)
    assert (result.code, [int(row[0]) for row in rows(result)]) == (0, [1 << 20, 1 << 30]), result
    assert "do not fit" in result.out
    assert colldiag("report", save(tmp_path, result.report)).out == result.out


@needs_new_nccl
def test_a_transport_that_was_not_used_does_not_pass():
    # Without a bus id for each rank, NCCL uses P2P on a shared GPU whatever it is told.
    flags = "--transport socket -b 4K -e 4K -n 1 -T 5".split()
    result = shared_gpu("sweep", *flags, env={"NCCL_TOPO_FILE": "/nonexistent"})
    assert outcome(result, "nccl/socket") == {("fail", ("p2p",))}, result
    assert (result.code, result.ids("fail")) == (1, ["transport-mismatch"]), result
