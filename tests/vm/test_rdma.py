"""The RDMA probe on Soft-RoCE: two hosts, each with one end of a veth pair."""

import pytest
from support.vm import SOFT_ROCE, Guest

SCRIPT = (
    SOFT_ROCE
    + """
# Soft-RoCE carries no data across network namespaces, so the hosts differ in name and port alone.
cat >/job/host <<'END'
n=$OMPI_COMM_WORLD_RANK
export NCCL_IB_HCA=rxe$n NCCL_SOCKET_IFNAME=lo
exec unshare -um sh -c "busybox hostname n$n; [ $n = 0 ] || eval \"\\$ON_N1\"; exec \\$RUN \"\\$@\"" - "$@"
END
hosts() { check "$1" mpirun -np 2 --mca btl self,vader sh /job/host $COLLDIAG; }
drop() {
  nft "add table inet f; add chain inet f in { type filter hook input priority 0; }"
  nft "add rule inet f in $1 drop"
}

hosts healthy
NCCL_SOCKET_IFNAME=lo check one-host mpirun -np 1 $COLLDIAG

ON_N1="export NCCL_IB_GID_INDEX=5" hosts empty-gid
ON_N1="mount -t tmpfs none /dev/infiniband" hosts hidden
ON_N1="ulimit -l 64; RUN='setpriv --bounding-set -ipc_lock'" hosts memlock
drop "udp dport 4791"; hosts dropped; nft flush ruleset
drop "udp dport 4791 meta length gt 700"; hosts black-hole; nft flush ruleset
drop "meta nfproto ipv6 udp dport 4791"; NCCL_IB_GID_INDEX=0 hosts wrong-gid; nft flush ruleset
ip link set e1 mtu 9000; hosts mtus; ip link set e1 mtu 1500
ip link set e1 down; await port_is 1 DOWN; await port_is 0 DOWN; hosts down
"""
)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    config = {"mpi": {"collectives": ["broadcast"], "max_size": "1K"}, "network": {"probe_timeout": 3}}
    return Guest(tmp_path_factory.mktemp("rdma"), SCRIPT, config)


@pytest.mark.parametrize("name", ["healthy", "one-host"])
def test_a_healthy_fabric_passes_with_a_measured_speed(guest, name):
    assert guest.complaints(name) == []
    assert [t["status"] for t in guest.report(name)["trials"] if t["backend"] == "rdma"] == ["pass"]
    assert all(pair["gbs"] > 0 for pair in guest.report(name)["pairs"] if pair["backend"] == "rdma")


@pytest.mark.parametrize(
    ("name", "finding", "ports", "fix"),
    [
        ("empty-gid", "rdma-unreachable", ["rxe1:1"], "NCCL_IB_GID_INDEX=1"),
        ("hidden", "net-transport-differs", ["rxe1:1"], "/dev/infiniband"),
        ("memlock", "memlock-limit", ["rxe1:1"], "unlimited"),
        ("dropped", "rdma-unreachable", ["rxe0:1", "rxe1:1"], "4791"),
        ("black-hole", "mtu-mismatch", ["rxe0:1", "rxe1:1"], "512 passes"),
        ("wrong-gid", "rdma-unreachable", ["rxe0:1", "rxe1:1"], "NCCL_IB_GID_INDEX=1"),
        ("mtus", "mtu-mismatch", ["rxe0:1"], "MTU"),
        ("down", "ib-port-down", ["rxe0:1", "rxe1:1"], "cable"),
    ],
)
def test_each_fault_is_found_first_at_its_port(guest, name, finding, ports, fix):
    first = guest.complaints(name)[0]
    assert (first["id"], first["where"]["devices"]) == (finding, ports)
    assert fix in guest.fixes(name, finding)
