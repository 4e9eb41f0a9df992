#pragma once

/// This folder is a libibverbs for tests, with reliable connections between the made-up adapters of
/// tests/support/fabrics.py. colldiag's probe and real NCCL both run on it.
///
/// An adapter has one port. Its files are read at each use, so a test can break it under a running job.

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <string>

namespace fake_verbs {

using Clock = std::chrono::steady_clock;

/// A LID or a GID, as sysfs spells it. It is empty if nothing can be sent from or to it.
using Address = std::array<char, 40>;

std::string first_line(const std::string& path);

class Adapter {
 public:
  explicit Adapter(const ibv_context* context)
      : folder_(std::string("/sys/class/infiniband/") + context->device->name + "/") {}

  std::string attribute(const std::string& name) const { return first_line(folder_ + name); }
  bool is_active() const { return attribute("ports/1/state").ends_with("ACTIVE"); }
  bool is_roce() const { return attribute("ports/1/link_layer") == "Ethernet"; }
  int lid() const { return std::stoi(attribute("ports/1/lid"), nullptr, 0); }
  ibv_gid gid(int index) const;

  /// Ports reach those with the same number. 0 leads nowhere.
  int fabric() const { return is_active() ? std::stoi(attribute("fabric")) : 0; }

  /// Its traffic is lost, and no sender runs out of retries.
  bool is_silent() const { return attribute("silent") == "1"; }

  /// RoCE is routed, so it needs a GID of version 2 that is not link-local.
  Address source_of(const ibv_ah_attr& route) const;
  Address destination_of(const ibv_ah_attr& route) const;

  /// Adds the GID index and the destination to the file `connections`, for tests to read.
  void note_connection(const ibv_ah_attr& route) const;

 private:
  std::string folder_;
};

/// The time that an adapter's PCIe link needs for the messages of this process.
class PcieLink {
 public:
  explicit PcieLink(const Adapter& adapter)
      : name_(adapter.attribute("pcie_link")),
        bytes_per_s_(std::stod(adapter.attribute("moves_gbps")) * 1e9 / 8) {}

  /// When these bytes will have passed, after all that were reserved before.
  Clock::time_point reserve(std::size_t bytes) const;

 private:
  std::string name_;
  double bytes_per_s_;
};

/// Queues an event for ibv_get_async_event.
void raise_event(ibv_context* context, const ibv_async_event& event);

}  // namespace fake_verbs
