"""The path that users get, eight distinct GPUs and no --share-gpu; see faults/topology/eight_gpus.cpp."""

import json
import subprocess

from support.gpu import LOOPBACK, NCCL, needs_new_nccl
from support.program import BUILD, mpirun

pytestmark = needs_new_nccl

BUS_IDS = [f"0000:{bus}:00.0" for bus in ("19", "3b", "4c", "5d", "9b", "bb", "cb", "db")]
LINKS = " ".join(f"switch=0000:0{5 + i}:00.0" for i, count in enumerate((4, 5, 5, 4)) for _ in range(count))
PCI = 'class="0x030200" vendor="0x10de" device="0x0000" subsystem_vendor="0x10de" subsystem_device="0x0000" '
PCI += 'link_speed="32.0 GT/s PCIe" link_width="16"'


def test_the_only_complaint_is_bandwidth(tmp_path):
    query = ["nvidia-smi", "-i", "0", "--query-gpu=pci.bus_id", "--format=csv,noheader"]
    real = subprocess.check_output(query, text=True).strip().lower()[-12:]
    for rank, bus_id in enumerate(BUS_IDS):
        (tmp_path / f"{rank}.xml").write_text(
            '<system version="1"><cpu numaid="0" affinity="ffffffff" arch="x86_64" vendor="GenuineIntel" '
            f'familyid="6" modelid="207"><pci busid="{bus_id}" {PCI}>'
            f'<gpu dev="0" sm="90" rank="{rank}" gdr="0" keep="1"/><pci busid="{real}" {PCI}/>'
            "</pci></cpu></system>"
        )
    (tmp_path / "links").write_text("".join(f"{bus_id} H100-SXM 0 {LINKS}\n" for bus_id in BUS_IDS))
    # Eight processes take turns on the GPU, so each call is slow.
    fewer_calls = {
        "forced_max_size": "64K",
        "force_all_ranks": True,  # each topology file states its rank's number
        "nccl": {"min_size": "64K", "max_size": "16M", "factor": 256, "iterations": 1},
        "coverage": {"allreduce_calls": 0, "size": "64K"},
    }
    (tmp_path / "config.json").write_text(json.dumps(fewer_calls))
    settings = {
        **LOOPBACK,
        "HGX_NVML": BUILD / "lib/simulated_links/libnvidia-ml.so.1",
        "HGX_TOPOLOGIES": tmp_path,
        "SIMULATED_LINKS": tmp_path / "links",
    }
    command = [*mpirun(8), "env", *(f"{name}={value}" for name, value in settings.items())]
    command += [BUILD / "bin/colldiag_as_hgx", "--nccl-lib", NCCL, "--config", tmp_path / "config.json"]
    done = subprocess.run(
        [*command, "--json", tmp_path / "run.json"], capture_output=True, text=True, timeout=200
    )
    print(done.stdout, done.stderr)
    report = json.loads((tmp_path / "run.json").read_text())
    assert [rank["cuda"]["gpu"]["bus_id"] for rank in report["ranks"]] == BUS_IDS
    assert {trial["status"] for trial in report["trials"]} == {"pass"}
    assert len(report["pairs"]) == 56
    assert {f["id"] for f in report["findings"] if f["severity"] != "info"} == {"bandwidth-low"}
