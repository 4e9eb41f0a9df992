"""`check --replay` on what real PyTorch jobs of 4 ranks recorded."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.gpu import config, faulty_nccl, needs_new_nccl, shared_gpu, traced
from support.jobs import has_torch, torch_job

pytestmark = [needs_new_nccl, pytest.mark.skipif(not has_torch(), reason="needs PyTorch")]

RANKS = 4
LAYER = 1024 * 1024 + 1024  # the floats of one layer of the FSDP job
CALLS = {
    "fsdp": [f"{name} {LAYER // RANKS} x float on 4 ranks" for name in ("allgather", "reducescatter")],
    "pipeline": ["send 262144 x float", "send 1 x float"],
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A folder with `fsdp` and `pipeline`, each of which holds `traces` and `dumps`."""
    folder = tmp_path_factory.mktemp("recorded")

    def record(shape):
        settings = traced(folder / shape) | {"JOB_LAYERS": "1", "TORCH_NCCL_ENABLE_TIMING": "1"}
        with torch_job(folder / shape, "nccl", f"{shape}-none", RANKS, **settings) as job:
            assert job.finish() == {0}, (job.folder / "job.log").read_text()[-3000:]

    with ThreadPoolExecutor() as pool:
        list(pool.map(record, CALLS))
    return folder


@pytest.mark.parametrize("source", ["traces", "dumps"])
@pytest.mark.parametrize("shape", CALLS)
def test_a_recorded_job_replays_cleanly(tmp_path, recorded, shape, source):
    duration = ["--duration", "2s"] if (shape, source) == ("pipeline", "traces") else []
    result = shared_gpu(*config(tmp_path), "--replay", recorded / shape / source, *duration, ranks=RANKS)
    print(result)
    trials = {t["collective"]: t for t in result.trials("nccl/replay")}
    assert (result.code, {t["status"] for t in trials.values()}) == (0, {"pass"}), result
    assert {*CALLS[shape], "all calls in order"} <= set(trials), result
    largest = trials[CALLS[shape][0]]
    assert largest["points"][0]["time_us"] > 0 and largest["job_time_us"] > 0, result
    assert ("the reduction" in " ".join(result.report["replay"]["lacked"])) == (shape == "fsdp"), result
    assert not [gap for gap in result.report["untested"] if "replay" in gap["what"]], result
    assert not duration or result.report["stage_s"]["replay"] > 2, result


@pytest.mark.parametrize(
    ("shape", "source", "call", "size", "name"),
    [
        ("fsdp", "traces", "reducescatter", 4 * LAYER, CALLS["fsdp"][1]),
        ("pipeline", "dumps", "sendrecv", 4, CALLS["pipeline"][1]),
    ],
)
def test_a_fault_at_one_of_its_sizes_passes_quick_and_is_caught(
    tmp_path, recorded, shape, source, call, size, name
):
    path = tmp_path / "default.json"
    path.write_text(json.dumps({"transports": [], "mpi": {"collectives": []}, "prove_fixes": False}))
    fault = faulty_nccl("last-bit", 2, call, FAULT_BYTES=str(size), FAULT_MAX_BYTES=str(size))
    result = shared_gpu("--config", path, "--replay", recorded / shape / source, ranks=RANKS, **fault)
    print(result)
    assert {t["status"] for t in result.trials("nccl/default")} <= {"pass", "skipped"}, result
    failed = [t["collective"] for t in result.trials("nccl/replay") if t["status"] != "pass"]
    assert (result.code, result.ids(), failed) == (1, ["wrong-data"], [name, "all calls in order"]), result
    assert result.finding("wrong-data")["where"]["ranks"] == [2], result
    assert shape == "fsdp" or "with the GPU of rank 2" in result.finding("wrong-data")["summary"], result
