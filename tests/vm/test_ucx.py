"""Open MPI and UCX over Soft-RoCE: colldiag's MPI trial beside a plain job with the same settings."""

import pytest
from support.vm import SOFT_ROCE, Guest

SCRIPT = (
    SOFT_ROCE
    + """
# UCX needs the third setting to connect at all, and Soft-RoCE takes its usual retry count as "for ever".
export UCX_TLS=rc,self UCX_IB_GID_INDEX=1 UCX_UD_VERBS_ETH_DGID_CHECK=n UCX_RC_VERBS_RETRY_COUNT=3
export UCX_UD_TIMEOUT=8s
echo 'UCX_NET_DEVICES=rxe$OMPI_COMM_WORLD_RANK:1 exec "$@"' >/job/own-device
both() {
  name=$1 && shift
  "$@" mpirun --timeout 25 $UCX -np 2 sh /job/own-device $BUILD/bin/plain_broadcast >/dev/null 2>&1

  echo $? >/job/$name.plain
  check "$name" "$@" mpirun $UCX -np 2 sh /job/own-device $COLLDIAG
}

both healthy env
both empty-gid env UCX_IB_GID_INDEX=5
both memlock prlimit --memlock=65536 setpriv --bounding-set -ipc_lock
both hidden unshare -m sh -c 'mount -t tmpfs none /dev/infiniband && exec "$@"' -
nft "add table inet f; add chain inet f in { type filter hook input priority 0; }"
nft "add rule inet f in udp dport 4791 drop"
both dropped env
nft flush ruleset
ip link set e1 down; await port_is 1 DOWN; await port_is 0 DOWN
both down env
"""
)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    mpi = {"collectives": ["broadcast"], "min_size": "64K", "max_size": "64K", "iterations": 1}
    config = {"mpi": mpi, "network": {"rdma": False}, "prove_fixes": False, "stall_timeout": 15}
    config["start_timeout"] = 15
    return Guest(tmp_path_factory.mktemp("ucx"), SCRIPT, config)


@pytest.mark.parametrize("name", ["healthy", "empty-gid", "memlock", "hidden", "dropped", "down"])
def test_the_trial_fails_exactly_when_a_plain_job_does(guest, name):
    plain_passes = (guest.folder / f"{name}.plain").read_text().strip() == "0"
    statuses = {trial["status"] for trial in guest.report(name)["trials"] if trial["job"] == "mpi/default"}
    assert plain_passes == (statuses == {"pass"}) == (name == "healthy")
    assert guest.report(name)["verdict"] == ("pass" if name == "healthy" else "fail")


@pytest.mark.parametrize("name", ["empty-gid", "hidden", "dropped", "down"])
def test_the_advice_is_about_rdma(guest, name):
    fixes = guest.fixes(name, "peer-unreachable")
    assert "UCX_IB_GID_INDEX" in fixes and "allow TCP" not in fixes
    assert [found["severity"] for found in guest.report(name)["findings"]].count("fail") == 1
