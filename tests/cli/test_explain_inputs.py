"""`colldiag explain` on system logs, on folders that hold more than logs, and with a site's own rules."""

import gzip
import json
import tarfile

import pytest
from support.job_logs import make_job, traceback
from support.program import ROOT, colldiag

SITE = ROOT / "tests/data/rules/format-1"
FAILED = make_job(0).text
HEALTHY = make_job(5).text
DRIVER = "[    8.159749] NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15\n"
LOST_GPU = "NVRM: Xid (PCI:0000:3b:00): 79, pid=41\n"
EVICTED = "n7: OSError: [Errno 108] Cannot send after transport endpoint shutdown: '/scratch/a.pt'\n"


def explain(text, *flags):
    return colldiag("explain", "-", *flags, stdin=text.encode())


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.parametrize(
    "prefix", ["[   12.345678] ", "Mar  9 10:00:00 n1 gnome-shell[1342]: ", "[Mon Mar  9 10:00:00 2026] "]
)
def test_a_system_log_gets_only_the_rules_about_the_machine(prefix):
    lines = [
        "Socket closed",
        "Segmentation fault",
        "bind: Address already in use",
        "KeyError: 4",
        "FATAL no display",
    ]
    log = DRIVER + "".join(f"{prefix}{line}\n" for line in lines)
    assert explain(log).report["verdict"] == "pass"
    assert explain(log + prefix + LOST_GPU).ids() == ["gpu-fell-off-bus"]


def test_no_line_of_a_bug_report_is_a_jobs():
    report = (
        "Start of NVIDIA bug report log file.\n" + DRIVER + "\n".join(traceback("KeyError: 4")) + "\nKilled\n"
    )
    assert explain(report).report["verdict"] == "pass"
    assert explain(report + "Failed to initialize NVML: Driver/library version mismatch\n").code == 1


def test_a_job_that_logs_to_the_journal_is_a_job():
    assert explain("Mar  9 10:00:00 n1 python3[41]: RuntimeError: CUDA out of memory\n").ids() == ["cuda-oom"]


@pytest.mark.parametrize(
    ("when", "job", "expected"),
    [
        ("[   41.000000]", HEALTHY, ("pass", [])),
        ("[   41.000000]", FAILED, ("fail", ["cuda-oom"])),
        ("[   41.000000]", make_job(2).text, ("fail", ["gpu-fell-off-bus"])),
        ("[90041.000000]", HEALTHY, ("warn", ["gpu-fell-off-bus"])),
        ("[90041.000000]", FAILED, ("fail", ["cuda-oom", "gpu-fell-off-bus"])),
    ],
    ids=range(5),
)
def test_an_undated_xid_counts_only_if_it_can_be_the_jobs(tmp_path, when, job, expected):
    result = colldiag("explain", write(tmp_path, {"job.log": job, "dmesg": f"{when} {LOST_GPU}"}))
    assert (result.report["verdict"], result.ids()) == expected, result


@pytest.mark.parametrize(("time", "counts"), [("19:00:30+09:00", True), ("10:00:30+09:00", False)])
def test_time_zones_count_where_both_logs_give_them(tmp_path, time, counts):
    files = {
        "job.log": "2026-03-09T10:00:40Z RuntimeError: CUDA out of memory\n",
        "kern.log": f"2026-03-09T{time} n1 kernel: {LOST_GPU}",
    }
    assert ("gpu-fell-off-bus" in colldiag("explain", write(tmp_path, files)).ids()) == counts


@pytest.mark.parametrize("name", ["config.yaml", "job.sbatch", "fix.patch", "launch"])
def test_scripts_and_settings_in_a_folder_are_not_logs(tmp_path, name):
    files = {
        "job.log": HEALTHY,
        name: ("" if "." in name else "#!/bin/sh\n") + "# 8 gives CUDA out of memory\n",
    }
    assert colldiag("explain", write(tmp_path, files)).report["verdict"] == "pass"


def test_a_folder_with_the_name_of_a_script_is_read(tmp_path):
    assert colldiag("explain", write(tmp_path, {"a.log": HEALTHY, "train.py/b.log": FAILED})).code == 1


