// Gives arbitrary lines to all that reads from a peer: both sides of the handshake, the cipher, the decoders
// of requests, and rank 0's tracker of a job.

#include <cstdint>

#include "colldiag/base/local_socket.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/run/handshake.hpp"
#include "colldiag/run/job_tracker.hpp"
#include "colldiag/run/remote_settings.hpp"
#include "colldiag/worker/requests.hpp"

namespace {

using namespace colldiag;

void continue_handshake(const std::vector<std::string>& lines, KeyExchange::Side side) {
  auto [ours, theirs] = socket_pair();
  run::Link link{LineStream(std::move(ours))};
  run::JobKey key(std::string("a key that the input does not have"));
  run::Handshake handshake(side, link);
  for (const std::string& line : lines) {
    const run::Handshake::State state = handshake.advance(line, link, key);
    if (state == run::Handshake::State::done) __builtin_trap();
    if (state != run::Handshake::State::running) return;
  }
}

void decode_requests(const std::string& text) {
  std::apply([&]<class... Request>(const Request&...) { (json::decode_if_valid<Request>(text), ...); },
             worker::Requests{});
  json::decode_if_valid<run::Claim>(text);
  if (const auto id = json::decode_if_valid<worker::NcclId>(text)) id->listener(22809);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::vector<std::string> lines = split({reinterpret_cast<const char*>(data), size}, "\n");
  if (lines.empty()) return 0;
  for (const auto side : {KeyExchange::Side::client, KeyExchange::Side::server})
    continue_handshake(lines, side);
  if (LineCipher({}, {1}).open(lines[0])) __builtin_trap();
  run::JobTracker tracker(
      1, {.ranks = {0, 1, 2}, .nested_mpi = true, .joint_mpi_name = size % 2 == 0 ? "" : "a"}, {0, 0, 2},
      {0, 1, 0}, [](int, const Message&) {}, 0);
  double now = 0;
  for (const std::string& line : lines) {
    const auto message = json::decode_if_valid<Message>(line);
    if (!message) {
      decode_requests(line);
    } else if (const auto spawn =
                   json::decode_if_valid<Spawn>(message->verb == Verb::spawn ? message->body : "")) {
      run::why_refused(*spawn, {.has_token = true});
      if (!spawn->assignments.empty()) decode_requests(spawn->assignments[0].spec);
    } else {
      tracker.receive(*message, now);
      tracker.tick(now += 1);
    }
  }
  tracker.cut_short("the input has ended", now);
  std::move(tracker).result();
  return 0;
}
