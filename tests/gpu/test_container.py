"""Real faults of the container and the software, with real NCCL."""

from support.containers import small_shm, without_gpus, without_library
from support.gpu import LOOPBACK, NCCL, OLD_NCCL, config, needs_gpu, needs_new_nccl, shared_gpu
from support.program import colldiag, mpirun


@needs_new_nccl
def test_a_small_dev_shm_fails_where_nccl_needs_it(tmp_path):
    launcher = [*small_shm("4m"), *mpirun(2)]
    result = shared_gpu(*config(tmp_path), launcher=launcher, env={"NCCL_CUMEM_HOST_ENABLE": "0"})
    assert (result.code, result.ids()) == (1, ["shm-too-small"]), result
    fix = result.finding("shm-too-small")["fixes"][0]
    assert (fix["settings"], fix["verified"]) == ({"NCCL_CUMEM_HOST_ENABLE": "1"}, True)

    twin = shared_gpu(*config(tmp_path), launcher=launcher)
    assert (twin.code, twin.ids()) == (0, []), twin


@needs_new_nccl
def test_a_missing_interface(tmp_path):
    result = shared_gpu(*config(tmp_path), env={"NCCL_SOCKET_IFNAME": "nosuch0"})
    assert (result.code, result.ids()) == (1, ["socket-ifname-missing"]), result


@needs_new_nccl
def test_mixed_nccl_versions(tmp_path):
    choose = f'[ $OMPI_COMM_WORLD_RANK = 0 ] && set -- "$@" --nccl-lib {NCCL}'
    if OLD_NCCL:
        choose += f' || set -- "$@" --nccl-lib {OLD_NCCL}'
    launcher = [*mpirun(2), "sh", "-c", choose + '; exec "$@"', "-"]
    result = shared_gpu(*config(tmp_path, start_timeout=4), nccl="", launcher=launcher)
    assert (result.code, result.ids()) == (1, ["nccl-version-mismatch"]), result


@needs_new_nccl
def test_a_low_file_limit(tmp_path):
    result = shared_gpu(*config(tmp_path), launcher=[*mpirun(2), "prlimit", "--nofile=48"])
    assert (result.code, result.ids()[0]) == (1, "too-many-open-files"), result
    # The rank that fails first may do so in NVML, which names no errno.
    names_errno = any("Too many open files" in event["text"] for event in result.report["events"])
    assert result.finding("too-many-open-files")["kind"] == ("cause" if names_errno else "suspect"), result
    assert "gpu-fell-off-bus" not in result.ids(), result


@needs_gpu
def test_two_ranks_on_one_gpu(tmp_path):
    result = colldiag(*config(tmp_path), launcher=mpirun(2), env={**LOOPBACK, "CUDA_VISIBLE_DEVICES": "0"})
    assert (result.code, result.ids()) == (1, ["duplicate-gpu"]), result


@needs_gpu
def test_no_visible_gpu(tmp_path):
    result = colldiag(*config(tmp_path), env={"CUDA_VISIBLE_DEVICES": ""})
    assert (result.code, result.ids()) == (1, ["no-gpu-visible"]), result
    assert "CUDA_VISIBLE_DEVICES" in result.finding("no-gpu-visible")["summary"]


@needs_gpu
def test_a_container_that_was_given_no_gpu(tmp_path):
    result = colldiag(*config(tmp_path), launcher=without_gpus(), env={"container": "podman"})
    assert (result.code, result.ids()) == (1, ["no-gpu-visible"]), result
    assert "started without GPUs" in result.out and "the driver is fine" in result.out, result


@needs_gpu
def test_a_container_without_the_drivers_library(tmp_path):
    result = colldiag(*config(tmp_path), launcher=without_library("libcuda.so.1"))
    assert (result.code, result.ids()) == (1, ["no-gpu-visible"]), result
    assert "libcuda.so.1 is not" in result.finding("no-gpu-visible")["summary"]
