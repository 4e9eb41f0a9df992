"""`colldiag explain` on jobs that only ran slowly, on nccl-tests tables, and on pasted link states."""

import json

import pytest
from support.program import colldiag


def explain(text, *flags):
    return colldiag("explain", "-", *flags, stdin=text.encode())


def info(host, message, gpu=0):
    return f"{host}:41:52 [{gpu}] NCCL INFO {message}\n"


def channels(via, gpu=0, hosts=("n1", "n2")):
    return "".join(info(host, f"Channel 00/0 : 8[0] -> 0[0] [receive] via {via}", gpu) for host in hosts)


DISABLED = info("n1", "NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'", gpu=5)
UNOPENED = "n1:41:52 [0] transport/net_ib.cc:9 NCCL WARN NET/IB : Unable to open device mlx5_0\n"
SOCKETS = info("n1", "Using network Socket")
P5 = info("n1", "NET/OFI Running on p5.48xlarge platform, Setting NCCL_TOPO_FILE")
OVER_TCP = info("n1", "NET/OFI Selected Provider is tcp (found 2 nics)")
WITHIN_A_HOST = info("n1", "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM")


@pytest.mark.parametrize(
    ("log", "found"),
    [
        (DISABLED, [("gpudirect-unavailable", ["n1"])]),
        (DISABLED + WITHIN_A_HOST, []),
        (channels("NET/IB/0", gpu=7), [("gpudirect-unavailable", ["n1", "n2"])]),
        (channels("NET/IB/0/GDRDMA", gpu=7), []),
        (
            channels("NET/IB/0/GDRDMA", hosts=["n1"]) + channels("NET/IB/0", hosts=["n2"]),
            [("gpudirect-unavailable", ["n2"])],
        ),
        (channels("NET/IB/0"), []),  # desktops have no GPUDirect
        (channels("NET/IB/0", gpu=3), []),  # nor has a NIC behind the CPU
        (channels("NET/IB/0", gpu=7) + "GPU: NVIDIA GeForce RTX 4090\n", []),
        (UNOPENED + SOCKETS + channels("NET/Socket/0"), [("ib-unused", ["n1"])]),
        (UNOPENED + SOCKETS + WITHIN_A_HOST, []),
        (P5 + SOCKETS + channels("NET/Socket/0"), [("ib-unused", ["n1"])]),
        (P5 + OVER_TCP + channels("NET/Libfabric/0"), [("ib-unused", ["n1"])]),
        (P5 + OVER_TCP.replace("tcp", "efa") + channels("NET/Libfabric/0/GDRDMA"), []),
        (P5 + SOCKETS + WITHIN_A_HOST, []),
        (OVER_TCP + channels("NET/Libfabric/0"), []),  # the instance may have no EFA
        (UNOPENED + info("n1", "Using network IB") + channels("NET/IB/0/GDRDMA"), []),
        (
            info("n1", "NET/Socket : Using [0]ib0:10.1.0.7<0>") + channels("NET/Socket/0"),
            [("ib-unused", ["n1"])],
        ),
        (info("n1", "NET/Socket : Using [0]eth0:10.1.0.7<0>") + channels("NET/Socket/0"), []),
    ],
)
def test_a_slow_path_warns_only_where_the_job_took_it_and_had_a_choice(log, found):
    findings = explain(log).report["findings"]
    assert [(f["id"], f["where"]["hosts"]) for f in findings if f["severity"] != "info"] == found


START = "# nThread 1 nGpus 8 minBytes 8589934592 maxBytes 8589934592 step: 2(factor)\n"
HEADING = "# size count type redop root time algbw busbw #wrong\n"
END = "# Avg bus bandwidth : 9.9\n"


