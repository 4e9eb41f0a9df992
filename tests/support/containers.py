"""Commands that confine what follows them as a container would, without a container runtime."""

import os
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.program import BUILD

# An ordinary user gets the right to mount from a user namespace.
UNSHARE = ["unshare"] if os.geteuid() == 0 else ["unshare", "--map-root-user"]

UCX = ["--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any"]
OB1 = ["--mca", "pml", "ob1"]


def small_shm(size):
    return [*UNSHARE, "--mount", "sh", "-c", f'mount -t tmpfs -o size={size} shm /dev/shm && exec "$@"', "-"]


def without_gpus():
    """A /dev like that of a container that was given no GPU. Read-only, or CUDA would make the nodes."""
    script = """new=$(mktemp -d); mount -t tmpfs dev $new
        for name in null zero random urandom; do touch $new/$name; mount --bind /dev/$name $new/$name; done
        for name in shm pts; do mkdir $new/$name; mount --rbind /dev/$name $new/$name; done
        ln -s pts/ptmx $new/ptmx; mount -o remount,ro $new; mount --move $new /dev; rmdir $new; exec "$@" """
    return [*UNSHARE, "--mount", "sh", "-ec", script, "-"]


def without_library(name):
    """An empty file in place of the library that the loader would find."""
    script = f"""for path in $(PATH=$PATH:/sbin ldconfig -p | sed -n 's/^.{name} .*=> //p'); do
            mount --bind /dev/null "$path"
        done; exec "$@" """
    return [*UNSHARE, "--mount", "sh", "-ec", script, "-"]


@contextmanager
def control_group(controller, setting, value):
    """A version 1 control group below the test's own. Skips where none can be made."""
    own = re.search(rf"(?m)^\d+:{controller}:/(.*)$", Path("/proc/self/cgroup").read_text())
    parent = Path("/sys/fs/cgroup", controller, own[1] if own else "absent")
    if not os.access(parent, os.W_OK):
        pytest.skip(f"no writable version 1 {controller} control group")
    group = parent / f"colldiag-test-{os.getpid()}"
    group.mkdir()
    try:
        (group / setting).write_text(str(value))
        yield ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group]
    finally:
        deadline = time.monotonic() + 10
        while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
            time.sleep(0.05)
        group.rmdir()


def deny_cma(calls, how="eperm"):
    return [BUILD / "bin/deny_cma", calls, how]


def only_rank(rank, *command):
    """Put `command` in front of one rank alone."""
    words = " ".join(str(word) for word in command)
    return ["sh", "-c", f'[ $OMPI_COMM_WORLD_RANK = {rank} ] && exec {words} "$@"; exec "$@"', "-"]


def own_dev_shm():
    """Give the launch an empty /dev/shm, and list what is left in it on standard error."""
    return [
        *small_shm("1g"),
        "sh",
        "-c",
        '"$@"; code=$?; echo "left in /dev/shm: [$(ls /dev/shm)]" >&2; exit $code',
        "-",
    ]
