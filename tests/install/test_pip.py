"""`pip install` from a git URL, an sdist and the release wheel, each into a new environment.

The first two take the last commit, so commit first.
"""

import json
import os
import sys
import venv

import pytest
from support.processes import output
from support.program import ROOT, mpirun


def git_url(_):
    return f"git+file://{ROOT}"


def sdist(folder):
    output("git", "clone", "--quiet", ROOT, folder / "clone")
    output(folder / "env/bin/pip", "install", "build")
    output(folder / "env/bin/python", "-m", "build", "--sdist", "--outdir", folder, folder / "clone")
    return next(folder.glob("*.tar.gz"))


def wheel(_):
    wheels = list(ROOT.glob(f"build/wheels/*_{os.uname().machine}.whl"))
    if not wheels:
        pytest.skip("run scripts/build-wheel first")
    return max(wheels, key=os.path.getmtime)


@pytest.mark.parametrize("source", [git_url, sdist, wheel])
def test_the_installed_program_checks_this_host_and_runs_a_job(tmp_path, source):
    venv.create(tmp_path / "env", with_pip=True)
    # One GPU generation builds sooner, and nothing here needs a GPU.
    env = os.environ | {"PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}", "CUDAARCHS": "90-real"}
    options = {"cwd": tmp_path, "env": env}
    output("pip", "install", source(tmp_path), **options)

    check = json.loads(output(*mpirun(2), "colldiag", "--profile", "host", "--json", "-", **options))
    assert {trial["status"] for trial in check["trials"] if trial["backend"] == "mpi"} == {"pass"}

    job = [*mpirun(2), sys.executable, "-c", "print('trained')"]
    printed = output("colldiag", "run", "--profile", "host", "--out", "out", "--", *job, **options)
    assert printed.count("trained") == 2
    assert json.loads((tmp_path / "out/report.json").read_text())["action"]["kind"] == "none"

    plugin = output("python", "-m", "colldiag", "plugin", **options).strip()
    assert "ncclProfiler_v4" in output("nm", "-D", plugin)
    assert (tmp_path / "env/bin/py-spy").exists()
