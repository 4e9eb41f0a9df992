#pragma once

/// The stages of a check. coordinator.cpp puts them in order. Those that need a GPU are called only when
/// every rank has a usable one.

#include <functional>

#include "colldiag/check/context.hpp"
#include "colldiag/plan/sweep_plan.hpp"

namespace colldiag::check {

/// Starts probing cross-memory attach between the ranks of each host.
Pending start_cma_probe(Context& context);

/// Finds each rank's GPU and NCCL.
void take_inventory(Context& context);

/// Tests the network between hosts, before NCCL starts.
void test_network(Context& context);

/// Does on each host what PyTorch does at start: finds the master, and connects as Gloo would.
void test_torch_start(Context& context);

/// Tests each RDMA port that NCCL would use; in any profile.
void probe_rdma(Context& context);

/// Starts reading each host's topology; in any profile. Finished before the sweeps measure.
Pending start_topology(Context& context);

/// Starts each GPU's own checks. Finished before the sweeps measure.
Pending start_gpu_checks(Context& context);

/// Starts the copies between the GPUs of each host. Finished after the sweeps.
Pending start_peer_copies(Context& context);

/// Loads the GPUs for as long as the profile says, if at all.
void burn_in(Context& context);

/// Starts watching the GPUs' counters and errors. Finished after all load.
Pending start_gpu_watch(Context& context);

/// After the sweeps: narrows a failed, hung or slow whole-job trial down to hosts; else compares the hosts'
/// speeds.
void localise(Context& context);

/// Narrows a trial that went wrong within one host down to a GPU or a pair.
void localise_gpu(Context& context);

/// Says what the generated cases covered, and which values were left out.
void note_coverage(Context& context);

/// Runs failed generated cases again with one value changed at a time, to find the values that matter.
void reduce_failed_cases(Context& context);

/// Makes the calls of the user's recorded job.
void replay_job(Context& context);

/// Reads the network's error counters again, after all load; in any profile.
void read_network_counters(Context& context);

/// Runs failed sweeps again with the settings that the diagnosis proposes, or searches for some.
void prove_fixes(Context& context);

}  // namespace colldiag::check