def table(ranks, busbw, kind="allreduce", size=2**33):
    count, operation, factor, in_place = {
        "allreduce": (size // 4, "sum", 2 * (ranks - 1) / ranks, "0"),
        "allgather": (size // 4 // ranks, "none", (ranks - 1) / ranks, "0"),
        "alltoall": (size // 4 // ranks, "none", (ranks - 1) / ranks, "N/A"),
    }[kind]
    figures = f"9.5 {busbw / factor:.2f} {busbw:.2f}"
    return f"{HEADING} {size} {count} float {operation} -1 {figures} 0 {figures} {in_place}\n"


def test_benchmarks_that_ran_side_by_side_lack_mpi():
    result = explain(2 * START + 2 * (table(8, 470) + END))
    assert result.report["verdict"] == "warn"
    assert "MPI=1" in result.finding("launcher-mismatch")["fixes"][0]["action"]
    assert explain(2 * (START + table(8, 470) + END)).report["verdict"] == "pass"
    assert explain(2 * START + table(8, 470) + END).report["verdict"] == "incomplete"


@pytest.mark.parametrize(
    ("machine", "ranks", "kind", "busbw", "verdict"),
    [
        ("8xh100", 16, "allgather", 360, "pass"),
        ("8xh100", 16, "allreduce", 47, "warn"),  # one GPU on each of 16 hosts would give this
        ("8xh100", 128, "allreduce", 350, "pass"),
        ("8xh100", 128, "allreduce", 150, "warn"),
        ("8xh100", 32, "alltoall", 60, "pass"),
        ("gb200", 72, "allreduce", 835, "pass"),
        ("gb200", 72, "allreduce", 200, "warn"),
        ("gb200", 144, "allreduce", 200, "pass"),  # more than a rack
    ],
)
def test_a_table_without_ranks_is_judged_by_the_number_that_its_rows_show(
    machine, ranks, kind, busbw, verdict
):
    report = explain(table(ranks, busbw, kind), "--expect", machine).report
    (trial,) = report["trials"]
    assert (trial["collective"], len(trial["ranks"]), report["verdict"]) == (kind, ranks, verdict)


@pytest.mark.parametrize(
    ("machine", "ranks", "log", "healthy", "slow"),
    [
        ("a10", 2, WITHIN_A_HOST, 14.4, 7.2),
        ("rtxpro6000", 2, WITHIN_A_HOST, 24, 12),  # the two may be on different sockets
        ("rtxpro6000", 8, "", 24.7, 4),
        ("rtx5090", 4, "", 27.3, 4),
        ("h100nvl", 2, "", 208, 104),
        ("b300", 8, "", 800, 400),
    ],
)
def test_a_table_of_one_host_is_held_to_the_path_that_the_log_shows(machine, ranks, log, healthy, slow):
    for busbw, failures in [(healthy, []), (slow, ["bandwidth-low"])]:
        assert explain(log + table(ranks, busbw), "--expect", machine).ids("fail") == failures


def test_a_table_of_small_sizes_does_not_meet_a_demand():
    assert explain(table(8, 19, size=2**23), "--expect", "8xh100").code == 3


@pytest.mark.parametrize(
    ("state", "physical", "rate", "found"),
    [
        ("Active", "LinkUp", 10, ["ib-link-degraded"]),
        ("Active", "LinkUp", 100, []),
        ("Down", "LinkErrorRecovery", 10, ["ib-port-down"]),
        ("Down", "Polling", 10, []),
    ],
)
def test_a_port_with_a_bad_cable_is_told_from_a_slower_or_an_unused_one(state, physical, rate, found):
    port = ibstat("mlx5_1", state, 65535) + f"\t\tPhysical state: {physical}\n\t\tRate: {rate}\n"
    assert explain(ACTIVE + "\t\tRate: 400\n" + port).ids() == found


def test_slow_middle_sizes_are_a_note():
    rows = [table(8, 470 if power == 33 else 100, size=2**power) for power in range(29, 34)]
    result = explain(HEADING + "".join(rows).replace(HEADING, ""), "--expect", "8xh100")
    assert (result.report["verdict"], result.ids("info")) == ("pass", ["bandwidth-low"])


def nvlinks(model, *gpus):
    """Each GPU is a row of U and D."""
    states = {"U": "25 GB/s", "D": "<inactive>"}
    return "".join(
        f"GPU {number}: {model} (UUID: GPU-{number})\n"
        + "".join(f"\t Link {link}: {states[mark]}\n" for link, mark in enumerate(marks))
        for number, marks in enumerate(gpus)
    )


def dcgmi(*gpus):
    return "GPUs:\n" + "".join(f"    gpuId {i}:\n        {' '.join(marks)}\n" for i, marks in enumerate(gpus))


def ibstat(name, state, lid, layer="InfiniBand"):
    return f"CA '{name}'\n\tPort 1:\n\t\tState: {state}\n\t\tBase lid: {lid}\n\t\tLink layer: {layer}\n"


ACTIVE = ibstat("mlx5_0", "Active", 7)
A100 = "NVIDIA A100-SXM4-80GB"


@pytest.mark.parametrize(
    ("pasted", "devices"),
    [
        (nvlinks(A100, *["UUUU"] * 7, "UUDU"), ["GPU 7"]),
        (nvlinks(A100, "UUUU", "DDDD"), ["GPU 1"]),
        (nvlinks(A100, *["UUUU"] * 8), []),
        (nvlinks(A100, "DDDD"), []),  # a virtual machine with one GPU of a board
        (nvlinks("Tesla V100-SXM2-16GB", "UUUUDD", "UUUUUD", "UUUUUD", "UUUUDD"), []),  # or with half of it
        (nvlinks("NVIDIA RTX A6000", "UUUU", "UUUU", "DDDD"), []),  # one bridge
        (dcgmi("UUUU__", "UDUU__"), ["GPU 1"]),
        (dcgmi("UUUU__", "UUUU__"), []),
        (ACTIVE + ibstat("mlx5_1", "Down", 9), ["mlx5_1:1"]),
        (ACTIVE + ibstat("mlx5_1", "Initializing", 65535), ["mlx5_1:1"]),
        (ibstat("mlx5_1", "Down", 65535), ["mlx5_1:1"]),
        (ACTIVE + ibstat("mlx5_1", "Down", 65535) + ibstat("mlx5_2", "Down", 0, "Ethernet"), []),  # no cables
        (
            "hca_id:\tmlx5_3\n\t\tport:\t2\n\t\t\tstate:\t\t\tPORT_INIT (2)\n\t\t\tport_lid:\t\t0\n",
            ["mlx5_3:2"],
        ),
        (
            ACTIVE + "Infiniband device 'mlx5_4' port 1 status:\n\tbase lid:\t 0x1a\n\tstate:\t\t 1: DOWN\n",
            ["mlx5_4:1"],
        ),
    ],
)
def test_a_pasted_link_that_is_down_counts_where_it_should_be_up(pasted, devices):
    result = explain(pasted)
    assert [device for f in result.report["findings"] for device in f["where"]["devices"]] == devices
    assert result.report["verdict"] == ("warn" if devices else "pass")


def pci(address, name, below=None, most=16, now=16, speed=16, acs="-"):
    """One entry of `lspci -vv`."""
    bus = f"\tBus: primary={address[:2]}, secondary={below}, subordinate=ff, sec-latency=0\n" if below else ""
    return (
        f"{address} {name} (rev a1)\n{bus}\t\tLnkCap:\tPort #0, Speed 16GT/s, Width x{most}, ASPM L1\n"
        f"\t\tLnkSta:\tSpeed {speed}GT/s, Width x{now}{' (downgraded)' * (now < most)}\n"
        f"\t\tACSCtl:\tSrcValid+ TransBlk- ReqRedir{acs} CmpltRedir{acs}\n\n"
    )


ROOT_PORT = "PCI bridge: Intel Corporation Device 347a"
SWITCH = "PCI bridge: Broadcom / LSI PEX88096"
GPU = "3D controller: NVIDIA Corporation GA100 [A100 PCIe 80GB]"
NIC = "Infiniband controller: Mellanox Technologies MT28908"
DISK = "Non-Volatile memory controller: Samsung Electronics Co Ltd Device a80a"
SMI_AT_X8 = "GPU 00000000:01:00.0\n    Link Width\n        Max : 16x\n        Current : 8x\n"


def slot(port=16, now=16, speed=16, bridge=ROOT_PORT):
    return pci("00:01.0", bridge, "01", port, now) + pci("01:00.0", GPU, now=now, speed=speed)


def switch(acs, devices=(GPU, GPU), uplink=16, last=16):
    return (
        pci("00:03.0", ROOT_PORT, "11", now=uplink, acs="+")
        + pci("11:00.0", SWITCH, "12", now=uplink)
        + pci("12:00.0", SWITCH, "13", acs=acs)
        + pci("12:01.0", SWITCH, "14", now=last, acs=acs)
        + pci("13:00.0", devices[0])
        + pci("14:00.0", devices[1], now=last)
    )


NARROW = [("pcie-link-degraded", ["0000:01:00.0"])]
ACS = [("acs-enabled", ["0000:12:00.0", "0000:12:01.0"])]


@pytest.mark.parametrize(
    ("listing", "found"),
    [
        pytest.param(slot(), [], id="healthy"),
        pytest.param(slot(speed=2.5), [], id="idle"),
        pytest.param(slot(port=8, now=8), [], id="x8 slot"),
        pytest.param(SMI_AT_X8 + slot(port=8, now=8), [], id="x8 slot in a bug report"),
        pytest.param(slot(now=8, bridge="PCI bridge: Red Hat, Inc. QEMU PCIe Root port"), [], id="VM"),
        pytest.param(slot(now=8), NARROW, id="x8 in an x16 slot"),
        pytest.param(SMI_AT_X8 + slot(now=8), NARROW, id="the same in a bug report"),
        pytest.param(slot(now=8).replace("\t", ""), NARROW, id="not indented"),
        pytest.param(slot() + slot(now=8) + slot(), NARROW, id="three hosts"),
        pytest.param(switch("-"), [], id="ACS on root ports"),
        pytest.param(slot() + switch("+", (DISK, DISK), last=2), [], id="a switch of disks"),
        pytest.param(switch("+"), ACS, id="ACS between GPUs"),
        pytest.param(switch("+", (GPU, NIC)), ACS, id="ACS between a GPU and a NIC"),
        pytest.param(switch("-", uplink=4), [("pcie-link-degraded", ["0000:11:00.0"])], id="uplink"),
        pytest.param(switch("-", (GPU, NIC), last=8), [("pcie-link-degraded", ["0000:14:00.0"])], id="NIC"),
    ],
)
def test_a_whole_lspci_listing_is_judged_as_the_live_machine_is(tmp_path, listing, found):
    result = explain(listing)
    assert [(f["id"], f["where"]["devices"]) for f in result.report["findings"]] == found, result
    assert result.report["verdict"] == ("warn" if found else "pass")
    (tmp_path / "run.json").write_text(json.dumps(result.report))
    assert colldiag("report", tmp_path / "run.json").report["findings"] == result.report["findings"]


def test_a_gpu_whose_port_is_not_listed_is_held_to_its_own_width():
    assert explain(pci("01:00.0", GPU, now=8)).ids() == ["pcie-link-degraded"]


def test_an_excerpt_of_another_host_counts_beside_a_whole_listing():
    assert explain(slot() + pci("01:00.0", GPU, now=8)).ids() == ["pcie-link-degraded"]
    assert explain(slot() + "ACSCtl: SrcValid+ ReqRedir+ CmpltRedir+\n" * 2).ids() == ["acs-enabled"]


def test_switches_without_their_gpus_are_an_excerpt():
    assert explain(switch("+", (DISK, DISK))).ids() == ["acs-enabled"]


def test_each_host_behind_a_prefix_is_judged_by_itself():
    hosts = {"n1": switch("-"), "n2": switch("-", last=8), "n3": switch("-", last=1)}
    lines = [[f"{host}: {line}\n" for line in text.splitlines()] for host, text in hosts.items()]
    findings = explain("".join(line for row in zip(*lines, strict=True) for line in row)).report["findings"]
    assert [(f["where"]["hosts"], f["summary"].split(";")[0][-2:]) for f in findings] == [
        (["n2"], "x8"),
        (["n3"], "x1"),
    ]


def test_a_vendors_id_is_no_host():
    assert explain(pci("01:00.0", GPU + " [10de:2230]", now=8)).report["findings"][0]["where"]["hosts"] == []


def test_a_listing_in_a_jobs_log_does_not_hide_the_exception_that_follows():
    crash = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nmy.BadShard: 7\n'
    listing = slot() + pci("00:03.0", ROOT_PORT, "11")
    assert explain(listing + crash).ids() == explain(crash).ids() == ["application-error"]
