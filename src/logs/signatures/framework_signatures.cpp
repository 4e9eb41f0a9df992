// Training and serving frameworks, and the shell that starts them.

#include "colldiag/logs/signature.hpp"

namespace colldiag::logs {

std::span<const Signature> framework_signatures() {
  static constexpr Signature kRows[] = {
      cause("non-finite-gradient/framework",
            "found NaN in local|found Inf in local|NaN in local grad norm|Unexpected result nan|Unexpected "
            "result inf|loss scale already at minimum|Minimum loss scale reached|"
            "is non-finite, so it cannot|returned nan values in its|gradients are Nan/Inf|Loss is nan, "
            "stopping|Loss is inf, stopping|Loss became infinite or NaN|Model diverged with loss")
          .when(
              R"((?:Rank (?P<rank>\d+)(?:, node (?P<host>[\w.-]+))?[:,] .*)?(?:nan|inf|loss scale|non-finite)(?: on rank (?P<rank_2>\d+))?)"),

      cause("collective-mismatch/ddp-unused", "Expected to have finished reduction in the prior")
          .means("DDP still waits for gradients of parameters that the loss did not use"),
      cause("application-error/ddp-twice", "Expected to mark a variable ready only once")
          .means("DDP got two gradients for one parameter in one step"),
      suspect("collective-mismatch/ddp-shapes",
              "appears not to match sizes of the same param|appears not to match strides of the same param")
          .means("the ranks built models of different shapes"),
      suspect("collective-mismatch/sharded-order",
              "Forward order differs across ranks|disagreement between rank0 and rank|disagreement on list "
              "length between rank0")
          .means("the ranks ran different parts of a sharded model"),
      cause("collective-mismatch/gloo-size", "op.preamble.length <= op.nbytes")
          .means("a Gloo rank got more data than it expected: the ranks called collectives of different "
                 "sizes or in another order"),
      cause("library-missing/xla-nccl", "Unable to load NCCL library")
          .means("XLA could not load libnccl.so.2"),
      cause("library-missing/tensorflow-nccl", "registered to support Op 'Nccl")
          .means("this build of TensorFlow has no NCCL, as none for Windows or for CPUs has"),
      suspect("rank-stalled/unique-id", "retrieving ncclUniqueId from|retreiving ncclUniqueId from")
          .when(R"(from \[(?P<culprits>0)\].*(?:Socket Timeout|wait timeout))")
          .means("rank 0 of a group did not reach the group's first collective in time"),
      cause("launcher-mismatch/no-variables", "using env:// rendezvous: environment variable")
          .when(R"(variable (?P<name>\w+) expected)")
          .means("{name} is not set: the program was started without torchrun or a launcher like it"),
      cause("library-missing/no-backend", "doesn't have NCCL built in|doesn't have MPI built in")
          .means("this build of PyTorch lacks the backend that the program asks for"),
      cause("not-enough-slots/ray",
            "required GPUs exceeds the total|No available node types can fulfill|Total available GPUs "
            "|Cannot provide a placement group|is larger than the number of available GPUs")
          .when("exceeds|fulfill|is less than|Cannot provide|is larger")
          .survivable()
          .means("the job asks for more GPUs or other resources than its cluster has"),
      suspect("wrong-socket-interface/vllm", "Every node should have a unique IP address")
          .means("vLLM and Ray know a node under different addresses"),
      hint("application-error/data-loader", "DataLoader worker (pid")
          .when("killed by signal: (?P<how>Segmentation fault|Floating point exception|Illegal instruction)")
          .means("a DataLoader worker crashed ({how}) in the data set's code")
          .next("run with num_workers=0 and python -X faulthandler, which shows the line"),
      cause("cuda-oom/kv-cache",
            "No available memory for the cache blocks|is less than desired GPU memory utilization|can be "
            "stored in KV cache|larger than the available KV cache memory|"
            "Not enough memory. Please try to increase --mem|The memory capacity is unbalanced")
          .means("the GPU has too little free memory for the model and its KV cache"),
      suspect("peer-access-failure/custom-allreduce", "custom_all_reduce.cuh|custom_all_reduce_hip")
          .when("Cuda error|Failed")
          .unless("out of memory|illegal")
          .means("the server's own allreduce failed to share memory between GPUs"),

      symptom("hang/xla", "Termination timeout for|Exiting to ensure a consistent program state")
          .means("waited too long for the other devices of a collective"),
      symptom("hang/server",
              "Watchdog timeout (self.watchdog_timeout|Engine iteration timed out|RPC call to execute_model "
              "timed out|RPC call to sample_tokens timed out|RayChannelTimeoutError")
          .means("timed out waiting for its workers"),
      // Its kernels trap after printing these, which CUDA reports as a launch failure. After the warning,
      // they can mask the late rank instead.
      symptom("hang/deepep-warning", "Warning: DeepEP timeout")
          .causes("illegal-address")
          .means("timed out in DeepEP, waiting for another rank's tokens"),
      symptom("hang/deepep", "DeepEP ")
          .when(
              R"(DeepEP (?:timeout (?:for|check)|error: .*timeout|[\w ()-]+ timeout(?: \([\w ]+\))?, )|Error: DeepEP timeout)")
          .causes("illegal-address")
          .means("timed out in DeepEP, waiting for another rank's tokens"),
      symptom(
          "worker-crash/ray",
          "ActorDiedError|RayActorError|WorkerCrashedError|A worker died or was "
          "killed|ActorUnavailableError|NodeDiedError|The actor is dead because|has been marked dead because")
          .means("died under Ray"),
      symptom("worker-crash/server",
              "EngineCore failed to start|Engine core initialization failed|EngineDeadError|EngineCore "
              "encountered a fatal error|WorkerProc failed to start|WorkerProc initialization failed|"
              "died unexpectedly, shutting down|Engine process failed to start|Received sigquit from a "
              "child|Scheduler hit an exception|AsyncEngineDeadError")
          .means("lost one of the server's workers"),
      symptom("worker-crash/jax",
              "JAX distributed service detected fatal errors|Terminating process because the")
          .means("was ended by JAX's coordination service"),
      symptom("worker-crash/pod",
              "BackoffLimitExceeded|command terminated with exit code|: ssh exited with exit code")
          .means("exited with an error"),

      // A shell's own errors, which stop a job before it starts. A start-up file may print them to no effect.
      cause("application-error/shell",
            "command not found|: not found|Permission denied|No such file or directory|syntax error|unbound "
            "variable|bad interpreter|Exec format error|Argument list too long")
          .when(
              R"((?:^|\s)(?P<at>[\w./-]*(?:sh|slurm_script|\.sbatch|\.slurm): (?:line )?\d+): (?P<message>.*(?:not found|Permission denied|No such file or directory|syntax error.*|unbound variable|format error|too long))|(?P<message_2>\S+ bad interpreter))")
          .unless(R"(bashrc|profile|warning)")
          .survivable()
          .means("the job's script failed: {message}"),
      cause("application-error/no-program", "execve(): |execvp error on file ")
          .when(R"((?:execve\(\): |on file )(?P<program>[^\s:]+))")
          .unless("orted|prted|hydra_pmi_proxy")
          .means("the launcher could not start {program}")
          .next("install it on every node, and put it on the PATH that the launcher passes on, or give its "
                "full path"),
      cause("application-error/no-script",
            "can't open file |: No module named |error: unrecognized arguments|error: the following "
            "arguments are required")
          .when(
              R"((?P<message>python[\d.]*: (?:can't open file|(?:Error while finding module .*)?No module named) [^\s)]+|unrecognized arguments.*|the following arguments.*))")
          .means("the program did not start: {message}"),
      cause("application-error/disk-full", "No space left on device|Disk quota exceeded")
          .when("Error|Errno|failed")
          .unless("warn|inotify")
          .means("a file could not be written: the disk or the quota is full"),
  };
  return kRows;
}

}  // namespace colldiag::logs
