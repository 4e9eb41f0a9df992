"""Finds the processes that one launch left behind, by a mark in their environment."""

import subprocess
import time
import uuid
from pathlib import Path


def new_mark():
    return {"COLLDIAG_TEST_MARK": uuid.uuid4().hex}


def marked(mark):
    """The command lines of the living processes that carry the mark, by process id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if mark["COLLDIAG_TEST_MARK"].encode() in (folder / "environ").read_bytes():
                found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")
        except OSError:
            continue
    return found


def wait_until(holds, seconds=20):
    end = time.monotonic() + seconds
    while not holds() and time.monotonic() < end:
        time.sleep(0.05)
    return holds()


def output(*command, **options):
    """What a command prints. It must succeed."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
