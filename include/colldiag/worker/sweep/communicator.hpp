#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "colldiag/worker/channel.hpp"
#include "colldiag/worker/sweep/operation.hpp"
#include "colldiag/worker/sweep/spec.hpp"

namespace colldiag::worker {

/// The distance between the buffers of two calls, which keeps each aligned.
std::uint64_t slot_bytes(std::uint64_t bytes);

/// One rank's send and receive buffers, on a GPU or on the host.
class Buffers {
 public:
  virtual ~Buffers() = default;

  virtual void fill(std::byte* buffer, const Span& span, Filling filling) = 0;
  virtual Tally compare(const std::byte* buffer, const Span& span) = 0;
  virtual void read(const std::byte* buffer, std::span<std::byte> out) = 0;

  /// Repeated calls move through the buffers, as in nccl-tests, so that no cache speeds them up and each has
  /// data of its own.
  std::byte* input(const Operation& operation, int repeat = 0) const;
  std::byte* output(const Operation& operation, int repeat = 0) const;

  /// How many calls fit before they share memory.
  int slots(const Operation& operation) const;

  int rank = 0;
  std::byte* send = nullptr;
  std::byte* receive = nullptr;
  std::uint64_t capacity = 0;  ///< of each
};

struct Timing {
  double mean_us = 0;
  std::vector<double> each_us;  ///< may be empty
};

/// This worker's ranks of an NCCL or MPI communicator.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int size() const = 0;
  virtual std::string call_name(Collective collective) const = 0;

  /// The largest message for which buffers can be had now.
  virtual std::uint64_t room() = 0;
  virtual void allocate(std::uint64_t bytes) = 0;
  virtual void release() = 0;
  virtual std::vector<Buffers*> buffers() = 0;

  /// Why this library cannot run the case; empty if it can.
  virtual std::string obstacle(const SweepCase&) { return ""; }
  /// Between these two, calls are made in the case's mode, which may change size() and the buffers' ranks.
  virtual void begin_case(const SweepCase&) {}
  virtual void end_case() {}
  /// The rank in the whole communicator of one of the present case's ranks.
  virtual int whole_rank(int rank) const { return rank; }

  /// Makes one of the spec's groups the communicator of the calls that follow, which changes size() and the
  /// buffers' rank. Nothing stands for the whole job.
  virtual void use_group(std::optional<int>) {}

  /// Starts one call, with the buffers of that repeat.
  virtual void enqueue(const Operation& operation, int repeat) = 0;
  /// Waits for the end of all calls.
  virtual void wait() = 0;

  /// Makes the calls and waits for their end.
  virtual void run(const Operation& operation, int repeats);
  virtual Timing time(const Operation& operation, int iterations) = 0;
};

/// Waits for the job's turn, checks and times every case of the spec, and gives the turn back.
void run_sweep(Channel& channel, const SweepSpec& spec, Communicator& communicator);

}  // namespace colldiag::worker
