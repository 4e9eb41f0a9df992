"""The default profile against the kinds of corruption that ruin training."""

import json
import random

import pytest
from support.gpu import config, faulty_nccl, needs_new_nccl, shared_gpu
from support.jobs import SEED

pytestmark = needs_new_nccl

KIB = 1024

# The full profile's generated cases on small messages, without its other jobs.
ONLY_GENERATED = {
    "transports": [],
    "nccl": {"min_size": "512K", "max_size": "512K", "datatypes": ["float"], "iterations": 1},
    "mpi": {"collectives": []},
    "coverage": {"size": "64K", "allreduce_calls": 0, "modes": [], "algorithms": False, "huge_counts": False},
    "also_non_dumpable": False,
    "both_nccls": False,
    "prove_fixes": False,
    "topology": {"shared_gpu_copies": False},
    "network": {"through_nics": False},
}
SIZES = {
    "tiny": (1, KIB),
    "small": (KIB, 16 * KIB),
    "medium": (32 * KIB, 64 * KIB),
    "large": (256 * KIB, 512 * KIB),
}
TYPES = "int8 uint8 int32 uint32 int64 uint64 half float double bfloat16".split()
REDUCING = ["allreduce", "reduce", "reducescatter"]


def full_profile(folder, **coverage):
    path = folder / "full.json"
    path.write_text(json.dumps({**ONLY_GENERATED, "coverage": {**ONLY_GENERATED["coverage"], **coverage}}))
    return ["--profile", "full", "--config", path]


def fault_on(values, fault="last-bit", rank=None):
    """A fault in every call that has these values, on one rank or on all."""
    words = " ".join(f"{dimension}={value}" for dimension, value in values.items() if dimension != "size")
    planted = faulty_nccl(fault, rank, "any", FAULT_VALUES=words)
    if rank is None:
        del planted["env"]["FAULT_RANK"]
    if "size" in values:
        smallest, largest = SIZES[values["size"]]
        planted["env"] |= {"FAULT_BYTES": str(smallest), "FAULT_MAX_BYTES": str(largest)}
    return planted


def seeded_pair(number):
    """Two values of one call that two ranks can make, each of which has an alternative."""
    pick = random.Random(f"{SEED} {number}")
    collective = pick.choice([*REDUCING, "broadcast", "allgather", "alltoall", "sendrecv"])
    call = {
        "collective": collective,
        "type": pick.choice(TYPES),
        "alignment": pick.choice(["aligned", "unaligned"]),
        "size": pick.choice(list(SIZES)),
    }
    if collective in REDUCING:
        call["reduction"] = pick.choice(["sum", "prod", "max", "min", "avg", "mulsum"])
    if collective in ("broadcast", "reduce"):
        call["root"] = pick.choice(["first", "last"])
    if collective not in ("alltoall", "sendrecv"):
        call["placement"] = pick.choice(["in-place", "out-of-place"])
    return dict(pick.sample(sorted(call.items()), 2))


def assert_reduced_to(values, finding, result):
    assert (result.code, result.ids()) == (1, [finding]), result
    reduced = [case["matters"] for case in result.report["coverage"]["reduced"]]
    assert reduced == [{dimension: [value] for dimension, value in values.items()}], result
    summary = result.finding(finding)["summary"]
    assert all(f"{dimension} {value}" in summary for dimension, value in values.items()), result


@pytest.fixture
def default_sweep(tmp_path):
    """The default profile's own NCCL job, without the other paths and the search for a fix."""
    path = tmp_path / "default.json"
    path.write_text(json.dumps({"transports": [], "mpi": {"collectives": []}, "prove_fixes": False}))
    return ["--config", path]


@pytest.mark.parametrize(
    ("fault", "more", "trial", "look"),
    [
        ("last-byte", {}, "allreduce", None),
        ("swap", {}, "allreduce", "misplaced"),
        ("stale", {}, "allreduce", "stale"),
        ("last-byte", {"FAULT_EVERY": "13"}, "allreduce back-to-back", None),
        ("last-byte", {"FAULT_QUEUED": "2"}, "allreduce back-to-back", None),
        ("last-byte", {"FAULT_VALUES": "type=bfloat16"}, "allreduce bfloat16 sum in-place large", None),
        ("past-end", {}, "allreduce bfloat16 sum in-place unaligned medium", "past-end"),
        ("last-byte", {"call": "allgather"}, "allgather bfloat16 in-place large", None),
    ],
)
def test_each_kind_of_corruption_is_caught(default_sweep, fault, more, trial, look):
    result = shared_gpu(*default_sweep, **faulty_nccl(fault, 1, **more))
    assert (result.code, result.ids()) == (1, ["wrong-data"]), result
    assert result.finding("wrong-data")["where"]["ranks"] == [1], result
    [found] = [t for t in result.trials("nccl/default") if t["collective"] == trial]
    assert found["status"] == "fail", result
    assert look in (None, found["mismatches"][0]["look"]), result


