#pragma once

/// Runs the real sweep workers as threads, on a collective library that works on host memory.

#include <poll.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
#include <numeric>
#include <thread>

#include "colldiag/base/local_socket.hpp"
#include "colldiag/base/text.hpp"
#include "colldiag/run/runner.hpp"
#include "colldiag/worker/sweep/communicator.hpp"
#include "colldiag/worker/sweep/pattern.hpp"

namespace colldiag::test {

enum class Effect { none, wrong_output, error, past_end, changed_input };

/// What happens to a call on one of the job's ranks. An error must strike all ranks alike.
using PlantedFault = std::function<Effect(const worker::Operation&, int rank)>;

/// Two elements combined in their own type, as a GPU does it.
template <class T>
T combine(Reduction reduction, bool is_signed, T a, T b) {
  using worker::Math;
  bool less = Math<T>(a) < Math<T>(b);
  if constexpr (std::is_integral_v<T>) {
    if (is_signed) less = static_cast<std::make_signed_t<T>>(a) < static_cast<std::make_signed_t<T>>(b);
  }
  if (reduction == Reduction::max) return less ? b : a;
  if (reduction == Reduction::min) return less ? a : b;
  return T(reduction == Reduction::prod ? Math<T>(a) * Math<T>(b) : Math<T>(a) + Math<T>(b));
}

/// What each rank has sent to each other one, in order.
class Mailboxes {
 public:
  void send(int from, int to, const std::byte* data, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    boxes_[{from, to}].emplace_back(data, data + bytes);
    changed_.notify_all();
  }

  std::vector<std::byte> receive(int from, int to) {
    std::unique_lock lock(mutex_);
    auto& box = boxes_[{from, to}];
    if (!changed_.wait_for(lock, std::chrono::seconds(30), [&] { return !box.empty(); }))
      throw worker::Failure("the ranks wait for each other");
    std::vector<std::byte> data = std::move(box.front());
    box.pop_front();
    return data;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> boxes_;
};

class HostCommunicator final : public worker::Communicator, worker::Buffers {
 public:
  HostCommunicator(const run::Job& job, int member, const worker::SweepSpec& spec, Mailboxes& mail,
                   const PlantedFault& fault)
      : job_(job), member_(member), spec_(spec), mail_(mail), fault_(fault) {
    use_group(std::nullopt);
  }

  int size() const override { return static_cast<int>(members_.size()); }
  std::string call_name(Collective collective) const override { return std::string(name_of(collective)); }
  std::uint64_t room() override { return 4 * kMiB; }
  void allocate(std::uint64_t bytes) override {
    for (std::vector<std::byte>& memory : memory_) memory = std::vector<std::byte>(bytes);
    send = memory_[0].data();
    receive = memory_[1].data();
    capacity = bytes;
  }
  void release() override {}
  std::vector<Buffers*> buffers() override { return {this}; }
  int whole_rank(int own) const override { return members_.at(static_cast<std::size_t>(own)); }

  void use_group(std::optional<int> group) override {
    members_.resize(job_.ranks.size());
    std::iota(members_.begin(), members_.end(), 0);
    if (group) members_ = spec_.groups.at(static_cast<std::size_t>(*group));
    rank = static_cast<int>(std::ranges::find(members_, member_) - members_.begin());
  }

  void enqueue(const worker::Operation& call, int repeat) override {
    const Effect effect = fault_(call, job_.ranks[static_cast<std::size_t>(member_)]);
    if (effect == Effect::error) throw worker::Failure("a planted error");
    const std::size_t part = call.count * size_of(call.type);
    const bool scatters =
        call.collective == Collective::reducescatter || call.collective == Collective::alltoall;
    for (int to = 0; to < size(); ++to) {
      if (moves_data(call, rank, to))
        mail_.send(member_, whole_rank(to), inside(input(call, repeat) + (scatters ? to * part : 0), part),
                   part);
    }
    std::vector<std::byte> result;
    for (int from = 0; from < size(); ++from) {
      if (!moves_data(call, from, rank)) continue;
      const std::vector<std::byte> data = mail_.receive(whole_rank(from), member_);
      if (data.size() != part) throw worker::Failure("the ranks made different calls");
      result.insert(result.end(), data.begin(), data.end());
    }
    if (result.empty()) return;
    if (reduces(call.collective)) result = reduce(call, result);
    if (effect == Effect::wrong_output) result.back() ^= std::byte{0x40};
    if (effect == Effect::past_end) *inside(output(call, repeat) + result.size(), 1) ^= std::byte{1};
    if (effect == Effect::changed_input) *input(call, repeat) ^= std::byte{1};
    std::ranges::copy(result, inside(output(call, repeat), result.size()));
  }

  void wait() override {}
  worker::Timing time(const worker::Operation& call, int iterations) override {
    const double began = now_s();
    for (int i = 0; i < iterations; ++i) enqueue(call, i);
    return {1e6 * (now_s() - began) / iterations};
  }

 private:
  void fill(std::byte* buffer, const worker::Span& span, worker::Filling filling) override {
    fill_on_host(inside(buffer, span.elements() * size_of(span.pattern.type)), span, filling);
  }
  worker::Tally compare(const std::byte* buffer, const worker::Span& span) override {
    return compare_on_host(buffer, span);
  }
  void read(const std::byte* buffer, std::span<std::byte> out) override {
    std::copy_n(buffer, out.size(), out.begin());
  }

  std::byte* inside(std::byte* start, std::size_t bytes) const {
    for (std::byte* buffer : {send, receive}) {
      if (start >= buffer && start + bytes <= buffer + capacity) return start;
    }
    throw worker::Failure("a call reaches outside the buffers");
  }

