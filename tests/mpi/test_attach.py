"""`colldiag attach` on real MPI jobs, which have no RAS and no Python."""

import os
import re
import threading
import time

import pytest
from support.jobs import blamed, mpi_job
from support.program import colldiag, mpirun

AFTER_6_S = r"(?m)^colldiag_run_duration_seconds(\{.*\})? ([6-9]|\d\d)"


def once_metrics_show(metrics, pattern, action):
    """Gives the flags of a watch, which writes its metrics after each look."""

    def wait():
        deadline = time.monotonic() + 40
        while time.monotonic() < deadline and not (
            metrics.exists() and re.search(pattern, metrics.read_text())
        ):
            time.sleep(0.1)
        action()

    threading.Thread(target=wait, daemon=True).start()
    return ["--prometheus", metrics]


@pytest.mark.parametrize("fault", ["sleep", "stop", "poll"])
def test_the_rank_that_the_others_wait_for_is_named(tmp_path, fault):
    with mpi_job(tmp_path, fault) as job:
        result = job.attach("--window", "1")
    assert (blamed(result), result.code) == (("rank-stalled", [job.culprit]), 1), result


@pytest.mark.parametrize(("rank", "size"), [("FLUX_TASK_RANK", "FLUX_JOB_SIZE"), ("PALS_RANKID", "PMI_SIZE")])
def test_ranks_are_known_by_the_variables_of_other_launchers(tmp_path, rank, size):
    script = f'exec env -u OMPI_COMM_WORLD_RANK {rank}=$OMPI_COMM_WORLD_RANK {size}=3 "$@"'
    with mpi_job(tmp_path, "sleep", through=["sh", "-c", script, "-"]) as job:
        result = job.attach("--window", "1")
    assert blamed(result) == ("rank-stalled", [job.culprit]), result


def test_a_slow_rank_is_a_straggler_and_no_stall_to_watch(tmp_path):
    with mpi_job(tmp_path, "slow") as job:
        result = job.attach("--window", "3")
        assert (blamed(result), result.code) == (("straggler", [job.culprit]), 0), result
        flags = once_metrics_show(tmp_path / "job.prom", "straggler", (tmp_path / "end").touch)
        watched = job.attach("--watch", "--stuck-for", "3", "--window", "3", *flags)
        assert (blamed(watched), watched.code, job.finish()) == (("straggler", [job.culprit]), 0, {0}), (
            watched
        )
        assert "WARN straggler" in watched.err


def test_a_healthy_job_is_never_blamed_and_finishes(tmp_path):
    with mpi_job(tmp_path, "none") as job:
        for _ in range(3):
            result = job.attach("--window", "1")
            assert (blamed(result), result.code) == (None, 0), result
        assert job.finish() == {0}


def test_a_rank_that_computes_and_prints_does_not_wait_for_one_that_sleeps(tmp_path):
    with mpi_job(tmp_path, "solo", 2) as job:
        result = job.attach("--window", "2")
    assert (blamed(result), result.code) == (None, 0), result


def test_ranks_that_wake_from_timers_and_send_nothing_make_no_progress(tmp_path):
    with mpi_job(tmp_path, "gate", 2) as job:
        assert job.attach("--window", "2").code == 3
        assert blamed(job.attach("--watch", "--stuck-for", "3", "--window", "1")) == ("job-stalled", [])
        (tmp_path / "go").touch()
        assert job.attach("--window", "2").code == 0


def test_a_pause_of_all_ranks_is_neither_a_fault_nor_a_pass_and_two_jobs_need_a_choice(tmp_path):
    with mpi_job(tmp_path / "a", "pause") as job, mpi_job(tmp_path / "b", "pause", 2):
        result = job.attach("--window", "1")
        assert (blamed(result), result.code) == (None, 3), result
        assert "every rank is idle" in result.out and "3 of 3 ranks seen" in result.out
        both = colldiag("attach", "--pid", os.getpid())
        assert both.code == 2 and "several jobs" in both.err and "3 ranks" in both.err, both


