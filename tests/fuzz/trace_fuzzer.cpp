// Lays arbitrary bytes over the parts of trace files that a small job uses, and reads them.

#include <cstring>
#include <memory>

#include "checked_diagnosis.hpp"
#include "colldiag/base/error.hpp"
#include "colldiag/logs/traces/trace_reader.hpp"
#include "colldiag/logs/traces/traced_job.hpp"
#include "colldiag/model/trace_file.hpp"

namespace colldiag {
namespace {

/// Ranks are kept few, so that the files often agree on their job.
void fill(trace::File& file, std::string_view& bytes) {
  constexpr int kRanks = 5;
  const auto take = [&](void* to, std::size_t size) {
    std::memset(to, 0, size);
    bytes.remove_prefix(bytes.copy(static_cast<char*>(to), size));
  };
  take(&file.header.pid, 12);
  take(&file.header.epoch_ns, 24);
  file.header.magic = trace::kMagic;
  file.header.format = trace::kFormat;
  for (std::size_t slot = 0; slot < 2; ++slot) {
    trace::Communicator& own = file.communicators[slot];
    take(&own, offsetof(trace::Communicator, devices));
    take(own.devices.nic.data(), 1);
    take(own.transfers.data(), 3 * sizeof own.transfers[0]);
    take(own.calls.data(), 4 * sizeof(trace::Call));
    own.hash %= 3;
    own.size = (own.size % kRanks + kRanks) % kRanks;
    own.rank %= kRanks;
    own.nodes |= 1;
    trace::Connection& end = file.connections[slot];
    take(&end, offsetof(trace::Connection, ring) + 8 * sizeof(trace::Step));
    end.owner %= 3;
    end.rank %= kRanks;
    end.peer %= kRanks;
  }
}

void explain_traces(std::string_view bytes) {
  static const auto file = std::make_unique<trace::File>();
  std::vector<ProcessTrace> traces;
  try {
    if (logs::is_trace(bytes)) logs::read_trace(bytes, logs::TraceDetail::position);
    while (!bytes.empty()) {
      fill(*file, bytes);
      traces.push_back(logs::read_trace({reinterpret_cast<const char*>(file.get()), sizeof *file},
                                        logs::TraceDetail::history));
    }
  } catch (const InputError&) {
    if (traces.empty()) return;
  }
  logs::keep_latest_job(traces);
  std::vector<const ProcessTrace*> pointers;
  for (const ProcessTrace& trace : traces) pointers.push_back(&trace);
  Run run{.command = Command::explain};
  run.calls = {logs::calls_in_files(pointers, Motion::unknown, false, run.untested)};
  diagnose_and_check(run);
}

}  // namespace
}  // namespace colldiag

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  colldiag::explain_traces({reinterpret_cast<const char*>(data), size});
  return 0;
}
