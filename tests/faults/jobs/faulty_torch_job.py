"""faulty_torch_job.py BACKEND [SHAPE-]FAULT RANK FOLDER: one rank of a PyTorch job with one planted fault.

It trains until FOLDER/end exists, makes FOLDER/started when the fault begins, and leaves Flight Recorder
dumps in FOLDER/dumps. SHAPE is fsdp, pipeline or graph; otherwise each step is an allreduce. With thread, the
loop runs in one; with monitor or heartbeat, a thread does that beside it. With the FAULT "ordered", a rank
has the fault NAME for as long as the file FOLDER/NAME-RANK exists.
"""

import datetime
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import socket_faults

backend, culprit, folder = sys.argv[1], int(sys.argv[3]), Path(sys.argv[4])
shape, _, fault = sys.argv[2].rpartition("-")
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
prefix = f"{folder}/dumps/rank_"
os.environ.update(NCCL_HOSTID=f"host{rank}", TORCH_FR_BUFFER_SIZE="2000", TORCH_FR_DUMP_TEMP_FILE=prefix)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

device = "cuda" if backend == "nccl" else "cpu"
LAYERS = int(os.environ.get("JOB_LAYERS", "3"))
GPU_SECOND = 2 * 10**9  # cycles
FOR_EVER = 500 * GPU_SECOND


def has_ended():
    return (folder / "end").exists()


def dump():
    c10d = torch._C._distributed_c10d
    Path(f"{prefix}{rank}").write_bytes(
        c10d._dump_nccl_trace() if backend == "nccl" else c10d._dump_fr_trace()
    )


def dump_on_request():
    """Gloo has no watchdog to do it."""
    while not (folder / "dump").exists():
        time.sleep(0.5)
    dump()


def read_dead_file():
    """Nothing ever writes to it, as with a file on a dead mount."""
    os.mkfifo(folder / f"shard{rank}")
    return (folder / f"shard{rank}").read_bytes()


class DeadShards(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield read_dead_file()


class SlowShards(torch.utils.data.IterableDataset):
    def __iter__(self):
        while not has_ended():
            time.sleep(0.2)
            yield 0


def each_second(work):
    def repeat():
        while True:
            work()
            time.sleep(1)

    threading.Thread(target=repeat, daemon=True).start()


def evaluate():
    while not has_ended():
        sum(range(200000))
        time.sleep(0.03)


def write_checkpoint():
    with open(folder / "model.ckpt", "wb", buffering=0) as file:
        while not has_ended():
            file.write(bytes(1 << 16))
            time.sleep(0.1)


def print_each_second(words):
    for number in range(1, 300):
        if has_ended():
            return
        print(words.format(number), flush=True)
        time.sleep(1)


def log_and_hang():
    try:
        raise ValueError("corrupt sample")
    except ValueError:
        sys.excepthook(*sys.exc_info())
        time.sleep(300)


def wait_for_a_kernel():
    torch.cuda._sleep(FOR_EVER)
    torch.cuda.synchronize()


OF_ONE_RANK = {
    "sleep": lambda: time.sleep(300),
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "cut": socket_faults.cut,
    "throttle": lambda: socket_faults.throttle(1 << 17 if shape == "graph" else 1 << 20),
    "kernel": wait_for_a_kernel,
    "queued_kernel": lambda: torch.cuda._sleep(FOR_EVER),
    "long_kernel": lambda: torch.cuda._sleep((11 if shape == "graph" else 7) * GPU_SECOND),
    "evaluate": evaluate,
    "score": lambda: print_each_second("eval {}/300 acc 0.9"),
    "retry": lambda: print_each_second("the scorer does not answer, retry {}/300"),
    "checkpoint": write_checkpoint,
    "loader": lambda: next(iter(torch.utils.data.DataLoader(DeadShards(), num_workers=1))),
    "slow_loader": lambda: list(torch.utils.data.DataLoader(SlowShards(), num_workers=1)),
    "exit": lambda: (time.sleep(3), os._exit(0)),
    "exception": log_and_hang,
    "uneven": dist.barrier,
    "raise": lambda: {}["label"],
}
OF_ALL_RANKS = {
    "pause": lambda: time.sleep(12),
    "storage": read_dead_file,
    "compile": lambda: ThreadPoolExecutor().submit(subprocess.run, ["sleep", "12"]).result(),
}


def ordered(name, who=rank):
    return (folder / f"{name}-{who}").exists()


def until_lifted(name, who=rank):
    while ordered(name, who):
        time.sleep(0.05)


def mend_when_lifted(name):
    threading.Thread(target=lambda: (until_lifted(name), socket_faults.mend()), daemon=True).start()


begun = set()


def follow_orders(step):
    for name in ("sleep", "slow_gpu", "cut", "throttle", "stop", "kill", "long_kernel"):
        if ordered(name):
            (folder / f"begun-{name}").touch()
    until_lifted("sleep")
    until_lifted("pause", f"at-{step}")
    if ordered("slow_gpu"):
        torch.cuda._sleep(GPU_SECOND // 2)
    for name in ("cut", "throttle", "stop", "kill", "long_kernel"):
        if ordered(name) and name not in begun:
            begun.add(name)
            OF_ONE_RANK[name]()
            mend_when_lifted(name)


def load_batch(step):
    if fault == "ordered":
        follow_orders(step)
    if step == 5 and rank == 0:
        (folder / "started").touch()
    if step == 5 and fault in OF_ALL_RANKS:
        OF_ALL_RANKS[fault]()
    if step == 5 and rank == culprit and fault in OF_ONE_RANK:
        OF_ONE_RANK[fault]()
    time.sleep(0.8 if rank == culprit and fault == "slow" else 0.02)


def plain_step():
    def run(step):
        gradient = torch.ones(1 << 18, device=device)
        if step == 5 and rank == culprit and fault == "mismatch":
            dist.broadcast(gradient, 0 if rank else 1)
        else:
            dist.all_reduce(gradient)
        dist.all_reduce(end)

    return run


def fsdp_step():
    from torch.distributed.fsdp import fully_shard

    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(LAYERS))).to(device)
    for module in [*model, model]:
        fully_shard(module)

    def run(_):
        model(torch.ones(256, 1024, device=device)).sum().backward()
        dist.all_reduce(end)

    return run


