"""The NVML and Xid rules, end to end, through the stand-in library of faults/health/fake_nvml.cpp.

CUDA is given no GPU, so the check covers the two that the stand-in lists. Only the second is ever at fault.
"""

import json
import subprocess

import pytest
from support.program import BUILD, colldiag, mpirun

SOUND, SUSPECT = "0000:1b:00.0", "0000:9d:00.0"


@pytest.fixture
def check(tmp_path):
    config = tmp_path / "config.json"

    def run(faults, launcher=(), **keys):
        config.write_text(json.dumps({"mpi": {"collectives": []}, "health": {"nvml_timeout": 2}, **keys}))
        env = {
            "LD_LIBRARY_PATH": str(BUILD / "lib/fake-nvml"),
            "FAKE_NVML": faults,
            "CUDA_VISIBLE_DEVICES": "",
        }
        return colldiag("--config", config, env=env, launcher=launcher)

    return run


def about(result, bus_id):
    return {f["id"]: f["severity"] for f in result.report["findings"] if bus_id in f["where"]["devices"]}


def gpus(result):
    return result.report["health"]["gpus"]


def gaps(result):
    return [gap["what"] for gap in result.report["untested"]]


def test_healthy_gpus_are_read_once_a_host_and_give_no_finding(check):
    result = check("", launcher=mpirun(2))
    assert [gpu["card"]["bus_id"] for gpu in gpus(result)] == [SOUND, SUSPECT]
    for gpu in gpus(result):
        assert about(result, gpu["card"]["bus_id"]) == {}
        assert gpu["xids_watched"] and gpu["card"]["fabric"] == "ready"
        for reading in (gpu["before"], gpu["after"]):
            assert reading["counters"]["ecc_uncorrected"] == 0
            assert reading["counters"]["nvlink_crc_errors"] == 0
            assert reading["sensors"]["temperature_c"] == 35
            assert reading["users"]["processes"] == []
    assert not {"ECC errors", "Xids", "throttling"} & set(gaps(result))


def test_the_checks_can_be_turned_off_and_the_report_says_so(check):
    result = check("uncorrectable", health={"checks": False})
    assert (gpus(result), about(result, SUSPECT)) == ([], {})
    assert "each GPU's own health" in gaps(result)


@pytest.mark.parametrize(
    ("faults", "expected", "words"),
    [
        ("uncorrectable", {"gpu-ecc-uncorrectable": "fail"}, "UUID GPU-fake-1, serial 1650000000001"),
        ("pending-remap", {"gpu-remap-pending": "warn"}, f"nvidia-smi --gpu-reset -i {SUSPECT}"),
        ("remap-failed", {"gpu-faulty": "fail"}, "row remapping failure"),
        ("retired-pages", {"gpu-faulty": "warn", "gpu-ecc-corrected": "info"}, "62 retired pages"),
        ("corrected", {"gpu-ecc-corrected": "info"}, "312 corrected errors"),
        ("corrected-storm", {"gpu-ecc-corrected": "warn"}, "4960 corrected errors during this run"),
        ("hot", {"gpu-throttled": "warn"}, "93 C"),
        ("power-capped,old-link-errors", {}, ""),
        ("pcie-noise", {"pcie-replays": "warn"}, "900 replays"),
        ("nvlink-noise", {"nvlink-error": "warn"}, "CRC errors 700"),
        ("busy", {"gpu-busy": "info"}, "pid 4194000 with 3 GiB"),
        ("hidden-user", {"gpu-busy": "info"}, "20 GiB in use"),
        ("prohibited", {"gpu-mode": "fail"}, "--compute-mode=DEFAULT"),
        ("mig", {"gpu-mode": "info"}, "MIG"),
        ("no-fabric", {"fabric-manager": "fail"}, "in-progress"),
        ("lost-later,xid=79", {"gpu-fell-off-bus": "fail"}, "Xid 79"),
        ("xid=119", {"gsp-timeout": "fail"}, "usually the driver"),
        ("xid=13", {"illegal-address": "warn"}, "usually the program"),
    ],
)
def test_each_fault_is_tied_to_its_gpu(check, faults, expected, words):
    result = check(faults)
    assert about(result, SUSPECT) == expected, result
    assert about(result, SOUND) == {}
    assert words in result.out


@pytest.mark.parametrize(("fault", "kind"), [("lost", "cause"), ("no-handle", "suspect")])
def test_a_gpu_that_is_off_the_bus_from_the_start(check, fault, kind):
    result = check(fault)
    finding = result.finding("gpu-fell-off-bus")
    assert (finding["kind"], finding["severity"], result.code) == (kind, "fail", 1)
    assert gpus(result)[1]["index"] == 1
    assert gpus(result)[0]["after"]["counters"]["ecc_uncorrected"] == 0
    if kind == "cause":
        assert result.ids()[0] == "gpu-fell-off-bus"


def test_unsupported_calls_are_unknown_and_not_fine(check):
    result = check("unsupported")
    assert about(result, SUSPECT) == {}
    assert set(gpus(result)[1]["after"]["counters"].values()) == {None}
    assert {"ECC errors", "throttling", "other users of the GPU"} <= set(gaps(result))


@pytest.mark.parametrize("call", ["nvmlDeviceGetComputeRunningProcesses_v2", "nvmlDeviceGetRemappedRows"])
def test_a_call_that_hangs_is_named_and_costs_no_other_gpu(check, call):
    result = check(f"hang={call}")
    finding = result.finding("gsp-timeout")
    assert (finding["kind"], finding["where"]["devices"]) == ("suspect", [SUSPECT])
    assert call in finding["evidence"][0]
    assert gpus(result)[0]["after"]["counters"]["ecc_uncorrected"] == 0
    assert "GPU error counters" in gaps(result)


def test_nvml_that_hangs_as_it_starts(check):
    result = check("hang=nvmlInit_v2", start_timeout=2)
    assert "nvmlInit" in result.finding("gsp-timeout")["evidence"][0]


def test_old_xids_in_the_kernel_log_are_history_unless_they_explain_a_fault(check, tmp_path):
    log = tmp_path / "kmsg"
    log.write_text(
        "4,901,5100,-;NVRM: Xid (PCI:0000:1b:00): 13, pid=77, Graphics Exception\n"
        "6,902,5200,-;eth0: link up\n"
        "4,903,5300,-;NVRM: Xid (PCI:0000:9d:00): 48, pid=78, double bit error\n"
    )
    launcher = ["unshare", "-Urm", "sh", "-ec", 'mount --bind "$0" /dev/kmsg; exec "$@"', log]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("no file can be mounted over /dev/kmsg here")
    result = check("uncorrectable", launcher=launcher)
    assert about(result, SOUND) == {"gpu-xid-history": "info"}
    assert about(result, SUSPECT) == {"gpu-ecc-uncorrectable": "fail"}
    assert "Xid 48" in result.finding("gpu-ecc-uncorrectable")["evidence"][-1]