def test_reading_nothing_does_not_pass(tmp_path):
    (tmp_path / "empty.log.gz").write_bytes(gzip.compress(b""))
    (tmp_path / "link").symlink_to("elsewhere.log")
    with tarfile.open(tmp_path / "links.tgz", "w:gz") as archive:
        archive.add(tmp_path / "link")
    (tmp_path / "nul.log.gz").write_bytes(gzip.compress(bytes(1024) + FAILED.encode()))
    codes = [
        colldiag("explain", tmp_path / name).code for name in ("empty.log.gz", "links.tgz", "nul.log.gz")
    ]
    assert codes == [3, 3, 1]


def test_a_log_that_is_cut_off_says_so():
    result = explain(HEALTHY.replace("Training complete", ""))
    assert (result.code, result.report["logs"]["ending"]) == (0, "cut-off")
    assert "do not show its end" in result.out and "finished" not in result.out


def test_an_error_that_no_rule_names_is_described_by_its_structure():
    result = explain("n1:41:52 [0] a.cc:9 NCCL WARN Call to dev_open failed : Input/output error\n")
    summary = result.finding("unrecognised-error")["summary"]
    assert summary.startswith("NCCL failed in dev_open with errno 5 (Input/output error)")


def test_advice_does_not_depend_on_the_name_of_a_host():
    line = "{0}:41:52 [0] misc/socket.cc:9 NCCL WARN Connect to {0}<41> failed : Connection timed out\n"
    fixes = [
        str(explain(line.format(host)).report["findings"][0]["fixes"]) for host in ("igloo1", "gloo", "n1")
    ]
    assert len(set(fixes)) == 1 and "GLOO" not in fixes[0]


@pytest.mark.parametrize(
    ("line", "excluded"),
    [
        ("n2:41:52 [0] a.cc:9 NCCL WARN Cuda failure 'uncorrectable ECC error encountered'", True),
        ("n2:41:52 [0] a.cc:9 NCCL WARN Connection closed by remote peer n9<41>", False),
        ("n2: KeyError: 4", False),
        ("n2: # Out of bounds values : 8 FAILED", False),
    ],
)
def test_a_host_is_excluded_only_for_a_fault_of_its_own(line, excluded):
    ready = "n{0}:41:52 [0] NCCL INFO comm 0x1 rank {0} nranks 3 cudaDev 0 busId 3b000 - Init COMPLETE\n"
    result = explain(ready.format(1) + ready.format(2) + line + "\n")
    assert result.code == 1 and ("--exclude" in result.out) == excluded, result


def test_a_sites_rule_names_a_fault_and_stays_in_the_saved_report(tmp_path):
    assert explain(EVICTED).ids() == ["application-error"]
    result = explain(EVICTED, "--rules", SITE)
    finding = result.finding("storage-evicted")
    assert finding["summary"] == "Lustre evicted this client while it used /scratch/a.pt"
    assert (finding["fixes"][0]["command"], finding["fixes"][0]["hosts"]) == ("lfs check servers", ["n7"])
    (tmp_path / "run.json").write_text(json.dumps(result.report))
    assert colldiag("report", tmp_path / "run.json").report["findings"] == result.report["findings"]


def test_a_site_can_silence_a_line_disable_a_rule_and_add_advice():
    for log in (
        "NCCL version 2.21.5+cuda12.4\nERROR: this cluster is retired in June\n",
        DRIVER + "ACSCtl: ReqRedir+\n",
    ):
        assert explain(log).ids() and not explain(log, "--rules", SITE).ids()
    fixes = explain("small1: CUDA out of memory\n", "--rules", SITE).finding("cuda-oom")["fixes"]
    assert fixes[0]["command"] == "sbatch -p big ..." and len(fixes) > 1


def test_findings_shows_the_rules():
    assert (
        "log rule cuda-oom/cuda (cause, configs/rules/" in colldiag("findings", "cuda-oom", report=False).out
    )
    assert "storage-evicted" in colldiag("findings", "--rules", SITE, report=False).out
    assert "lfs check servers" in colldiag("findings", "storage-evicted", "--rules", SITE, report=False).out


