"""`colldiag run` around real commands on one host."""

import contextlib
import json
import os
import pty
import random
import select
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.containers import control_group
from support.jobs import SEED, blamed
from support.program import BUILD, COLLDIAG, colldiag, load_report, mpirun

KEY_ERROR = [sys.executable, "-c", "print('step 1, with HF_TOKEN=hunter2hunter2'); {}['label']"]


def run(folder, *command, flags=("--no-check",), launcher=(), **options):
    words = [*launcher, COLLDIAG, "run", "--out", folder / "out", *flags, "--", *command]
    done = subprocess.run(words, capture_output="stdout" not in options, text=True, timeout=100, **options)
    done.report = load_report(folder / "out/report.json")
    return done


def start(folder, script, **options):
    words = [COLLDIAG, "run", "--no-check", "--out", folder / "out", "--", sys.executable, "-u", "-c", script]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True, start_new_session=True, **options)


def test_a_job_that_succeeds_is_left_alone_and_leaves_a_small_summary(tmp_path):
    done = run(
        tmp_path,
        "sh",
        "-c",
        "cat; echo err >&2; echo Traceback: error",
        flags=(),
        input="in\n",
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "in\nTraceback: error\n", "err\n")
    assert (done.report["verdict"], done.report["action"]["kind"]) == ("pass", "none")
    assert sum(path.stat().st_size for path in (tmp_path / "out").rglob("*")) < 16 << 10


@pytest.mark.parametrize(
    ("script", "code"), [("exit 7", 7), ("kill -SEGV $$", 139), ("exec no-such-program", 127)]
)
def test_the_exit_code_is_the_jobs_own(tmp_path, script, code):
    done = run(tmp_path, "sh", "-c", script)
    assert (done.returncode, done.report["verdict"], done.report["action"]["kind"]) == (
        code,
        "fail",
        "stop",
    ), done.stderr


@pytest.mark.parametrize("to_file", [False, True])
def test_an_exception_is_explained_and_the_folder_can_be_sent_on(tmp_path, to_file):
    with open(tmp_path / "job.log", "a") as log:
        log.write("RuntimeError: CUDA error: uncorrectable ECC error encountered\n")
        log.flush()
        done = run(tmp_path, *KEY_ERROR, **({"stdout": log, "stderr": log} if to_file else {}))
    assert (done.returncode, blamed(done)[0], done.report["action"]) == (
        1,
        "application-error",
        {"kind": "stop", "hosts": []},
    )
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in files)
    assert (
        colldiag("explain", tmp_path / "out").report["findings"][0]["summary"]
        == done.report["findings"][0]["summary"]
    )
    assert colldiag("report", tmp_path / "out").report["findings"] == done.report["findings"]
    told = subprocess.check_output(
        ["sh", "-c", '. ./action.env; echo "$COLLDIAG_ACTION $COLLDIAG_REASON"'],
        cwd=tmp_path / "out",
        text=True,
    )
    assert told.startswith("stop application-error: ") and "KeyError" in told


