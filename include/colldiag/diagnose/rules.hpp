#pragma once

/// The rules, a function a family. Each is pure, and quiet on a run that lacks its kind of evidence.

#include "colldiag/diagnose/findings.hpp"

namespace colldiag::diagnose {

/// Replaces the TCP trials and pair results by what the surveys show, before any rule runs.
void derive_tcp_trials(Run& run);

/// The same for the RDMA probes.
void derive_rdma_trial(Run& run);

/// Fills in Trial::expected, before any rule runs.
void expect_bandwidth(Run& run);

void diagnose_launch(const Run& run, Findings& findings);
void diagnose_software(const Run& run, Findings& findings);
void diagnose_cma(const Run& run, Findings& findings);
void diagnose_shm(const Run& run, Findings& findings);
void diagnose_limits(const Run& run, Findings& findings);
void diagnose_settings(const Run& run, Findings& findings);
void diagnose_gpu_health(const Run& run, Findings& findings);
void diagnose_network(const Run& run, Findings& findings);
void diagnose_torch_start(const Run& run, Findings& findings);
void diagnose_topology(const Run& run, Findings& findings);
void diagnose_baseline(const Run& run, Findings& findings);

/// Runs after the rules above, and adds to their findings the log lines that confirm them.
void diagnose_events(const Run& run, Findings& findings);

/// What a watch has found so far, and the ranks that were seen to fail.
void diagnose_looks(const Run& run, Findings& findings);

/// What only `colldiag run` knows. It has the last word on the findings of logs and looks.
void diagnose_wrapped_job(const Run& run, Findings& findings);

/// What the input of --replay shows of the program itself.
void diagnose_replayed_job(const Run& run, Findings& findings);

/// No failed trial is left without a finding.
void diagnose_trials(const Run& run, Findings& findings);

/// These run last, and place the findings of diagnose_trials() more exactly.
void diagnose_culprits(const Run& run, Findings& findings);
void diagnose_reduced_cases(const Run& run, Findings& findings);

/// Marks each fix that was tried as verified or refuted, and puts the verified ones first.
void apply_proofs(const Run& run, Finding& finding);

}  // namespace colldiag::diagnose
