"""A guest with a real kernel, under QEMU without KVM. tests/vm/prepare makes its files."""

import json
import subprocess

from support.program import BUILD, COLLDIAG, ROOT

FILES = (ROOT / "build/deps/vm").resolve()

# `check NAME COMMAND...` keeps a report.
PRELUDE = f"""
export PATH=/job/bin:/usr/sbin:/usr/bin HOME=/root
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1
export OMPI_MCA_hwloc_base_binding_policy=none
cd /job
COLLDIAG={COLLDIAG} BUILD={BUILD}
UCX="--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
as_user() {{ setpriv --reuid 1000 --regid 1000 --clear-groups env HOME=/tmp "$@"; }}
check() {{
  name=$1 && shift && echo "== $name"
  "$@" --profile host --config /job/config --json "/job/$name.json"
}}

"""


# Two devices, rxe0 and rxe1, on the ends of a veth pair.
SOFT_ROCE = """
modprobe -a veth rdma_rxe ib_uverbs
ip link add e0 type veth peer name e1
for n in 0 1; do
  sysctl -qw net.ipv4.conf.e$n.accept_local=1 net.ipv4.conf.e$n.rp_filter=0
  ip addr add 10.9.0.$((n + 1))/24 dev e$n
  ip link set e$n up
  rdma link add rxe$n type rxe netdev e$n
done
await() { for _ in $(seq 200); do "$@" && return; sleep 0.1; done; return 1; }
port_is() { grep -q "$2" "/sys/class/infiniband/rxe$1/ports/1/state"; }
has_ipv4_gid() { grep -qs ':ffff:' "/sys/class/infiniband/rxe$1"/ports/1/gids/*; }
has_ipv6_address() { ip -6 addr show dev "e$1" -tentative | grep -q fe80; }
for n in 0 1; do await port_is $n ACTIVE; await has_ipv4_gid $n; await has_ipv6_address $n; done
"""


class Guest:
    """What one script left behind."""

    def __init__(self, folder, script, config, timeout=1200):
        self.folder = folder
        folder.chmod(0o777)
        (folder / "script").write_text(PRELUDE + script)
        # Emulation is slow.
        slow = {"timeout": 300, "start_timeout": 100, "stall_timeout": 40}
        (folder / "config").write_text(json.dumps(slow | config))
        shares = {"host": "/,readonly=on", "layer": f"{FILES}/layer,readonly=on", "job": folder}
        command = "qemu-system-x86_64 -machine q35 -accel tcg,thread=multi -cpu Nehalem -smp 2".split()
        command += "-nodefaults -nic none -display none -no-reboot".split()
        command += ["-m", "3G", "-serial", f"file:{folder}/console", "-initrd", FILES / "initramfs.cpio"]
        command += ["-kernel", next(FILES.glob("layer/boot/vmlinuz-*"))]
        command += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"]
        for tag, path in shares.items():
            command += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,multidevs=remap"]
        subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout, check=True)
        print((folder / "console").read_text(errors="replace")[-2000:])
        print((folder / "output").read_text(errors="replace"))

    def report(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def complaints(self, name):
        """The findings that warn or fail."""
        return [finding for finding in self.report(name)["findings"] if finding["severity"] != "info"]

    def fixes(self, name, finding_id):
        """The actions of a finding's fixes, as one text; empty if there is no such finding."""
        findings = [finding for finding in self.report(name)["findings"] if finding["id"] == finding_id]
        return "\n".join(fix["action"] for finding in findings for fix in finding["fixes"])
