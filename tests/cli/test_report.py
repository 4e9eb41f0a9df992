"""`colldiag report`, the published schema, and the flags that every gate shares."""

import copy
import json
import subprocess

import pytest
from support.program import COLLDIAG, ROOT, colldiag
from support.saved_runs import healthy_run, save, with_hang, with_hostile_text
from support.schema import SCHEMA, VALIDATOR, violations

STORED = ROOT / "tests/data/reports"


def missing_from(whole, part, path=""):
    """The places where `whole` lacks or changes something that `part` has."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return [p for key in part for p in missing_from(whole.get(key), part[key], f"{path}.{key}")]
    if isinstance(part, list) and isinstance(whole, list) and len(part) == len(whole):
        return [p for i in range(len(part)) for p in missing_from(whole[i], part[i], f"{path}[{i}]")]
    return [] if whole == part else [path]


@pytest.mark.parametrize("path", sorted(STORED.iterdir()), ids=lambda path: path.name)
def test_a_stored_report_of_a_real_run_opens_whole(path):
    stored = json.loads(path.read_text())
    assert violations(stored) == []
    result = colldiag("report", path)
    assert result.report["verdict"] == stored["verdict"]
    assert result.ids() == [f["id"] for f in stored["findings"] if f["severity"] != "info"]
    del stored["findings"]  # their wording may improve
    assert missing_from(result.report, stored) == []


def test_a_saved_sweep_is_printed_as_its_table():
    out = colldiag("report", STORED / "format-1-sweep.json").out
    assert [line.split() for line in out.splitlines() if not line.startswith("#")] == [
        "1048576 262144 float sum -1 4598.96 0.23 0.23 0 4598.09 0.23 0.23 0".split(),
        "16777216 4194304 float sum -1 4806.42 3.49 3.49 0 4794.08 3.50 3.50 0".split(),
    ]
    assert "minBytes 1048576 maxBytes 16777216 step: 16(factor) warmup iters: 1 iters: 3" in out


def test_a_live_run_reads_the_same_when_it_is_reported_again(tmp_path):
    live = colldiag("--profile", "host")
    again = colldiag("report", save(tmp_path, live.report))
    assert (again.code, again.report) == (live.code, live.report)
    assert again.out.strip() in live.out


def test_an_explanation_reads_the_same_when_it_is_reported_again(tmp_path):
    # The host is known from this line, and its ranks are not.
    log = b"node7:41:41 [0] NCCL INFO NET/Socket : Using [0]eth0:10.0.0.7<0>\nBus error (core dumped)\n"
    first = colldiag("explain", "-", stdin=log)
    assert [(host["name"], host["ranks"]) for host in first.report["hosts"]] == [("node7", [])]
    again = colldiag("report", save(tmp_path, first.report))
    assert (again.code, again.out, again.report) == (first.code, first.out, first.report)


def test_the_verdict_comes_from_the_evidence_and_not_from_the_file(tmp_path):
    result = colldiag("report", save(tmp_path, with_hang(healthy_run())))
    assert (result.code, result.report["verdict"], result.ids()) == (1, "fail", ["hang"])


def test_a_run_without_trials_does_not_pass(tmp_path):
    result = colldiag("report", save(tmp_path, {"format": 1, "verdict": "pass", "command": "check"}))
    assert (result.code, result.report["verdict"]) == (3, "incomplete")


def test_gpus_without_a_bus_id_are_still_listed(tmp_path):
    run = {"format": 1, "command": "topo", "topology": {"gpus": [{}] * 4}}
    result = colldiag("report", save(tmp_path, run))
    assert result.code == 0 and "GPU3" in result.out, result


def test_standard_input_and_fields_of_a_later_version_are_read():
    run = {**healthy_run(), "added_later": {"x": 1}}
    assert colldiag("report", "-", stdin=b"\xef\xbb\xbf" + json.dumps(run).encode()).code == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(healthy_run())[:2000], "truncated"),
        ("", "truncated"),
        ('{"format": 2, "trials": "another shape"}', "use a newer colldiag"),
        ('{"name": "package.json"}', "not written by colldiag"),
        ('{"format": 1}', "not the --json of check"),
        ('{"format": 1, "trials": [{"status": "fine"}]}', "trials[0].status"),
        (json.dumps({**healthy_run(), "hosts": [{"name": "n1", "ranks": []}]}), "'n1' has no ranks"),
        (json.dumps({**healthy_run(), "ranks": healthy_run()["ranks"][::-1]}), "in ascending order"),
    ],
    ids=["cut", "empty", "newer", "foreign", "bare", "mistyped", "edited", "shuffled"],
)
def test_a_bad_file_gets_a_message_that_names_it(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    result = colldiag("report", tmp_path / "bad.json")
    assert (result.code, result.out) == (2, "")
    assert message in result.err and "bad.json" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--json", "-", "--html", "-"], "cannot both write to standard output"),
        (["--junit", "a.xml", "--html", "./a.xml"], "cannot both write"),
        (["--json", "ok.json", "--prometheus", "absent/a.prom"], "absent/a.prom"),
        (["--html", "run.json"], "would overwrite the input"),
        (["--junit", ""], "empty"),
        (["--html", "--strict"], "--html"),
        (["--allow", "cma-denyed"], "did you mean 'cma-denied'"),
        (["--baseline", "absent.json"], "absent.json"),
        (["--baseline-tolerance", "10"], "needs --baseline"),
        (["--baseline", "run.json", "--baseline-tolerance", "0.2"], "percentage"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    result = colldiag("report", save(tmp_path, healthy_run()), *flags, report=False)
    assert result.code == 2 and message in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


@pytest.mark.parametrize(
    ("flag", "start"),
    [("--json", "{"), ("--junit", "<?xml"), ("--html", "<!DOC"), ("--prometheus", "# HELP")],
)
def test_a_dash_gives_that_format_alone_on_standard_output(tmp_path, flag, start):
    out = colldiag("report", save(tmp_path, healthy_run()), flag, "-", report=False).out
    assert out.startswith(start) and "verdict: PASS" not in out


def test_a_report_that_cannot_be_written_is_an_error_and_costs_no_other(tmp_path):
    run = save(tmp_path, healthy_run())
    result = colldiag("report", run, "--junit", "/dev/full", "--html", tmp_path / "a.html")
    assert result.code == 2 and "No space" in result.err
    assert result.report and (tmp_path / "a.html").exists() and "verdict: PASS" in result.out
    with open("/dev/full", "w") as full:
        assert subprocess.run([COLLDIAG, "report", run, "--json", "-"], stdout=full).returncode == 2


def test_a_waived_finding_is_shown_and_stays_waived(tmp_path):
    waived = colldiag(
        "report", save(tmp_path, with_hang(healthy_run())), "--allow", "hang,cuda-oom", "--strict"
    )
    assert waived.code == 0 and waived.finding("hang")["waived"] and "waived by --allow" in waived.out
    assert colldiag("report", save(tmp_path, waived.report)).code == 0


def test_a_waiver_covers_no_other_finding(tmp_path):
    assert colldiag("report", save(tmp_path, with_hang(healthy_run())), "--allow", "cuda-oom").code == 1


def test_strict_fails_on_a_warning(tmp_path):
    run = save(tmp_path, with_hang(healthy_run(), "nccl/shm"))
    assert [colldiag("report", run, *flags).code for flags in ([], ["--strict"])] == [0, 1]


def test_a_baseline_fails_a_slower_run_and_travels_with_it(tmp_path):
    baseline = save(tmp_path, healthy_run(), "baseline.json")
    slow = colldiag("report", save(tmp_path, healthy_run(speed=0.6)), "--baseline", baseline)
    assert slow.code == 1 and slow.ids() == ["baseline-regression"]
    baseline.unlink()
    saved = save(tmp_path, slow.report)
    assert colldiag("report", saved).code == 1
    assert colldiag("report", saved, "--baseline-tolerance", "50%").ids("info") == ["baseline-held"]


def test_a_live_run_is_held_against_a_baseline(tmp_path):
    run = colldiag("--profile", "host").report
    for point in (point for trial in run["trials"] for point in trial["points"]):
        point["busbw_gbs"] *= 1000
    result = colldiag("--profile", "host", "--baseline", save(tmp_path, run))
    assert result.code == 1 and "baseline-regression" in result.ids("fail")


def test_a_run_in_which_nothing_passed_is_no_baseline(tmp_path):
    empty = save(tmp_path, {**healthy_run(), "trials": []}, "baseline.json")
    result = colldiag("report", save(tmp_path, healthy_run()), "--baseline", empty)
    assert result.code == 2 and "no collective passed" in result.err


def test_hostile_text_cannot_drive_the_terminal(tmp_path):
    out = colldiag("report", save(tmp_path, with_hostile_text(healthy_run())), report=False).out
    assert "alert(1)" in out and not set(out) & set("\x1b\x00\u202e")


def test_the_schema_is_valid_and_rejects_a_broken_contract(tmp_path):
    VALIDATOR.check_schema(SCHEMA)
    good = colldiag("report", save(tmp_path, with_hang(healthy_run()))).report
    for damage in (
        lambda report: report.pop("trials"),
        lambda report: report.update(verdict="ok"),
        lambda report: report["findings"][0].pop("where"),
        lambda report: report["findings"][0].update(fixes=[{"action": "x", "kind": "repair"}]),
        lambda report: report["trials"][0]["points"][0].update(bytes="1K"),
    ):
        report = copy.deepcopy(good)
        damage(report)
        assert violations(report)