def test_a_bad_folder_of_rules_is_a_usage_error(tmp_path):
    assert "holds no .toml file" in explain(HEALTHY, "--rules", tmp_path).err
    result = explain(HEALTHY, "--rules", write(tmp_path, {"a.toml": "format = 1\nrule = 3\n"}))
    assert result.code == 2 and f"{tmp_path}/a.toml:2: " in result.err


def test_an_explanation_saved_by_0_2_0_opens_whole():
    path = ROOT / "tests/data/reports/format-1-explain.json"
    saved, again = json.loads(path.read_text()), colldiag("report", path).report
    assert [(f["id"], f["where"]) for f in again["findings"]] == [
        (f["id"], f["where"]) for f in saved["findings"]
    ]
    assert all(old.items() <= new.items() for old, new in zip(saved["events"], again["events"], strict=True))


@pytest.mark.parametrize(
    ("victim", "seed", "expected"),
    [
        ("fluent-bit", 5, ("warn", "host-oom-kill")),
        ("fluent-bit", 1, ("fail", "application-error")),
        ("python3", 1, ("fail", "host-oom-kill")),
    ],
)
def test_the_kill_of_another_program_is_not_the_jobs(tmp_path, victim, seed, expected):
    kill = (
        f"[Mon Mar  9 10:03:00 2026] Memory cgroup out of memory: Killed process 9 ({victim}) total-vm:9kB\n"
    )
    result = colldiag("explain", write(tmp_path, {"job.log": make_job(seed).text, "dmesg.txt": kill}))
    assert (result.report["verdict"], result.ids()[0]) == expected, result


@pytest.mark.parametrize(("attempts", "verdict"), [((FAILED, HEALTHY), "warn"), ((HEALTHY, FAILED), "fail")])
def test_the_last_of_torchruns_attempt_folders_decides(tmp_path, attempts, verdict):
    files = {f"run/attempt_{number}/0/stderr.log": text for number, text in enumerate(attempts)}
    assert colldiag("explain", write(tmp_path, files)).report["verdict"] == verdict


def test_settings_in_json_are_no_log_but_json_lines_are(tmp_path):
    line = '{"message": "RuntimeError: CUDA out of memory."}\n'
    write(tmp_path, {"job.log": HEALTHY, "config.json": '{"retry_on": ["CUDA out of memory"]}'})
    assert colldiag("explain", tmp_path).report["verdict"] == "pass"
    assert colldiag("explain", write(tmp_path / "records", {"job.json": 2 * line})).ids() == ["cuda-oom"]


def test_a_sites_finding_can_be_allowed():
    result = explain(EVICTED, "--rules", SITE, "--allow", "storage-evicted")
    assert result.report["findings"][0]["waived"] and result.code == 0, result


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('summary = "lost {pth}"\npattern = "(?P<path>/.*)"', "a.toml:6: the summary has {pth}"),
        (
            'summary = "lost"\nexamples = ["evicted from rack 7"]',
            "a.toml:7: the rule does not match its example",
        ),
        ('summary = "lost"\nadvice = [{ when = { hots = "a" }, next = "b" }]', "did you mean 'host'"),
    ],
)
def test_a_slip_in_a_rule_is_refused(tmp_path, keys, message):
    rule = (
        f'format = 1\n[[rule]]\nname = "evicted/a"\nrole = "cause"\nphrases = ["evicted from .*"]\n{keys}\n'
    )
    result = explain(HEALTHY, "--rules", write(tmp_path, {"a.toml": rule}))
    assert result.code == 2 and message in result.err, result


@pytest.mark.parametrize(
    "pieces", ["KeyError[1] : [1] 'label'[1] ", "KeyError[1] : 'label'", "KeyError: 'label'"]
)
def test_an_exception_that_mpiexec_labelled_in_pieces_is_read_whole(pieces):
    log = f'[1] Traceback (most recent call last):\n[1]   File "a.py", line 1, in <module>\n[1] {pieces}\n'
    assert "KeyError: 'label'" in explain(log).finding("application-error")["summary"]