@pytest.mark.parametrize(
    "values",
    [
        {"collective": "reducescatter", "reduction": "avg"},
        {"collective": "allreduce", "type": "int64"},
        {"collective": "broadcast", "root": "last"},
        {"alignment": "unaligned"},
        {"type": "double"},
    ],
    ids=lambda values: "-".join(values.values()),
)
def test_quick_catches_a_fault_in_a_corner_and_reduces_it(default_sweep, values):
    assert_reduced_to(values, "wrong-data", shared_gpu(*default_sweep, **fault_on(values)))


def test_quick_reduces_a_crash(default_sweep):
    values = {"collective": "reducescatter", "reduction": "avg"}
    result = shared_gpu(*default_sweep, **fault_on(values, "crash", rank=1))
    assert_reduced_to(values, "worker-crash", result)
    assert result.finding("worker-crash")["where"]["ranks"] == [1], result


@pytest.mark.parametrize("number", range(2))
def test_full_catches_a_fault_on_a_seeded_pair_and_reduces_it(tmp_path, number):
    values = seeded_pair(number)
    print(values)
    assert_reduced_to(values, "wrong-data", shared_gpu(*full_profile(tmp_path), **fault_on(values)))


def test_full_passes_every_pair_and_huge_counts(tmp_path):
    result = shared_gpu(*full_profile(tmp_path, huge_counts=True), ranks=3)
    trials = result.trials("nccl/default")
    assert (result.code, {t["status"] for t in trials}) == (0, {"pass"}), result
    coverage = result.report["coverage"]
    assert coverage["pairs"] == coverage["possible_pairs"] > 300, result
    huge = [t["points"][0]["bytes"] for t in trials if t["collective"].endswith("huge")]
    assert len(huge) == 7 and min(huge) > 2**31, (huge, result)


def test_twenty_healthy_runs_in_a_row_pass():
    for number in range(20):
        result = shared_gpu()
        statuses = {t["status"] for t in result.report["trials"] if t["backend"] in ("nccl", "mpi")}
        assert (result.code, result.ids(), statuses) == (0, [], {"pass"}), (number, result)


def test_the_report_says_what_was_checked_and_what_nccl_chose(default_sweep):
    result = shared_gpu(*default_sweep, ranks=4)
    trials = result.trials("nccl/default")
    assert (result.code, {t["status"] for t in trials}) == (0, {"pass"}), result
    allreduces = [p for t in trials if t["collective"].startswith("allreduce") for p in t["points"]]
    assert sum(p["checked_calls"] for p in allreduces) >= 100, result
    assert all(p["algorithm"] and p["protocol"] for p in trials[0]["points"]), result
    text = " ".join(result.out.split())
    assert "allreduce graph, allreduce split" in text, result
    assert "7 collectives, 12 types, 6 reductions, 3 roots, 2 placements, 2 alignments, 4 sizes" in text, (
        result
    )


def test_a_rarely_corrupt_contribution_is_traced_to_its_gpu(tmp_path):
    coverage = {"allreduce_calls": 24, "collectives": [], "datatypes": [], "modes": []}
    nccl = {"collectives": ["allreduce"], "min_size": "4K", "max_size": "4K", "iterations": 1}
    flags = config(tmp_path, prove_fixes=False, coverage=coverage, nccl=nccl, stall_timeout=10)
    result = shared_gpu(*flags, ranks=8, timeout=150, **faulty_nccl("input", 5, FAULT_EVERY="7"))
    assert result.finding("wrong-data")["where"]["ranks"] == [5], result


def test_a_fault_in_one_algorithm_is_named_with_the_setting_that_avoids_it(tmp_path):
    coverage = {"allreduce_calls": 0, "collectives": [], "datatypes": [], "modes": [], "algorithms": True}
    fault = faulty_nccl("last-byte", 0, FAULT_IF="NCCL_ALGO", FAULT_IF_VALUE="Tree")
    result = shared_gpu(*config(tmp_path, prove_fixes=False, coverage=coverage), **fault)
    finding = result.finding("wrong-data")
    assert "Tree/" in finding["summary"], result
    assert finding["fixes"][0]["settings"] == {"NCCL_ALGO": "^Tree"}


@pytest.mark.parametrize(
    "setting", [{"NCCL_ALGO": "Tree"}, {"NCCL_COMM_BLOCKING": "0"}, {"NCCL_COMM_ID": "127.0.0.1:29611"}]
)
def test_a_setting_that_the_job_would_pass_with_breaks_no_trial(tmp_path, setting):
    result = shared_gpu(*config(tmp_path, transports=["shm", "socket"]), env=setting)
    assert result.report["verdict"] == "pass", result


def test_a_root_address_in_nccls_own_file_stays_out_of_the_forced_jobs(tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_COMM_ID=127.0.0.1:29612\n")
    flags = config(tmp_path, transports=["shm", "socket"])
    result = shared_gpu(*flags, env={"NCCL_CONF_FILE": str(tmp_path / "nccl.conf")})
    assert result.report["verdict"] == "pass", result
