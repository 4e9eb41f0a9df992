"""What `check --replay` reads and refuses. None of it needs a GPU."""

import json

import pytest
from support.dumps import Recorder
from support.program import ROOT, colldiag, mpirun

TRACES = ROOT / "tests/data/traces/format-1-cut.tar.gz"


def dumps_in(folder, backend="nccl"):
    recorder = Recorder(4, {"1": [0, 2], "2": [1, 3]}, backend)
    for step in range(3):
        recorder.call(range(4), "_all_gather_base", size=250, dtype="BFloat16")
        recorder.call([0, 2], "reduce_scatter_tensor_coalesced", "1", size=500)
        recorder.call([1], "send 0->1", "2", size=10 + step)
        recorder.call([3], "recv 1<-0", "2", size=10 + step)
    recorder.call(range(4), "broadcast", dtype="Long")
    recorder.call(range(4), "gather")
    return recorder.write(folder)


def assert_refused(result, *words):
    assert result.code == 2 and all(str(word) in result.err for word in words), result


def test_an_input_without_calls_is_refused_by_name(tmp_path):
    assert_refused(colldiag("--replay", tmp_path / "absent"), tmp_path / "absent")
    (tmp_path / "job.log").write_text("step 1 loss 0.5\n")
    assert_refused(colldiag("--replay", tmp_path), tmp_path, "no NCCL call")
    assert_refused(colldiag("--replay", Recorder(2).write(tmp_path)), tmp_path, "no NCCL call")
    assert_refused(colldiag("--replay", dumps_in(tmp_path, "gloo")), tmp_path, "no NCCL call", "Gloo")


def test_a_damaged_dump_is_refused_with_the_reason(tmp_path):
    dump = dumps_in(tmp_path) / "trace_rank_0"
    dump.write_bytes(dump.read_bytes()[:300])
    assert_refused(colldiag("--replay", dump), dump, "no NCCL call")


def test_an_input_for_another_number_of_ranks_is_refused_on_every_rank(tmp_path):
    result = colldiag("--replay", dumps_in(tmp_path), launcher=mpirun(2))
    assert_refused(result, tmp_path, "Flight Recorder dumps", "a job with 4 ranks, and this check has 2")
    assert_refused(
        colldiag("--replay", TRACES, launcher=mpirun(3)), TRACES, "the traces in", "this check has 3"
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--profile", "host"], "--profile quick"),
        (["--duration", "2m", "--timeout", "60"], "longer than the replay"),
    ],
)
def test_flags_that_contradict_it_are_refused(tmp_path, flags, words):
    assert_refused(colldiag("--replay", dumps_in(tmp_path), *flags), words)


def test_no_report_replaces_a_dump(tmp_path):
    dump = dumps_in(tmp_path) / "trace_rank_1"
    before = dump.read_bytes()
    assert_refused(colldiag("--replay", tmp_path, "--json", dump, report=False), "would overwrite")
    assert dump.read_bytes() == before


def test_the_report_says_what_the_dumps_held_and_lacked_and_does_not_pass_without_gpus(tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"mpi": {"collectives": []}}))
    flags = ["--replay", dumps_in(tmp_path), "--config", config]
    result = colldiag(*flags, launcher=mpirun(4), env={"CUDA_VISIBLE_DEVICES": ""})
    replay = result.report["replay"]
    assert (result.code, replay["calls"], replay["groups"]) == (1, 10, 3), result
    for lacked in ("the reduction", "the roots", "TORCH_NCCL_ENABLE_TIMING", "grouped"):
        assert lacked in " ".join(result.out.split()), result
    gaps = {gap["what"]: gap["required"] for gap in result.report["untested"]}
    assert (gaps["the replay"], gaps["the replay of gather"]) == (True, False), result


def read_for_replay(tmp_path, recorder, **options):
    (tmp_path / "dumps").mkdir()
    (tmp_path / "config.json").write_text(json.dumps({"mpi": {"collectives": []}}))
    flags = ["--replay", recorder.write(tmp_path / "dumps", **options), "--config", tmp_path / "config.json"]
    return colldiag(*flags, launcher=mpirun(len(recorder.entries)), env={"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize("without", [(), (1,)])
def test_a_missing_dump_is_a_required_gap(tmp_path, without):
    recorder = Recorder(2)
    recorder.call(range(2))
    report = read_for_replay(tmp_path, recorder, without=without).report
    gaps = [(gap["what"], gap["required"]) for gap in report["untested"] if "replay of" in gap["what"]]
    assert gaps == [("the replay of the calls of rank 1", True)] * len(without)
    assert "the job's earliest calls" not in report["replay"]["lacked"] and not report["replay"]["mismatch"]


def test_a_coalesced_call_is_one_call_for_each_tensor_and_lost_calls_are_listed(tmp_path):
    recorder = Recorder(2)
    for name in ("all_reduce", "allreduce_coalesced", "ALLGATHER_coalesced"):
        recorder.call(range(2), name)
    for entries in recorder.entries.values():
        del entries[0]
        entries[0]["input_sizes"], entries[1]["input_sizes"] = [[101], [2, 10001]], []
    report = read_for_replay(tmp_path, recorder).report
    assert report["replay"]["calls"] == 2 and "the job's earliest calls" in report["replay"]["lacked"]
    assert not [gap for gap in report["untested"] if "replay of" in gap["what"]]


def test_dumps_of_different_calls_blame_the_program(tmp_path):
    recorder = Recorder(2)
    recorder.call([0], dtype="Int")
    recorder.call([1])
    result = read_for_replay(tmp_path, recorder)
    assert "8 x Int" in " ".join(result.finding("collective-mismatch")["evidence"]), result
