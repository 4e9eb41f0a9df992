"""Real mpirun over four nodes made of network namespaces, with real faults between them."""

import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.containers import only_rank
from support.nodes import MPIRUN_PORTS, cluster, why_no_nodes
from support.program import blamed, colldiag

pytestmark = pytest.mark.skipif(bool(why_no_nodes()), reason=why_no_nodes())


@pytest.fixture
def nodes():
    with cluster() as made:
        yield made


def check(nodes, *arguments, flags=(), slots=1, **settings):
    """The host profile, with little of the MPI sweep."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        quick = {"mpi": {"max_size": "1K"}, "stall_timeout": 2, "prove_fixes": False}
        print(json.dumps(quick | settings), file=config, flush=True)
        command = ["--profile", "host", "--config", config.name, "--timeout", "30", *arguments]
        result = colldiag(*command, launcher=nodes.mpirun(*flags, slots=slots), timeout=60)
    assert result.report, result
    assert "raise --timeout" not in result.out, result
    return result


def test_twenty_healthy_runs_raise_no_alarm(nodes):
    for _ in range(20):
        result = check(nodes)
        assert (result.code, result.report["verdict"], blamed(result)) == (0, "pass", []), result
    assert [t["status"] for t in result.trials("tcp/as-is")] == ["pass", "pass"]
    assert len(result.report["pairs"]) == 12
    assert all(pair["gbs"] > 0 and pair["latency_us"] > 0 for pair in result.report["pairs"])
    assert nodes.shell("ss -Htln", "n2") == ""


def test_a_dropped_pair(nodes, tmp_path):
    nodes.drop_pair("n2", "n4")
    result = check(nodes, "--good-hosts", tmp_path / "hosts", slots=2)
    assert (result.code, blamed(result)) == (1, [("peer-unreachable", "n2", "n4")]), result
    assert "dropped" in result.finding("peer-unreachable")["summary"]
    assert result.finding("peer-unreachable")["where"]["ranks"] == [2, 3, 6, 7]
    assert (tmp_path / "hosts").read_text() == "n1 slots=2\nn3 slots=2\n"
    assert "--exclude=n2,n4" in result.out


def test_a_node_that_refuses_connections(nodes):
    nodes.firewall("n3", "tcp flags == syn reject with tcp reset")
    result = check(nodes)
    assert blamed(result) == [("peer-unreachable", "n3")], result
    assert "refused" in result.finding("peer-unreachable")["summary"]


@pytest.mark.parametrize("victim", ["n1", "n3"])
def test_an_mtu_black_hole(nodes, victim):
    nodes.black_hole(victim)
    result = check(nodes)
    assert (result.code, blamed(result)) == (1, [("mtu-mismatch", victim)]), result
    assert "has MTU 9000, and only 1500 passes" in result.finding("mtu-mismatch")["summary"]


def test_a_small_mtu_behind_segmentation_offload_is_measured_exactly(nodes):
    nodes.shell("ip link set n3-eth0 mtu 1400")
    nodes.clamp_mpirun(1300)
    result = check(nodes)
    assert (result.code, blamed(result)) == (1, [("mtu-mismatch", "n3")]), result
    assert "only 1400 passes" in result.finding("mtu-mismatch")["summary"]
    for node in nodes.names:
        nodes.shell("ip link set eth0 mtu 1400", node)
    assert blamed(check(nodes)) == []


def test_differing_mtus_that_tcp_survives_only_warn(nodes):
    nodes.shell("ip link set eth0 mtu 1400", "n2")
    result = check(nodes)
    assert (result.code, blamed(result)) == (0, [("mtu-mismatch", "n2")]), result


def test_a_node_limited_to_a_tenth(nodes, tmp_path):
    for node in nodes.names:
        nodes.limit_rate(node, 40 if node == "n3" else 400)
    result = check(nodes, "--good-hosts", tmp_path / "hosts")
    assert (result.code, blamed(result)) == (0, [("network-slow", "n3")]), result
    assert (tmp_path / "hosts").read_text().split()[::2] == ["n1", "n2", "n4"]


def test_hosts_that_are_all_slow_are_held_to_their_nics_rate():
    with cluster(2) as nodes:
        for node in nodes.names:
            nodes.limit_rate(node, 40)
        result = check(nodes)
    assert (result.code, blamed(result)) == (0, [("network-slow", "n1", "n2")]), result


def test_a_node_short_of_cpu_time_is_not_a_slow_network(nodes):
    result = check(nodes, flags=nodes.starved_of_cpu("n3"), stall_timeout=10, network={"slow_fraction": 0.5})
    assert (result.code, blamed(result)) == (0, []), result
    assert re.search("not tested: TCP bandwidth of .*n3.* waited for a CPU", result.out), result


def test_machines_that_share_a_name_are_told_apart(nodes, tmp_path):
    for number, node in enumerate(nodes.names):
        nodes.shell(f"echo {number} > /run/boot.{node}")
        nodes.at_launch(node, f"mount --bind /run/boot.{node} /proc/sys/kernel/random/boot_id")
    rename = ["unshare", "--uts", "sh", "-c", 'hostname clone && exec "$@"', "-"]
    healthy = check(nodes, "--good-hosts", tmp_path / "hosts", flags=rename, slots=2)
    assert (healthy.code, blamed(healthy), len(healthy.report["pairs"])) == (0, [], 12), healthy
    assert (tmp_path / "hosts").read_text() == ""
    nodes.firewall("n3", "tcp flags == syn reject with tcp reset")
    assert blamed(check(nodes, flags=rename, slots=2)) == [("peer-unreachable", "clone@rank4")]


def test_two_faults_at_once(nodes):
    nodes.drop_pair("n2", "n3")
    nodes.limit_rate("n4", 40)
    result = check(nodes)
    assert blamed(result) == [("network-slow", "n4"), ("peer-unreachable", "n2", "n3")], result


@pytest.mark.parametrize("running", [True, False])
def test_docker0_everywhere_hangs_mpi_as_it_would_the_job(nodes, running):
    nodes.add_private_bridge("docker0", "172.17.0.1/16", running)
    result = check(nodes)
    assert (result.code, blamed(result)) == (1, [("wrong-socket-interface", *nodes.names)]), result
    assert result.trials("mpi/hosts")[0]["status"] == "hang"
    assert result.finding("wrong-socket-interface")["where"]["devices"] == ["docker0"]
    assert "OMPI_MCA_btl_tcp_if_include=eth0" in result.out
    assert check(nodes, flags=["-x", "OMPI_MCA_btl_tcp_if_include=eth0"]).report["verdict"] == "pass"


def test_a_decoy_bridge_that_nccl_picks(nodes):
    nodes.add_private_bridge("ibr0", "192.168.9.1/24")
    result = check(nodes)
    assert (result.code, blamed(result)) == (1, [("wrong-socket-interface", *nodes.names)]), result
    fix = result.finding("wrong-socket-interface")["fixes"][0]
    assert (fix["settings"], fix["verified"]) == (
        {"NCCL_SOCKET_IFNAME": "eth0", "OMPI_MCA_btl_tcp_if_include": "eth0"},
        None,
    )
    mpi = ["-x", "OMPI_MCA_btl_tcp_if_include=eth0"]
    fix = check(nodes, flags=mpi, prove_fixes=True).finding("wrong-socket-interface")["fixes"][0]
    assert (fix["settings"], fix["verified"]) == ({"NCCL_SOCKET_IFNAME": "eth0"}, None)
    assert "TCP probes pass there" in fix["action"]
    assert check(nodes, flags=[*mpi, "-x", "NCCL_SOCKET_IFNAME=eth0"]).code == 0


def test_a_bad_nic_is_told_from_a_bad_node_over_ipv6(nodes):
    nodes.add_network("ib0", "fd77::{}/64")
    assert check(nodes).report["verdict"] == "pass"
    nodes.firewall("n2", "iifname ib0 tcp flags == syn reject with tcp reset")
    result = check(nodes)
    assert blamed(result) == [("peer-unreachable", "n2")], result
    finding = result.finding("peer-unreachable")
    assert finding["where"]["devices"] == ["ib0"]
    assert finding["fixes"][0]["settings"] == {"NCCL_SOCKET_IFNAME": "eth0"}


def test_two_nodes_with_one_address(nodes):
    nodes.add_network("ib0", "10.78.0.{}/24")
    nodes.shell("ip addr flush dev ib0; ip addr add 10.78.0.2/24 dev ib0", "n4")
    result = check(nodes)
    assert blamed(result) == [("wrong-socket-interface", "n2", "n4")], result
    assert "have the same address" in result.finding("wrong-socket-interface")["summary"]


def test_an_interface_that_one_node_lacks(nodes):
    nodes.add_network("fast0", "10.78.0.{}/24")
    nodes.shell("ip link del fast0", "n4")
    result = check(nodes, flags=["-x", "NCCL_SOCKET_IFNAME=fast"])
    assert (result.code, blamed(result)) == (1, [("socket-ifname-missing", "n4")]), result
    assert "TCP probes pass there" in result.finding("socket-ifname-missing")["fixes"][0]["action"]


def test_a_node_frozen_mid_run(nodes, tmp_path):
    # The slow link keeps the probes going for long enough to be caught at work.
    nodes.limit_rate("n3", 40)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(check, nodes, "--good-hosts", tmp_path / "hosts")
        while "10.77.0.3:" not in nodes.shell("ss -Htln", "n3") and not running.done():
            time.sleep(0.02)
        nodes.freeze("n3")
        result = running.result()
    assert (result.code, blamed(result)) == (1, [("rank-missing", "n3")]), result
    assert (tmp_path / "hosts").read_text().split()[::2] == ["n1", "n2", "n4"]


def test_a_node_that_cannot_reach_rank_0(nodes):
    nodes.firewall("n1", f"ip saddr 10.77.0.4 tcp dport != {MPIRUN_PORTS} tcp flags == syn drop")
    result = check(nodes, start_timeout=4)
    assert (result.code, blamed(result)) == (1, [("peer-unreachable", "n4")]), result
    assert result.out.count("verdict:") == 1 and "rank 3 on n4 is not tested" in result.err
    assert len(result.report["pairs"]) == 6, "the other three are still tested"


def test_rank_0s_host_is_blamed_if_no_other_reaches_it(nodes):
    nodes.firewall("n1", f"tcp dport != {MPIRUN_PORTS} tcp flags == syn drop")
    result = check(nodes, start_timeout=4)
    assert (result.code, blamed(result)) == (1, [("peer-unreachable", "n1")]), result
    assert "--exclude=n1" in result.out


def test_a_rank_frozen_in_mpis_start_is_named_and_its_peer_is_not(nodes):
    freeze = only_rank(5, "sh", "-c", """'kill -STOP $$'""", "-")
    result = check(nodes, flags=freeze, slots=2, start_timeout=4)
    assert (result.code, blamed(result)) == (1, [("rank-missing", "n3")]), result
    assert result.finding("rank-missing")["where"]["ranks"] == [5] and result.out.count("verdict:") == 1


def test_an_exclude_list_in_open_mpis_parameter_file(nodes, tmp_path):
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text("btl_tcp_if_exclude = lo,docker0\n")
    result = check(nodes, flags=["-x", f"HOME={tmp_path}"], slots=2)
    assert (result.code, blamed(result)) == (0, []), result


def test_infiniband_ports_are_read_and_compared(nodes):
    for node in nodes.names:
        state, link = ("1: DOWN", "2: Polling") if node == "n2" else ("4: ACTIVE", "5: LinkUp")
        nodes.at_launch(
            node,
            f"""mount -t tmpfs class /sys/class; device=/sys/class/infiniband/mlx5_0; port=$device/ports/1
            mkdir -p $port/counters $port/gids $port/gid_attrs/types $device/device/net/ib0
            echo '{state}' > $port/state; echo '{link}' > $port/phys_state; echo InfiniBand > $port/link_layer
            echo '{100 if node == "n4" else 200} Gb/sec (4X HDR)' > $port/rate
            echo fe80:0000:0000:0000:0c42:a103:0001:0002 > $port/gids/0
            echo fe80:0000:0000:0000:0000:0000:0000:0000 > $port/gids/1
            echo 4092 > $device/device/net/ib0/mtu; echo 3 > $port/counters/link_downed
            echo 'N/A (no PMA)' > $port/counters/port_rcv_errors""",
        )
    result = check(nodes)
    no_device_node = ("ib-unused", "n1", "n3", "n4")
    assert blamed(result) == [("ib-link-degraded", "n4"), ("ib-port-down", "n2"), no_device_node], result
    port = result.report["network"]["hosts"][0]["ib_ports"][0]
    assert (port["state"], port["rate_gbps"], port["mtu"], len(port["gids"])) == ("ACTIVE", 200, 4092, 1)
    assert port["errors"] == port["errors_after"] == {"link_downed": 3}
