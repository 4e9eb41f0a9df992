"""Real NCCL over the libibverbs of tests/faults/rdma: it judges colldiag's ports, GIDs and verdict."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pytest
from support.fabrics import Adapter, LoopbackHosts
from support.gpu import LOOPBACK, NCCL, OLD_NCCL, config, needs_gpu, needs_new_nccl, shared_gpu, traced
from support.jobs import free_port
from support.program import ROOT, colldiag

pytestmark = needs_gpu

SETTINGS = LOOPBACK | {
    "NCCL_IB_TIMEOUT": "14",  # retries run out in 0.5 s
    "NCCL_NET_PLUGIN": "none",
    "NCCL_NET_MERGE_LEVEL": "LOC",  # NCCL would fuse these adapters, as it finds no PCI tree for them
}
ON_RAILS = SETTINGS | {"NCCL_CROSS_NIC": "0"}


@dataclass
class Layout:
    hosts: list[list[Adapter]]
    settings: dict[str, str] = field(default_factory=dict)
    works: bool = True
    unprobed: tuple[str, ...] = ()  # NCCL lists them, and colldiag says that it has not tested them


def rails(*numbers, dead=False, **traits):
    """Adapters with these numbers in their names, each on a rail of its own. The first may be dead."""
    return [
        Adapter(f"mlx5_{number}", bus, fabric=0 if dead and bus == 1 else bus, **traits)
        for bus, number in enumerate(numbers, 1)
    ]


def functions(*numbers, function, given_parents=False, **traits):
    """An SR-IOV function of each RoCE adapter, and the adapters."""
    parents = rails(*range(len(numbers)), roce=True, given=given_parents)
    shares = rails(*numbers, function=function, roce=True, **traits)
    return parents + [
        replace(share, parent=parent.name) for share, parent in zip(shares, parents, strict=True)
    ]


def pod(*given):
    return [Adapter(f"mlx5_{number}", 1 + number, given=number in given) for number in range(4)]


UNPLUGGED = Adapter("mlx5_7", 7, active=False)
FIRST_DEAD = [rails(1, 2, 10), rails(1, 2, 10, dead=True)]
FAR_GIDS = [rails(0, 1, roce=True, first_gid=first) for first in (4, 40)]
TWO_NETWORKS = 2 * [rails(0, 1, roce=True, networks=(10, 11))]

LAYOUTS = {
    "healthy": Layout(2 * [[*rails(0, 1, 2), UNPLUGGED]]),
    "pod-subset": Layout([pod(0, 1), pod(1, 3)]),
    "sriov": Layout(2 * [functions(2, 3, function=1, given_parents=True)], unprobed=("mlx5_2", "mlx5_3")),
    "vf-names": Layout([functions(4, 5, 6, function=1), functions(5, 9, 12, function=2)]),
    "name-order": Layout([rails(8, 10), rails(10, 8)[::-1]]),
    "gid-past-32": Layout(FAR_GIDS),
    "empty-gid": Layout(FAR_GIDS, {"NCCL_IB_GID_INDEX": "0x7"}, works=False),
    "address-range": Layout(TWO_NETWORKS, {"NCCL_IB_ADDR_RANGE": "11.0.0.0/8"}),
    "range-without-mask": Layout(TWO_NETWORKS, {"NCCL_IB_ADDR_RANGE": "11.0.0.0"}),
    "dead-rail": Layout([functions(4, 5, function=1), functions(5, 9, function=2, dead=True)], works=False),
    "hca-exclusion": Layout(FIRST_DEAD, {"NCCL_IB_HCA": "^=mlx5_1"}),
    "hca-prefix": Layout(FIRST_DEAD, {"NCCL_IB_HCA": "mlx5_1"}, works=False),
    "hca-ports": Layout(FIRST_DEAD, {"NCCL_IB_HCA": "=mlx5_10:1,mlx5_1:2"}),
}


class NcclJob:
    """One rank of faults/jobs/checked_allreduce.py on each host."""

    def __init__(self, hosts):
        self.hosts, self.ranks = hosts, []

    def start(self, library, settings):
        job = [sys.executable, ROOT / "tests/faults/jobs/checked_allreduce.py", library, self.hosts.folder]
        env = os.environ | settings | {"WORLD_SIZE": str(len(self.hosts.names))}
        env |= {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
            "NCCL_RAS_ADDR": f"127.0.0.1:{free_port()}",
        }
        for rank, name in enumerate(self.hosts.names):
            with open(self.hosts.folder / f"{name}.log", "w") as log:
                command = [*self.hosts.on(name), *job]
                self.ranks.append(
                    subprocess.Popen(command, env=env | {"RANK": str(rank)}, stdout=log, stderr=log)
                )

    def codes(self):
        return [rank.poll() for rank in self.ranks]

    def wait(self, done, seconds=40):
        """Until that holds or a rank has failed, for whom the others might wait for ever."""
        deadline = time.monotonic() + seconds
        while not done() and not any(self.codes()):
            assert time.monotonic() < deadline, f"NCCL neither passed nor failed\n{self}"
            time.sleep(0.05)

    def log(self, name):
        return (self.hosts.folder / f"{name}.log").read_text(errors="replace")

    def ports(self, name):
        """The adapters that NCCL lists, in its order."""
        return re.findall(r"\[\d+\](\w+):1", "".join(re.findall(r"NET/IB : Using (.*)", self.log(name))[:1]))

    def gid_indices(self):
        """Of the RoCE ports through which it has begun to connect."""
        return {
            (name, self.ports(name)[int(device)]): int(index)
            for name in self.hosts.names
            for device, index in re.findall(r"(?i)IbDev (\d+) Port 1 .* GID (\d+) \(", self.log(name))
        }

    def __str__(self):
        logs = "".join(f"--- NCCL on {name}\n{abridged(self.log(name))}\n" for name in self.hosts.names)
        connections = sorted(set(self.hosts.connections()), key=str)
        return f"{logs}exit codes: {self.codes()}\nNCCL's connections: {connections}"


def abridged(log):
    """The first of the lines that differ only in numbers, and the last lines."""
    lines = [line.partition("NCCL INFO ")[2] or line for line in log.splitlines() if line]
    kinds = {}
    for line in lines[:-5]:
        kinds.setdefault(re.sub(r"0x\w+|\b[0-9a-f]{2,}\b", "", line), line)
    return "\n".join(line[:300] for line in [*kinds.values(), *lines[-5:]])


@contextmanager
def nccl_on(hosts, library, settings):
    job = NcclJob(hosts)
    try:
        job.start(library, settings)
        yield job
    finally:
        for rank in job.ranks:
            rank.kill()
            rank.wait(30)


def describe(result):
    """All that a failed assertion needs. It is printed, since pytest shortens a long message."""
    print(result, "\n".join(json.dumps(finding) for finding in result.report.get("findings", [])), sep="\n")
    for trial in result.report.get("trials", []):
        print(json.dumps({key: value for key, value in trial.items() if key != "points" and value})[:3000])
    print(
        json.dumps({key: result.report.get("network", {}).get(key) for key in ("narrowing", "rdma")})[:8000]
    )
    return result


def probe(hosts, settings):
    """The host profile does not run NCCL, so its verdict is its own."""
    flags = config(hosts.folder, mpi={"max_size": "1K"}, prove_fixes=False, network={"probe_timeout": 0.5})
    return describe(colldiag("--profile", "host", *flags, launcher=hosts.mpirun(), env=settings))


def compare(folder, layout, library):
    settings = ON_RAILS | layout.settings
    probed = LoopbackHosts(folder / "colldiag", layout.hosts)
    with nccl_on(LoopbackHosts(folder / "nccl", layout.hosts), library, settings) as job:
        result = probe(probed, settings)
        job.wait(lambda: None not in job.codes())
        print(job, f"colldiag's connections: {probed.connections()}", sep="\n")
        nccl_works = not any(job.codes())
    logs = "".join(map(job.log, probed.names))
    assert "Using network IB" in logs and "via NET/Socket" not in logs
    assert (nccl_works, result.code) == (layout.works, 0 if layout.works else 1)
    if not layout.works:
        assert re.search(r"WARN .*(RETRY_EXC_ERR|status=12|ibv_modify_qp failed)", logs)
        assert result.ids("fail") == ["rdma-unreachable"]

    rdma = result.report["network"]["rdma"]
    ends = [
        {(end["host"], end["interface"]["name"].removesuffix(":1")) for end in rail["endpoints"]}
        for rail in rdma["rails"]
    ]
    unusable = {(fault["host"], fault["port"].removesuffix(":1")) for fault in rdma["faults"]}
    gaps = " ".join(
        gap["what"] for gap in result.report["untested"] if gap["what"].startswith("RDMA through")
    )
    untested = {
        (name, adapter)
        for adapters, names in re.findall(r"through (.*?) on (n\d(?:, n\d)*)", gaps)
        for name in names.split(", ")
        for adapter in re.findall(r"(\w+):1", adapters)
    }
    assert unusable.union(untested, *ends) == {
        (name, port) for name in probed.names for port in job.ports(name)
    }
    if unusable:
        return
    assert {adapter for _, adapter in untested} == set(layout.unprobed)

    pairs = [{port, peer} for port, _, peer in job.hosts.connections() if port not in untested]
    assert pairs and [pair for pair in pairs if pair not in ends] == []

    # Later connections may try other GIDs, in search of a fix.
    first_gids = {port: index for port, index, _ in reversed(probed.connections())}
    chosen = {port: index for port, index in job.gid_indices().items() if port not in untested}
    assert bool(chosen) == layout.hosts[0][0].roce
    assert {port: first_gids[port] for port in chosen} == chosen


@pytest.mark.parametrize("name", LAYOUTS)
@needs_new_nccl
def test_colldiag_agrees_with_nccl(tmp_path, name):
    compare(tmp_path, LAYOUTS[name], NCCL)


@pytest.mark.parametrize("name", ["gid-past-32", "dead-rail"])
def test_colldiag_agrees_with_an_older_nccl(tmp_path, name):
    compare(tmp_path, LAYOUTS[name], OLD_NCCL or "libnccl.so.2")


def check(hosts, settings, slots=1, **keys):
    sweep = {"collectives": ["allreduce"], "min_size": "4K", "max_size": "1M", "iterations": 1}
    flags = config(hosts.folder, nccl=sweep, health={"checks": False}, prove_fixes=False, **keys)
    return describe(shared_gpu(*flags, launcher=hosts.mpirun(slots), env=settings))


@needs_new_nccl
def test_nccl_runs_through_one_hosts_nics(tmp_path):
    hosts = LoopbackHosts(tmp_path, [[Adapter("mlx5_0", 1), Adapter("mlx5_1", 2)]])
    result = check(hosts, SETTINGS, slots=2, network={"through_nics": True}, stall_timeout=10)
    assert [(t["status"], t["transport"]["observed"]) for t in result.trials("nccl/nics")] == [
        ("pass", ["ib"])
    ]
    assert result.code == 0
    registrations = result.report["network"]["rdma"]["gpu_memory"]
    assert [(each["port"], each["way"]) for each in registrations] == [("mlx5_0:1", ""), ("mlx5_1:1", "")]


@needs_new_nccl
def test_a_failure_is_narrowed_down_to_a_nic(tmp_path):
    """The probe is off, or it would find the port first. The dead one's name is on another rail elsewhere."""
    hosts = LoopbackHosts(tmp_path, [rails(4, 5), rails(4, 5), rails(5, 4, dead=True)])
    result = check(hosts, ON_RAILS, network={"rdma": False}, stall_timeout=4)
    assert result.code == 1
    where = result.finding("nic-faulty")["where"]
    assert (where["hosts"], where["devices"]) == (["n3"], ["mlx5_5:1"])
    assert result.report["network"]["narrowing"]["rest_passed"] is True


@needs_new_nccl
def test_the_plugin_names_the_nic_of_a_stalled_connection(tmp_path):
    hosts = LoopbackHosts(tmp_path, [rails(3), rails(6)])
    (tmp_path / "repeat").touch()
    with nccl_on(hosts, NCCL, SETTINGS | traced(tmp_path)) as job:
        job.wait(lambda: len(list(tmp_path.glob("checked-*"))) == 2)
        time.sleep(0.5)
        healthy = describe(colldiag("explain", tmp_path / "traces"))
        hosts.silence("n2", "mlx5_6")
        time.sleep(3.5)
        stalled = describe(colldiag("explain", tmp_path / "traces"))
        print(job)
        assert job.codes() == [None, None]
    assert stalled.ids()[:1] == ["connection-stalled"]
    where = stalled.finding("connection-stalled")["where"]
    assert (where["hosts"], where["ranks"], where["devices"]) == (["n1", "n2"], [0, 1], ["mlx5_3", "mlx5_6"])
    assert healthy.ids("fail") == []