@pytest.mark.parametrize(
    ("fault", "reason", "advice"),
    [
        ("exception", "logged: .*ValueError: corrupt sample", "exit"),
        ("loader", r"worker \d+, which waits for /.*/shard", "num_workers"),
    ],
)
def test_the_reason_is_named_with_its_own_advice(tmp_path, fault, reason, advice):
    with mpi_job(tmp_path, fault) as job:
        result = job.attach("--window", "1")
    finding = result.finding("rank-stalled")
    assert finding["where"]["ranks"] == [job.culprit] and re.search(reason, finding["summary"]), result
    assert advice in finding["fixes"][0]["action"]


def watch(job, *flags):
    return job.attach("--watch", "--stuck-for", "2", "--window", "1", *flags)


@pytest.mark.parametrize("fault", ["checkpoint", "command"])
def test_ranks_that_work_for_longer_than_the_set_time_are_not_stuck(tmp_path, fault):
    with mpi_job(tmp_path, fault) as job:
        result = watch(job, *once_metrics_show(tmp_path / "job.prom", AFTER_6_S, (tmp_path / "end").touch))
        assert (blamed(result), result.code, job.finish()) == (None, 0, {0}), result


def test_watch_fails_when_all_ranks_wait_for_storage(tmp_path):
    with mpi_job(tmp_path, "storage") as job:
        result = watch(job)
    assert (blamed(result), result.code) == (("job-stalled", []), 1), result
    assert f"waits for {tmp_path}/shard" in result.finding("job-stalled")["summary"]


def test_watch_does_not_pass_a_job_whose_rank_is_killed(tmp_path):
    with mpi_job(tmp_path, "kill") as job:
        flags = once_metrics_show(tmp_path / "job.prom", "verdict", (tmp_path / "end").touch)
        result = job.attach("--watch", "--stuck-for", "8", *flags)
    # Before Linux 6.15, mpirun may take the exit status first.
    seen = any((rank["exit"] or {}).get("status") == 9 for rank in result.report["looks"][0]["processes"])
    assert blamed(result) == ("worker-crash", [job.culprit]) or (not seen and result.code != 0), result


def test_watch_does_not_pass_a_deadlock_that_it_cannot_tell_from_work(tmp_path):
    with mpi_job(tmp_path, "deadlock", 2) as job:
        assert job.attach("--window", "1").code == 3
        result = watch(job, *once_metrics_show(tmp_path / "job.prom", AFTER_6_S, job.processes[0].terminate))
    assert result.code in (1, 3) and "whether the job moves, for a part of the time" in result.out, result


def test_a_rank_that_polls_in_mpi_finalize_is_not_at_work(tmp_path):
    with mpi_job(tmp_path, "finalize") as job:
        result = job.attach("--window", "2")
    assert result.code == 3 and "at work" not in result.out, result


def test_watch_exits_once_the_job_has_been_stuck_for_the_set_time(tmp_path):
    with mpi_job(tmp_path, "sleep") as job:
        start = time.monotonic()
        result = job.attach("--watch", "--stuck-for", "2", "--window", "1", "--html", tmp_path / "page.html")
        assert time.monotonic() - start >= 2
        assert (blamed(result), result.code) == (("rank-stalled", [job.culprit]), 1), result
        assert (tmp_path / "page.html").read_text().count("cell culprit") == 1

        launched = colldiag("attach", "--pid", job.pid, "--window", "1", launcher=mpirun(2))
        assert blamed(launched) == ("rank-stalled", [job.culprit]), launched


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--pid", "4194304"], "there is no process"),
        (["--stuck-for", "1m"], "needs --watch"),
        (["--window", "0.1"], "from 1s to 5m"),
    ],
)
def test_bad_usage_is_refused(flags, message):
    result = colldiag("attach", *flags)
    assert result.code == 2 and message in result.err, result
