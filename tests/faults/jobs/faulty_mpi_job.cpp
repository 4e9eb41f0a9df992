// faulty_mpi_job FAULT RANK FOLDER: allreduces until FOLDER/end exists. Rank 0 makes FOLDER/started.
// At RANK, FAULT is none, sleep, poll, stop, kill, slow, exception, abort, exit, finalize, checkpoint, loader
// or solo, which computes and prints while the others sleep. On all ranks, it is pause, storage, command,
// deadlock, trap, which also survives SIGTERM, or gate, which waits for FOLDER/go. After "busy-", the ranks
// also exchange large messages.

#include <mpi.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <string>
#include <tuple>
#include <vector>

namespace {

bool has_ended(const std::string& folder) {
  return access((folder + "/end").c_str(), F_OK) == 0;
}

/// Nothing ever writes to it, as with a file on a dead mount.
void read_dead_file(const std::string& folder) {
  mkfifo((folder + "/shard").c_str(), 0600);
  std::ifstream(folder + "/shard").get();
}

void fault_of_one(const std::string& fault, const std::string& folder, int rank) {
  if (fault == "exception") std::cerr << "[rank" << rank << "]: ValueError: corrupt sample\n";
  if (fault == "sleep" || fault == "exception") sleep(60);
  while (fault == "trap") pause();
  while (fault == "poll" && !has_ended(folder)) usleep(100000);
  if (fault == "stop") raise(SIGSTOP);
  if (fault == "abort") MPI_Abort(MPI_COMM_WORLD, 5);
  if (fault == "finalize") MPI_Finalize();
  if (fault == "exit" || fault == "finalize") _exit(0);
  while (fault == "kill" && !has_ended(folder)) usleep(10000);
  if (fault == "kill") raise(SIGKILL);
  if (fault == "loader" && fork() == 0) {
    alarm(60);
    read_dead_file(folder);
  }
  if (fault == "loader") wait(nullptr);
  for (int step = 0; fault == "solo" && !has_ended(folder); ++step) {
    for (const double until = MPI_Wtime() + 0.2; MPI_Wtime() < until;) continue;
    std::cout << "step " << step << std::endl;
  }
  if (fault != "checkpoint") return;
  std::ofstream file(folder + "/model.ckpt");
  for (; !has_ended(folder); usleep(50000)) file << std::string(1 << 16, 'x') << std::flush;
}

void fault_of_all(const std::string& fault, const std::string& folder) {
  if (fault == "pause") sleep(60);
  while (fault == "gate" && access((folder + "/go").c_str(), F_OK) != 0) usleep(10000);
  if (fault == "storage") read_dead_file(folder);
  if (fault == "command" && std::system("exec sleep 6") != 0) std::abort();
  int never = 0;
  if (fault == "trap") std::signal(SIGTERM, [](int) { std::ignore = write(STDOUT_FILENO, "asked\n", 6); });
  if (fault == "deadlock") MPI_Recv(&never, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kBytes = 1 << 19;
  if (argc != 4) return 2;
  const std::string given = argv[1];
  const std::string fault = given.substr(given.find('-') + 1);
  const std::string folder = argv[3];
  MPI_Init(&argc, &argv);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const bool culprit = rank == std::stoi(argv[2]);
  std::vector<char> out(static_cast<std::size_t>(size) * kBytes);
  std::vector<char> in(out.size());
  for (int step = 0, end = 0; end == 0; ++step) {
    if (step == 3 && rank == 0) std::ofstream(folder + "/started").put('\n');
    if (step == 3) fault_of_all(fault, folder);
    if (step == 3 && culprit) fault_of_one(fault, folder, rank);
    if (step == 3 && !culprit && fault == "solo") sleep(60);
    usleep(culprit && fault == "slow" ? 400000 : 10000);
    if (given.starts_with("busy"))
      MPI_Alltoall(out.data(), kBytes, MPI_CHAR, in.data(), kBytes, MPI_CHAR, MPI_COMM_WORLD);
    end = has_ended(folder) ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &end, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  }
  MPI_Finalize();
  return 0;
}
