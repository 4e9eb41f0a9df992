"""One rank of a job that needs only NCCL and the CUDA driver. It checks the sum of allreduces of three sizes.

    checked_allreduce.py LIBNCCL FOLDER

RANK and WORLD_SIZE place it, and the ranks meet in FOLDER. If FOLDER/repeat exists, it calls for ever.
"""

import ctypes
import os
import sys
import time
from array import array
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

COUNTS = [1 << 8, 1 << 16, 1 << 21]
INT32, SUM, NOT_READY = 2, 0, 600


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


def fail(reason):
    """Without any teardown, which would wait for a kernel that never ends."""
    print(f"failed: {reason}", flush=True)
    os._exit(1)


def call(function, *arguments):
    if code := function(*arguments):
        fail(f"{function.__name__} gave {code}")


def await_files(folder, pattern, count):
    while len(list(folder.glob(pattern))) < count:
        time.sleep(0.01)


class Rank:
    def __init__(self, library, folder):
        self.number, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.cuda, self.nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(library)
        context, self.stream, self.data, self.communicator = c_void_p(), c_void_p(), c_void_p(), c_void_p()
        call(self.cuda.cuInit, 0)
        call(self.cuda.cuDevicePrimaryCtxRetain, byref(context), 0)
        call(self.cuda.cuCtxSetCurrent, context)
        call(self.cuda.cuStreamCreate, byref(self.stream), 0)
        call(self.cuda.cuMemAlloc_v2, byref(self.data), c_size_t(4 * max(COUNTS)))
        if self.number == 0:
            unique = UniqueId()
            call(self.nccl.ncclGetUniqueId, byref(unique))
            (folder / "id.new").write_bytes(bytes(unique))
            (folder / "id.new").rename(folder / "id")
        await_files(folder, "id", 1)
        unique = UniqueId.from_buffer_copy((folder / "id").read_bytes())
        call(self.nccl.ncclCommInitRank, byref(self.communicator), self.size, unique, self.number)

    def all_reduce(self, count):
        call(
            self.nccl.ncclAllReduce,
            self.data,
            self.data,
            c_size_t(count),
            INT32,
            SUM,
            self.communicator,
            self.stream,
        )
        error = c_int()
        while (state := self.cuda.cuStreamQuery(self.stream)) == NOT_READY and not error.value:
            time.sleep(0.001)
            call(self.nccl.ncclCommGetAsyncError, self.communicator, byref(error))
        if state:
            fail(f"the stream's state is {state}, and NCCL's error {error.value}")

    def check(self, count):
        own = array("i", range(self.number, self.number + count)).tobytes()
        call(self.cuda.cuMemcpyHtoD_v2, self.data, c_char_p(own), c_size_t(len(own)))
        call(self.cuda.cuCtxSynchronize)
        self.all_reduce(count)
        sums = ctypes.create_string_buffer(len(own))
        call(self.cuda.cuMemcpyDtoH_v2, sums, self.data, c_size_t(len(own)))
        first = sum(range(self.size))
        if sums.raw != array("i", range(first, first + count * self.size, self.size)).tobytes():
            fail(f"wrong sums of {count} numbers")


def main(library, folder):
    rank = Rank(library, folder)
    for count in COUNTS:
        rank.check(count)
    repeats = (folder / "repeat").exists()
    (folder / f"checked-{rank.number}").touch()
    while repeats:
        rank.all_reduce(COUNTS[1])
    await_files(folder, "checked-*", rank.size)
    call(rank.nccl.ncclCommDestroy, rank.communicator)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
