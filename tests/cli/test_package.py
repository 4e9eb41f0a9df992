"""The tarball, the .deb and `cmake --install`, made from the build under test and run away from it."""

import json
import os
import re
import subprocess

import pytest
from support.processes import output
from support.program import BUILD, ROOT, colldiag
from support.saved_runs import tool

COMMANDS = ["check", "sweep", "topo", "explain", "attach", "report", "compare"]
CACHE = (BUILD / "CMakeCache.txt").read_text() if (BUILD / "CMakeCache.txt").exists() else ""

pytestmark = pytest.mark.skipif(not CACHE, reason="the program under test has no build folder")


def flags_in_help(command):
    return set(
        re.findall(r"(?m)^ {1,12}(?:-\w, *)?(--[\w-]+)", colldiag(command, "--help", report=False).out)
    )


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    tool("dpkg-shlibdeps")
    output("cpack", "-B", folder, cwd=BUILD)
    return folder


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", BUILD, "--prefix", prefix / "first")
    return (prefix / "first").rename(prefix / "moved here")


@pytest.fixture(params=["install", "tarball", "deb"])
def prefix(request, tmp_path):
    if request.param == "install":
        return request.getfixturevalue("installed")
    packages = request.getfixturevalue("packages")
    if request.param == "deb":
        output("dpkg-deb", "-x", next(packages.glob("*.deb")), tmp_path)
        return tmp_path / "usr"
    output("tar", "-xf", next(packages.glob("*.tar.gz")), "-C", tmp_path, "--strip-components=1")
    return tmp_path


def test_it_runs_its_main_job_with_the_source_tree_gone(prefix, tmp_path):
    for name in ("man/man1/colldiag.1", "bash-completion/completions/colldiag", "doc/colldiag/LICENSE"):
        assert (prefix / "share" / name).stat().st_size > 0
    if subprocess.run(["unshare", "-Urm", "true"]).returncode != 0:
        pytest.skip("no unprivileged mount namespace to hide the source tree in")
    hide = 'mount -t tmpfs gone "$1" && mount -t tmpfs gone "$2" && shift 2 && exec "$@"'
    check = [prefix / "bin/colldiag", "--profile", "host", "--json", "-"]
    report = json.loads(output("unshare", "-Urm", "sh", "-c", hide, "sh", BUILD, ROOT, *check, cwd=tmp_path))
    assert any(trial["backend"] == "mpi" and trial["status"] == "pass" for trial in report["trials"])


def test_it_needs_only_the_c_runtime_to_start(installed):
    allowed = "c|m|dl|rt|pthread"
    if "COLLDIAG_DEV:BOOL=ON" in CACHE:
        allowed += "|fmt|stdc\\+\\+|gcc_s"
    if "COLLDIAG_SANITIZE:BOOL=ON" in CACHE:
        allowed += "|asan|ubsan|stdc\\+\\+|gcc_s"
    dynamic = output("readelf", "-d", installed / "bin/colldiag")
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert "libc.so.6" in needed
    assert [name for name in needed if not re.match(rf"ld-linux|lib({allowed})\.so", name)] == []
    assert "RPATH" not in dynamic and "RUNPATH" not in dynamic


def test_the_deb_depends_on_neither_mpi_nor_cuda(packages):
    depends = output("dpkg-deb", "-f", next(packages.glob("*.deb")), "Depends")
    assert "libc6" in depends
    assert not re.search("cuda|nccl|nvidia|mpi|hwloc", depends)


def test_the_manual_page_is_valid_and_has_every_flag(installed):
    page = installed / "share/man/man1/colldiag.1"
    done = subprocess.run(
        [tool("groff"), "-man", "-ww", "-Tascii", "-P-cbou", page], capture_output=True, text=True
    )
    assert done.stderr == ""
    for command in COMMANDS:
        section = re.search(rf"(?ms)^COLLDIAG {command.upper()}$(.*?)^\S", done.stdout)[1]
        assert "--json" in flags_in_help(command) and flags_in_help(command) <= set(
            re.findall(r"--[\w-]+", section)
        )
    assert str(BUILD) not in page.read_text().replace("\\-", "-")


def completions(prefix, *words):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _colldiag "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    environment = {**os.environ, "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    source = prefix / "share/bash-completion/completions/colldiag"
    return output("bash", "-c", script, source, "colldiag", *words, env=environment).split()


def test_bash_completes_commands_flags_and_choices(installed):
    assert completions(installed, "") == [*COMMANDS, "findings", "run", "plugin"]
    assert completions(installed, "--prof") == ["--profile"]
    assert set(completions(installed, "sweep", "--")) == flags_in_help("sweep")
    assert set(completions(installed, "--profile", "")) == {path.stem for path in ROOT.glob("configs/*.json")}
    assert completions(installed, "explain", "") == [], "file names are left to bash"
    for flag in ("--collective", "--transport"):
        refusal = colldiag("sweep", flag, "none", report=False).err
        assert all(choice in refusal for choice in completions(installed, "sweep", flag, ""))
