"""colldiag compare, on runs that colldiag itself saved."""

import json

import pytest
from support.program import colldiag, mpirun

# A comparison is no run, so it is read from standard output and not through colldiag()'s report.
JSON = ["--json", "-"]


def compare(*arguments):
    return colldiag("compare", *arguments, report=False)


def save_run(path, *launcher, env=None):
    result = colldiag(
        "--profile", "host", "--json", path, launcher=[*launcher, *mpirun(2)], env=env, report=False
    )
    assert result.code == 0, result
    return path


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return save_run(tmp_path_factory.mktemp("compare") / "first.json")


def test_two_runs_on_one_machine_differ_in_nothing_but_speed(first, tmp_path):
    second = save_run(tmp_path / "second.json")
    comparison = json.loads(compare(first, second, *JSON).out)
    # Other tests may be loading the machine, and then the speeds really do differ.
    assert [d for d in comparison["differences"] if d["area"] != "bandwidth"] == []
    assert comparison["alike"] > 20 and comparison["findings"] == []


def test_a_run_is_like_itself(first):
    result = compare(first, first, "--strict")
    assert result.code == 0 and "no differences" in result.out
    assert "COLLDIAG_ACTION=none" in compare(first, first, "--action", "-").out


def test_settings_and_limits_are_listed_likeliest_first(first, tmp_path):
    env = {"NCCL_P2P_DISABLE": "1", "NCCL_DEBUG": "WARN"}
    second = save_run(tmp_path / "second.json", "prlimit", "--nofile=700", env=env)
    comparison = json.loads(compare(first, second, *JSON).out)
    assert (comparison["format"], comparison["verdict"]) == (1, "warn")
    found = {d["name"]: d for d in comparison["differences"]}
    assert list(found)[0] == "NCCL_P2P_DISABLE"
    assert (found["NCCL_P2P_DISABLE"]["a"], found["NCCL_P2P_DISABLE"]["b"]) == ("not set", "1")
    assert found["NCCL_DEBUG"]["relevance"] == "minor" and found["open files"]["b"] == "700"

    result = compare(first, second, "--json", tmp_path / "comparison.json")
    assert result.code == 0 and result.out.index("NCCL_P2P_DISABLE") < result.out.index("NCCL_DEBUG")
    assert json.loads((tmp_path / "comparison.json").read_text()) == comparison
    assert compare(first, second, "--strict").code == 1
    assert "is a comparison" in compare(first, tmp_path / "comparison.json").err


def test_runs_with_nothing_in_common_are_incomplete(first, tmp_path):
    (tmp_path / "empty.json").write_text('{"format": 1, "verdict": "pass"}')
    result = compare(first, tmp_path / "empty.json")
    assert result.code == 3 and "not compared" in result.out


@pytest.mark.parametrize("content", [None, "", "[1", "{}", '{"format": 99}', '{"format": 1, "ranks": 3}'])
def test_a_bad_file_is_named(first, tmp_path, content):
    bad = tmp_path / "bad.json"
    if content is not None:
        bad.write_text(content)
    result = compare(first, bad)
    assert result.code == 2 and "bad.json" in result.err and result.out == ""


def test_both_files_are_needed(first):
    assert compare(first).code == 2