def test_much_output_arrives_whole_and_its_evidence_is_bounded(tmp_path):
    script = "import sys; [print(i, 'x' * 90) for i in range(200000)]; sys.stdout.flush(); {}['label']"
    done = run(tmp_path, sys.executable, "-c", script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.stdout.startswith("".join(f"{i} {'x' * 90}\n" for i in range(200000)))
    (log,) = (tmp_path / "out").glob("evidence/*/*.log")
    numbers = [int(line.split()[0]) for line in log.read_text().splitlines() if line.endswith("x" * 90)]
    assert (
        log.stat().st_size < 3 << 20
        and numbers == sorted(set(numbers))
        and (numbers[0], numbers[-1]) == (0, 199999)
    )
    assert blamed(done)[0] == "application-error"


def test_a_failed_check_keeps_the_job_from_starting(tmp_path):
    done = run(
        tmp_path,
        "touch",
        tmp_path / "ran",
        flags=("--profile", "quick"),
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 1 and not (tmp_path / "ran").exists() and "was not started" in done.stderr
    assert colldiag("explain", tmp_path / "out").ids() == [
        f["id"] for f in done.report["findings"] if f["severity"] != "info"
    ]


def test_bad_usage_starts_nothing_and_replaces_nothing(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.json").write_text("{}")
    for flags in (
        ["--out", tmp_path / "out/report.json"],
        ["--on-stuck", "kill"],
        ["--json", tmp_path / "out/report.json"],
    ):
        result = colldiag("run", *flags, "--", "rm", tmp_path / "out/report.json", report=False)
        assert result.code == 2 and (tmp_path / "out/report.json").read_text() == "{}", result
    (tmp_path / "out/report.json").unlink()
    (tmp_path / "job.sh").write_text("true")
    for flag in ("--json", "--action"):
        done = run(
            tmp_path,
            "sh",
            tmp_path / "job.sh",
            flags=("--no-check", flag, tmp_path / "job.sh"),
            launcher=mpirun(2),
        )
        assert done.returncode == 2 and (tmp_path / "job.sh").read_text() == "true"
    assert "after --" in colldiag("run", report=False).err


def test_no_pass_of_an_earlier_run_is_left_while_the_job_runs(tmp_path):
    flags = ("--no-check", "--action", tmp_path / "next.env")
    assert run(tmp_path, "true", flags=flags).report["verdict"] == "pass"
    assert "VERDICT=pass" in (tmp_path / "next.env").read_text()
    done = run(tmp_path, "sh", "-c", "cat next.env out/action.env out/report.json", flags=flags, cwd=tmp_path)
    assert (
        done.stdout == ""
        and load_report(tmp_path / "out/.colldiag-previous/report.json")["verdict"] == "pass"
    )


def test_the_jobs_own_files_in_the_folder_survive_every_run(tmp_path):
    script = "cd out; mkdir -p evidence; echo {} | tee -a report.json report.html evidence/a; exit 3"
    for _ in range(3):
        done = subprocess.run(
            [COLLDIAG, "run", "--no-check", "--out", "out", "--", "sh", "-c", script],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
    for name in ("report.json", "report.html", "evidence/a"):
        assert (tmp_path / "out" / name).read_text() == "{}\n" * 3
    assert "report: out/colldiag-report.json" in done.stderr
    assert load_report(tmp_path / "out/colldiag-report.json")["verdict"] == "fail"
    assert list(tmp_path.glob("out/colldiag-evidence/*/*.log"))


def test_a_success_does_not_replace_the_failure_of_a_job_that_ran_beside_it(tmp_path):
    with start(tmp_path, "print('ready'); input()", stdin=subprocess.PIPE) as job:
        job.stdout.readline()
        run(tmp_path, "false")
        job.communicate("\n")
    assert job.returncode == 0 and load_report(tmp_path / "out/report.json")["verdict"] == "fail"


def test_credentials_without_a_name_stay_out_of_the_evidence(tmp_path):
    body = "MIIEvQhunter2" + "A" * 51
    script = f"""set -x; : "$DB_PASSWORD" "$2"; set +x
printf '\\033[1mpassword\\033[0m=\\033[32mhunter2b\\033[0m\\n'
printf '0: %s\\n' '-----BEGIN PRIVATE KEY-----' {body} hunter2c== '-----END PRIVATE KEY-----'
echo "loading $MODEL from $HF_TOKEN_PATH"; exit 1"""
    given = {"DB_PASSWORD": "hunter2-a9", "MODEL": "Llama-3-8B", "HF_TOKEN_PATH": "/etc/hub/key1"}
    done = run(tmp_path, "sh", "-c", script, "-", "--api-key", "hunter2-flag", env=os.environ | given)
    assert (done.stdout + done.stderr).count("hunter2") >= 5
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    (log,) = tmp_path.glob("out/evidence/*/*.log")
    assert "loading Llama-3-8B from /etc/hub/key1" in log.read_text()
    assert (tmp_path / "out/evidence").stat().st_mode & 0o007 == 0


def type_into(command, prompt, keys):
    """Runs the command as a terminal's session, and gives what it shows after the keys."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        ["setsid", "--ctty", *command],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "vt100"},
    ) as session:
        os.close(theirs)
        shown = b""
        try:
            while select.select([ours], [], [], 30)[0]:
                shown += os.read(ours, 4096)
                if keys and prompt in shown:
                    os.write(ours, keys)
                    keys = b""
        except OSError:  # the session has closed its terminal
            return shown
        finally:
            session.kill()
            os.close(ours)
    raise AssertionError(shown)


READ_A_KEY = """import os, tty
keys = {}
tty.setcbreak(1)
print("ready", flush=True)
print("got", os.read(keys, 1).decode())
"""


@pytest.mark.parametrize("keys", ["0", "os.open(os.ttyname(2), os.O_RDONLY)"], ids=["curses", "less"])
def test_a_full_screen_program_gets_its_keys(tmp_path, keys):
    wrapper = [COLLDIAG, "run", "--no-check", "--out", tmp_path, "--"]
    assert b"got q" in type_into([*wrapper, sys.executable, "-c", READ_A_KEY.format(keys)], b"ready", b"q")


def test_ctrl_c_ends_a_shells_loop(tmp_path):
    job = "sh -c 'echo ready; exec sleep 9'"
    loop = f"for i in 1 2; do {COLLDIAG} run --no-check --out {tmp_path} -- {job}; done"
    shown = type_into(["bash", "-c", loop], b"ready", b"\x03")
    assert shown.count(b"ready\r") == 1 and b"Ctrl-C" in shown, shown


def test_a_terminal_stays_one(tmp_path):
    ours, theirs = pty.openpty()
    script = "import os; print(input() * 2, os.isatty(1), os.isatty(2), os.get_terminal_size(1).columns)"
    subprocess.run(["stty", "cols", "91", "-echo"], stdin=theirs, check=True)
    os.write(ours, b"ab\n")
    assert (
        run(tmp_path, sys.executable, "-c", script, stdin=theirs, stdout=theirs, stderr=theirs).returncode
        == 0
    )
    assert os.read(ours, 100) == b"abab True True 91\r\n"


COUNT_SIGNALS = """import signal, sys
seen = []
signal.signal(signal.SIGUSR1, lambda *_: (seen.append(1), print(len(seen))))
print("ready")
sys.stdin.read()
print(len(seen), "in all")
"""


def test_a_signal_arrives_once_whether_it_is_sent_to_colldiag_or_to_its_group(tmp_path):
    with start(tmp_path, COUNT_SIGNALS, stdin=subprocess.PIPE) as job:
        assert job.stdout.readline() == "ready\n"
        for number, send in enumerate([os.kill, os.killpg, os.kill], 1):
            send(job.pid, signal.SIGUSR1)
            assert job.stdout.readline() == f"{number}\n"
            time.sleep(0.3)  # in which a second one would come
        assert job.communicate()[0] == "3 in all\n" and job.returncode == 0


def test_a_time_limit_is_no_fault_of_a_host(tmp_path):
    with start(tmp_path, "import time; print('ready'); time.sleep(60)") as job:
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGTERM)
        assert job.wait(30) == 143
    report = load_report(tmp_path / "out/report.json")
    assert (report["findings"][0]["id"], report["action"]["kind"]) == ("job-cancelled", "stop")


def test_a_job_that_saves_and_exits_on_a_signal_is_no_plain_pass(tmp_path):
    script = "import signal, sys; signal.signal(15, lambda *_: sys.exit()); print('ready'); signal.pause()"
    with start(tmp_path, script) as job:
        job.stdout.readline()
        job.terminate()
        assert job.wait(30) == 0
    report = load_report(tmp_path / "out/report.json")
    assert (report["verdict"], report["findings"][0]["id"]) == ("warn", "job-cancelled")


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("{job} fails; echo uploaded", "warn"),
        ("{job} fails | cat", "warn"),
        ("mpirun --allow-run-as-root -np 2 --host localhost:1 true; true", "warn"),
        ("{job} fails || {job} works", "warn"),
        ("{job} fails 2>&1 || {job} works", "warn"),
        ("{job} works; {python} -c '{{}}[1]'; true", "pass"),
    ],
)
def test_a_script_that_hides_its_launchers_failure_is_no_plain_pass(tmp_path, script, verdict):
    (tmp_path / "train.py").write_text(
        "import sys\n"
        "for step in range(1, 31):\n"
        "    print(f'step {step}/30 loss {1 / step:.3f}', flush=True)\n"
        "    assert step < 15 or sys.argv[1] == 'works'\n"
    )
    job = shlex.join(map(str, [*mpirun(1), sys.executable, tmp_path / "train.py"]))
    done = run(tmp_path, "sh", "-c", script.format(job=job, python=sys.executable))
    assert (done.returncode, done.report["verdict"]) == (0, verdict), done.stderr
    assert ("notice of a failed job" in done.stderr) == (verdict == "warn")


def test_a_rank_that_fails_just_after_the_first_has_given_up_waiting(tmp_path):
    script = f"""[ $OMPI_COMM_WORLD_RANK = 1 ] || exit 0
until [ -e {tmp_path}/out/action.env ]; do sleep 0.02; done; exit 4"""
    done = run(tmp_path, "sh", "-c", script, launcher=mpirun(3))
    assert (done.returncode, done.report["verdict"], blamed(done)) == (4, "fail", ("worker-crash", [1])), (
        done.stderr
    )


def test_an_out_of_memory_kill(tmp_path):
    with control_group("memory", "memory.limit_in_bytes", "1500M") as enter:
        done = run(tmp_path, sys.executable, "-c", "data = b'x' * (2 << 30)", launcher=enter)
    assert (done.returncode, blamed(done)[0], done.report["action"]["kind"]) == (137, "host-oom-kill", "stop")


def colldiags_in_session(leader):
    listed = subprocess.run(
        ["ps", "-o", "pid=,comm=", "--sid", str(leader)], capture_output=True, text=True
    ).stdout
    return [int(line.split()[0]) for line in listed.splitlines() if line.split()[1] == "colldiag"]


def send_if_alive(pid, number):
    """A worker ends by itself, or with its parent."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


@pytest.mark.parametrize("case", range(6))
def test_the_job_finishes_with_its_output_whatever_happens_to_colldiag(tmp_path, case):
    chance = random.Random(f"{SEED}{case}")
    with start(tmp_path, "import time\nfor i in range(600): print(i, 'x' * 999); time.sleep(0.001)") as job:
        lines = [job.stdout.readline() for _ in range(chance.randrange(1, 300))]
        others = [pid for pid in colldiags_in_session(job.pid) if pid != job.pid]
        victims = [[job.pid], others, [job.pid, *others]][case % 3]
        for pid in victims:
            send_if_alive(pid, signal.SIGKILL if case < 3 else signal.SIGSTOP)
        lines += [job.stdout.readline() for _ in range(600 - len(lines))]
        for pid in victims if case >= 3 else []:
            send_if_alive(pid, signal.SIGCONT)
        assert job.wait(30) == (-signal.SIGKILL if case in (0, 2) else 0)
    assert lines == [f"{i} {'x' * 999}\n" for i in range(600)]


def test_it_turns_on_the_recorders_unless_the_user_has_chosen(tmp_path):
    def settings(**given):
        return json.loads(
            run(
                tmp_path,
                sys.executable,
                "-c",
                "import os, json; print(json.dumps(dict(os.environ)))",
                env=os.environ | given,
            ).stdout
        )

    assert Path(settings()["NCCL_PROFILER_PLUGIN"]).is_file()
    own = settings(NCCL_PROFILER_PLUGIN="none", TORCH_NCCL_TRACE_BUFFER_SIZE="0")
    assert own["NCCL_PROFILER_PLUGIN"] == "none" and "TORCH_FR_BUFFER_SIZE" not in own
    (tmp_path / "nccl.conf").write_text("NCCL_PROFILER_PLUGIN=inspector\n")
    assert "NCCL_PROFILER_PLUGIN" not in settings(NCCL_CONF_FILE=str(tmp_path / "nccl.conf"))


def mpi_job(folder, fault):
    return [BUILD / "bin/faulty_mpi_job", fault, "1", folder]


@pytest.mark.parametrize("around_each_rank", [True, False])
def test_a_stuck_mpi_job_is_stopped(tmp_path, around_each_rank):
    flags = ("--profile", "host", "--stuck-for", "3", "--on-stuck", "stop")
    launch = {"launcher": mpirun(3)} if around_each_rank else {}
    done = run(
        tmp_path, *([] if around_each_rank else mpirun(3)), *mpi_job(tmp_path, "sleep"), flags=flags, **launch
    )
    assert (done.returncode, blamed(done), done.report["action"]["kind"]) == (
        1,
        ("rank-stalled", [1]),
        "stop",
    ), done.stderr
    assert done.stderr.count("verdict:") == 1 and done.report["job"]["stopped"]
    assert blamed(colldiag("explain", tmp_path / "out")) == ("rank-stalled", [1])


@pytest.mark.parametrize(
    ("fault", "code", "finding"), [("abort", 5, "worker-crash"), ("exit", 1, "rank-stalled")]
)
def test_the_rank_for_which_mpirun_ends_the_job_is_named(tmp_path, fault, code, finding):
    done = run(
        tmp_path, *mpi_job(tmp_path, fault), launcher=mpirun(3, "--mca", "odls_base_sigkill_timeout", "3")
    )
    assert (done.returncode, blamed(done), done.report["action"]["kind"]) == (code, (finding, [1]), "stop"), (
        done.stderr
    )


def test_each_rank_of_a_job_that_is_stopped_gets_one_sigterm(tmp_path):
    flags = ("--no-check", "--stuck-for", "2", "--on-stuck", "stop")
    done = run(tmp_path, *mpi_job(tmp_path, "trap"), flags=flags, launcher=mpirun(2))
    assert (done.returncode, done.stdout.count("asked")) == (1, 2), done.stderr


def test_by_default_a_stuck_job_is_reported_and_left_running(tmp_path):
    words = [
        COLLDIAG,
        "run",
        "--no-check",
        "--stuck-for",
        "2",
        "--out",
        tmp_path / "out",
        "--",
        *mpirun(3),
        *mpi_job(tmp_path, "sleep"),
    ]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as job:
        assert "is stuck, and is left running" in next(line for line in job.stderr if line.strip())
        assert job.poll() is None
        job.terminate()
        job.communicate(timeout=40)
    assert load_report(tmp_path / "out/report.json")["findings"][0]["id"] == "rank-stalled"
