"""Made-up RDMA adapters. The libibverbs of tests/faults/rdma moves their data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support.containers import UNSHARE
from support.nodes import Cluster
from support.program import BUILD, MPIRUN

KEPT_DEVICES = ["null", "zero", "random", "urandom", "shm", "nvidia*"]

Port = tuple[str, str]  # the names of its host and its adapter


@dataclass
class Adapter:
    name: str
    bus: int
    function: int = 0
    fabric: int = 1  # ports reach those with the same number; 0 leads nowhere
    rate: int = 25  # in Gb/s; low, so that busy CPUs can keep many ports full
    moves: float = 1.0  # the share of its rate that it really carries
    pcie_link: str = ""  # adapters with one name share that rate
    roce: bool = False
    first_gid: int = 0
    networks: Sequence[int] = (10,)  # the first byte of each of its IPv4 addresses
    active: bool = True
    given: bool = True  # the node has its file in /dev/infiniband
    parent: str = ""  # the adapter of which it is an SR-IOV function


def gid_table(adapter: Adapter, host: int) -> list[tuple[str, str]]:
    local = f"fe80:0000:0000:0000:0200:00ff:{host:04x}:{adapter.bus:04x}"
    if not adapter.roce:
        return [(local, "IB/RoCE v1")]
    rest = f"{adapter.bus:02x}:{adapter.function:02x}{host:02x}"
    mapped = [f"0000:0000:0000:0000:0000:ffff:{network:02x}{rest}" for network in adapter.networks]
    return [(gid, kind) for gid in (local, *mapped) for kind in ("IB/RoCE v1", "RoCE v2")]


def write_adapter(root: Path, number: int, adapter: Adapter, host: int) -> None:
    address = f"0000:{adapter.bus:02x}:00.{adapter.function}"
    device = f"class/infiniband/{adapter.name}"
    files = {
        f"class/infiniband_verbs/uverbs{number}/ibdev": adapter.name,
        f"class/pci/{address}/max_link_width": 16,
        f"{device}/fabric": adapter.fabric,
        f"{device}/moves_gbps": adapter.rate * adapter.moves,
        f"{device}/pcie_link": adapter.pcie_link or adapter.name,
        f"{device}/ports/1/state": "4: ACTIVE" if adapter.active else "1: DOWN",
        f"{device}/ports/1/phys_state": "5: LinkUp" if adapter.active else "2: Polling",
        f"{device}/ports/1/lid": hex(256 * host + number),
        f"{device}/ports/1/rate": f"{adapter.rate} Gb/sec",
        f"{device}/ports/1/link_layer": "Ethernet" if adapter.roce else "InfiniBand",
    }
    for index, (gid, kind) in enumerate(gid_table(adapter, host), adapter.first_gid):
        files |= {f"{device}/ports/1/gids/{index}": gid, f"{device}/ports/1/gid_attrs/types/{index}": kind}
    if adapter.parent:
        files[f"class/pci/{address}/physfn/infiniband/{adapter.parent}/node_type"] = "1: CA"
    if adapter.given:
        files[f"dev/infiniband/uverbs{number}"] = ""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    for folder in (device, f"class/infiniband_verbs/uverbs{number}"):
        (root / folder / "device").symlink_to(f"../../pci/{address}")


def write_host(root: Path, adapters: Sequence[Adapter], host: int) -> str:
    """Gives the script that mounts its files. /dev cannot be added to, so each host gets one of its own."""
    for folder in ("class", "dev", "lib", "../queue_pairs"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    (root / "class/queue_pairs").symlink_to(root.parent / "queue_pairs")
    # NCCL tries the name without a version first.
    for name in ("libibverbs.so", "libibverbs.so.1"):
        (root / "lib" / name).symlink_to(BUILD / "lib/fake-verbs/libibverbs.so.1")
    for number, adapter in enumerate(adapters):
        write_adapter(root, number, adapter, host)
    script = f"mount --bind {root}/class /sys/class\n"
    for device in (path for pattern in KEPT_DEVICES for path in Path("/dev").glob(pattern)):
        place = root / "dev" / device.name
        place.mkdir() if device.is_dir() else place.touch()
        script += f"mount --rbind {device} {place}\n"
    return f"""{script}mount --rbind {root}/dev /dev
        export LD_LIBRARY_PATH={root}/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"""


def install(nodes: Cluster, folder: Path, adapters: Sequence[Sequence[Adapter]]) -> None:
    """Give each node its adapters."""
    for host, (node, own) in enumerate(zip(nodes.names, adapters, strict=True), 1):
        nodes.at_launch(node, write_host(folder / node, own, host))


def link_real_classes(root: Path) -> None:
    """NCCL finds a GPU through /sys/class/pci_bus. The links are relative, and hold once they are mounted."""
    for entry in Path("/sys/class").glob("*/*"):
        if entry.is_symlink() and not entry.parent.name.startswith("infiniband"):
            link = root / entry.relative_to("/sys")
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(entry.readlink())


class LoopbackHosts:
    """Hosts n1, n2, ... that differ only in their names and adapters. They share loopback and the GPU."""

    def __init__(self, folder: Path, adapters: Sequence[Sequence[Adapter]]) -> None:
        self.folder = folder
        self.names = [f"n{host}" for host in range(1, len(adapters) + 1)]
        for host, (name, own) in enumerate(zip(self.names, adapters, strict=True), 1):
            script = write_host(folder / name, own, host)
            link_real_classes(folder / name)
            (folder / name / "enter").write_text(f'hostname {name}\n{script}\nexec "$@"\n')

    def on(self, name: str) -> list[str]:
        """Put in front of a command, starts it on the host."""
        return [*UNSHARE, "--mount", "--uts", "sh", "-e", f"{self.folder}/{name}/enter"]

    def mpirun(self, slots: int = 1) -> list[str]:
        """A launcher for colldiag(). MPI itself keeps off the adapters."""
        enter = " ".join(self.on(f"n$((OMPI_COMM_WORLD_RANK / {slots} + 1))"))
        flags = ["--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
        flags += ["--mca", "btl_tcp_if_include", "lo", "--mca", "osc", "^ucx", "--mca", "coll", "^hcoll,ucc"]
        return [*MPIRUN, "-np", str(slots * len(self.names)), *flags, "sh", "-c", f'exec {enter} "$@"', "-"]

    def silence(self, name: str, adapter: str) -> None:
        """From now on the port's traffic is lost, and no sender runs out of retries."""
        (self.folder / name / "class/infiniband" / adapter / "silent").write_text("1\n")

    def connections(self) -> list[tuple[Port, int, Port | None]]:
        """The port, the GID index and the other port of each queue pair so far, in each port's order."""
        ports = {(path.parents[2].name, path.name): path for path in self.folder.glob("*/class/infiniband/*")}
        owners = {
            file.read_text().strip(): port
            for port, path in ports.items()
            for file in [path / "ports/1/lid", *path.glob("ports/1/gids/*")]
        }
        return [
            (port, int(index), owners.get(address))
            for port, path in sorted(ports.items())
            for file in path.glob("connections")
            for index, address in map(str.split, file.read_text().splitlines())
        ]