def pipeline_step():
    """Only sends and receives, which RAS does not count."""
    activations = torch.ones(1 << 18, device=device)

    def run(_):
        if rank > 0:
            dist.recv(activations, rank - 1)
            dist.recv(end, rank - 1)
        if rank < size - 1:
            dist.send(activations, rank + 1)
            dist.send(end, rank + 1)
            dist.recv(activations, rank + 1)
        if rank > 0:
            dist.send(activations, rank - 1)

    return run


def graph_step():
    """As vLLM decodes: RAS does not count the calls of a graph's replays."""
    logits = torch.zeros(1 << 16, device=device)
    dist.all_reduce(logits)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(logits)
        dist.all_reduce(end)
    return lambda _: graph.replay()


def train():
    run = {"fsdp": fsdp_step, "pipeline": pipeline_step, "graph": graph_step}.get(shape, plain_step)()
    step = 0
    while not end.item():
        if step == 2 and backend == "nccl" and not shape and fault in ("sleep", "stop", "kill", "mismatch"):
            dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=25))
        end.fill_(has_ended())
        load_batch(step)
        run(step)
        step += 1
        if rank == 0:
            print(f"step {step} loss {1 / step:.4f} time {time.time():.3f}", flush=True)


if fault == "late":
    (folder / "started").touch()
    time.sleep(300 if rank == culprit else 0)
dist.init_process_group(backend, timeout=datetime.timedelta(seconds=120))
threading.Thread(target=dump_on_request, daemon=True).start()
end = torch.zeros(1, device=device)
if shape == "monitor":
    each_second(lambda: subprocess.run("ps aux | wc -l; df", shell=True, capture_output=True))
if shape == "heartbeat":
    group = dist.new_group(backend="gloo")
    each_second(lambda: dist.all_reduce(torch.ones(1), group=group))
if shape == "thread":
    ThreadPoolExecutor().submit(train).result()
elif fault == "ordered":
    try:
        train()
    except dist.DistBackendError:
        # The peers of a killed rank stay, so that there is a job to look at.
        time.sleep(300)
else:
    train()
dump()
dist.destroy_process_group()
