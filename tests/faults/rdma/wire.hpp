#pragma once

/// How a request reaches another queue pair: over a Unix socket that is named after its number, in a folder
/// that all hosts share. Each request has a connection of its own.

#include <cstdint>
#include <functional>

#include "adapter.hpp"
#include "memory.hpp"

namespace fake_verbs {

/// A queue pair's connection, as its own end has it.
struct Path {
  int fabric = 0;
  Address source{};
  Address destination{};
  std::uint32_t source_number = 0;
  std::uint32_t destination_number = 0;
};

struct Header {
  Path path;
  ibv_wr_opcode opcode = IBV_WR_SEND;
  ibv_sge remote{};  ///< what an RDMA request reads or writes
  std::uint32_t immediate = 0;
};

enum class Answer : std::uint64_t { done, lost, lost_silently, no_receive, no_access, invalid };

struct Request {
  Header header;
  Bytes bytes;
};

struct Reply {
  Answer answer = Answer::lost;
  Bytes bytes;
};

class Wire {
 public:
  using Respond = std::function<void(const Reply&)>;

  /// Takes a free number. Throws std::system_error.
  Wire();
  Wire(const Wire&) = delete;
  ~Wire();

  std::uint32_t number() const { return number_; }

  /// Answer::lost if no queue pair has that number, or its process ends.
  Reply ask(const Request& request) const;

  /// Takes one request after another, until stop().
  void serve(const std::function<void(const Request&, const Respond&)>& handle) const;

  /// Ends every wait in ask() and serve().
  void stop() const;

 private:
  bool await(int socket, short event) const;
  bool transfer(int socket, short direction, const void* data, std::size_t size) const;
  template <class Head>
  bool write(int socket, const Head& head, const Bytes& bytes) const;
  template <class Head>
  bool read(int socket, Head& head, Bytes& bytes) const;

  int listener_;
  int stopped_;
  std::uint32_t number_ = 0;
};

}  // namespace fake_verbs