  bool moves_data(const worker::Operation& call, int from, int to) const {
    if (call.receiver) return from == call.root && to == *call.receiver;
    if (call.collective == Collective::sendrecv) return to == (from + 1) % size();
    return call.collective == Collective::broadcast
               ? from == call.root
               : call.collective != Collective::reduce || to == call.root;
  }

  static std::vector<std::byte> reduce(const worker::Operation& call, std::vector<std::byte> shares) {
    const bool is_signed =
        call.type == DataType::i8 || call.type == DataType::i32 || call.type == DataType::i64;
    worker::with_element_type(call.type, [&]<class T>(T) {
      using M = worker::Math<T>;
      const bool averages = call.reduction == Reduction::avg;
      const std::span values(reinterpret_cast<T*>(shares.data()), shares.size() / sizeof(T));
      for (std::size_t i = 0; i < values.size(); ++i) {
        T value = values[i];
        if (call.reduction == Reduction::mulsum && i / call.count % 2 == 1) value = T(M(0) - M(value));
        if (averages && !std::is_integral_v<T>) value = T(M(value) * M(T(M(1.0 / call.ranks))));
        T& total = values[i % call.count];
        total = i < call.count ? value : combine(call.reduction, is_signed, total, value);
        if (averages && std::is_integral_v<T> && i + call.count >= values.size())
          total = T(M(total) / M(call.ranks));
      }
    });
    shares.resize(call.count * size_of(call.type));
    return shares;
  }

  const run::Job& job_;
  int member_;
  const worker::SweepSpec& spec_;
  Mailboxes& mail_;
  const PlantedFault& fault_;
  std::vector<int> members_;
  std::array<std::vector<std::byte>, 2> memory_;
};

class HostCluster : public run::Runner {
 public:
  HostCluster(int ranks, PlantedFault fault)
      : ranks_(static_cast<std::size_t>(ranks)), fault_(std::move(fault)) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
  }

  run::JobId start(run::Job job) override {
    const run::JobId id{static_cast<int>(results_.size())};
    run::JobResult& result = results_.emplace_back();
    Mailboxes mail;
    std::list<std::jthread> workers;
    std::vector<LineStream> streams;
    const int members = static_cast<int>(job.ranks.size());
    for (const int rank : job.ranks) {
      auto [ours, theirs] = socket_pair();
      const WorkerStart start{{MemberId::at(streams.size()), members, rank, rank, job.spec(rank)}};
      send(streams.emplace_back(std::move(ours)), json::encode(start));
      result.members.push_back({.rank = rank});
      workers.emplace_back([&, socket = std::move(theirs)]() mutable { work(job, std::move(socket), mail); });
    }
    supervise(job, streams, result.members);
    if (auto blamed = run::blame(result.members)) std::tie(result.status, result.stop) = *blamed;
    return id;
  }

  void await_ready(run::JobId) override {}
  void give_turn(run::JobId, int) override {}
  void release(run::JobId) override {}
  run::JobResult finish(run::JobId job) override { return results_.at(static_cast<std::size_t>(job)); }
  std::vector<int> live_ranks() const override { return ranks_; }
  Deadline deadline() const override { return Deadline::in(3600); }
  std::string cut_short() const override { return ""; }

  std::size_t jobs() const { return results_.size(); }

 private:
  static void send(LineStream& stream, const std::string& body) {
    stream.send(json::encode(Message{.body = body}));
    stream.flush(Deadline::in(30));
  }

  void work(const run::Job& job, Fd socket, Mailboxes& mail) const {
    worker::Channel channel(std::move(socket));
    try {
      const worker::SweepSpec spec = channel.spec(worker::kNcclWorker);
      HostCommunicator communicator(job, channel.assignment().index(), spec, mail, fault_);
      run_sweep(channel, spec, communicator);
      channel.send(Verb::done);
    } catch (const std::exception& error) {
      channel.send(Verb::failed, "", error.what());
    }
  }

  static void supervise(const run::Job& job, std::vector<LineStream>& streams,
                        std::vector<run::Member>& members) {
    std::vector<std::int64_t> at_barrier;
    for (std::size_t running = streams.size(); running > 0;) {
      std::vector<pollfd> readable;
      for (const LineStream& stream : streams)
        readable.push_back({stream.open() ? stream.fd() : -1, POLLIN, 0});
      poll(readable.data(), readable.size(), 1000);
      for (std::size_t i = 0; i < streams.size(); ++i) {
        streams[i].pump();
        while (const auto line = streams[i].take()) {
          const auto message = json::decode<Message>(*line);
          if (message.verb == Verb::step) members[i].step = json::decode<Step>(message.body);
          if (message.verb == Verb::record) job.on_record(members[i].rank, message.key, message.body);
          if (message.verb == Verb::hold) send(streams[i], "");
          if (message.verb == Verb::barrier) at_barrier.push_back(parse_int(message.body).value());
          if (message.verb == Verb::failed)
            std::tie(members[i].end, members[i].error.message) = std::pair(run::End::failed, message.body);
          if (message.verb == Verb::failed || message.verb == Verb::done) --running;
        }
      }
      if (at_barrier.empty() || at_barrier.size() < running) continue;
      for (LineStream& stream : streams) send(stream, std::to_string(std::ranges::min(at_barrier)));
      at_barrier.clear();
    }
  }

  std::vector<int> ranks_;
  PlantedFault fault_;
  std::vector<run::JobResult> results_;
};

}  // namespace colldiag::test
