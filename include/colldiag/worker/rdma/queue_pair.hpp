#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <memory>
#include <span>
#include <stdexcept>

#include "colldiag/base/clock.hpp"
#include "colldiag/base/library.hpp"
#include "colldiag/base/units.hpp"
#include "colldiag/worker/rdma/specs.hpp"

namespace colldiag::worker::rdma {

inline constexpr std::uint32_t kMessageBytes = 256 * kKiB;

/// A port cannot be made ready.
struct PortError : std::runtime_error {
  PortError(RdmaObstacle kind, const std::string& message) : std::runtime_error(message), obstacle(kind) {}
  RdmaObstacle obstacle;
};

/// libibverbs, loaded at run time, and the devices that it has opened. They stay open until the worker exits.
class Verbs {
 public:
  /// Throws PortError.
  ibv_pd* domain_of(const std::string& device);

  /// The function, whose name the header may also define as a macro.
  template <class Function>
  Function* find(const char* name) const {
    return library_.find<Function>(name);
  }

 private:
  Library library_{"libibverbs.so.1"};
  std::map<std::string, ibv_pd*> domains_;
};

/// An end's outbox and inbox. They lie at an address that follows from the end's id, so that no rank tells
/// another where to write.
class Mailboxes {
 public:
  static constexpr std::size_t kBytes = 2 * std::size_t{kMessageBytes};
  static std::uintptr_t address_of(int end_id);

  explicit Mailboxes(int end_id);
  Mailboxes(const Mailboxes&) = delete;
  ~Mailboxes();

  std::span<char> bytes() const { return {start_, kBytes}; }

 private:
  char* start_;
};

/// One end of a reliable connection, with a message to send and room for the peer's. It keeps its first
/// failure.
class QueuePair {
 public:
  /// Throws PortError.
  QueuePair(Verbs& verbs, const End& end);

  Address address() const;
  bool is_roce() const { return port_.link_layer == IBV_LINK_LAYER_ETHERNET; }
  void connect(const Address& peer);

  std::span<char> outbox() { return memory_.bytes().first(kMessageBytes); }
  std::span<char> inbox() { return memory_.bytes().last(kMessageBytes); }

  /// Posts an RDMA write of the outbox's first bytes.
  void post(std::uint32_t bytes);
  /// Takes the completions that have come, and gives their number.
  int poll();
  int in_flight() const { return in_flight_; }

  void fail(ProbeOutcome outcome, const std::string& error);
  bool ok() const { return result.outcome == ProbeOutcome::pass; }

  /// With the message size, 16 MiB: far more than a 400 Gb/s port sends in a round trip.
  static constexpr int kMaxInFlight = 64;
  Probe result;

 private:
  void modify(ibv_qp_attr& attributes, int mask, const char* state);

  const Verbs& verbs_;
  End end_;
  Mailboxes memory_;
  ibv_port_attr port_{};
  ibv_gid gid_{};
  // The queue pair must go first.
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_{nullptr, nullptr};
  std::unique_ptr<ibv_cq, int (*)(ibv_cq*)> completions_{nullptr, nullptr};
  std::unique_ptr<ibv_qp, int (*)(ibv_qp*)> pair_{nullptr, nullptr};
  Address peer_;
  int in_flight_ = 0;
};

}  // namespace colldiag::worker::rdma
