/// Listing, opening and querying adapters, and their asynchronous events.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <filesystem>
#include <vector>

#include "completions.hpp"
#include "queue_pair.hpp"

#undef ibv_get_device_list
#undef ibv_query_port

namespace fake_verbs {
namespace {

constexpr int kGidTableLength = 256;

struct Context : ibv_context {
  std::mutex events_mutex;
  std::condition_variable raised;
  std::deque<ibv_async_event> events;
  bool was_active = false;
};

/// Those that have a file in /dev/infiniband and this library's one provider, in the kernel's order.
std::vector<ibv_device> find_devices() {
  std::vector<ibv_device> devices;
  std::error_code none_given;
  for (const auto& file : std::filesystem::directory_iterator("/dev/infiniband", none_given)) {
    const std::string node = file.path().filename();
    const std::string name = first_line("/sys/class/infiniband_verbs/" + node + "/ibdev");
    if (!name.starts_with("mlx5")) continue;
    ibv_device& device = devices.emplace_back(ibv_device{.node_type = IBV_NODE_CA});
    name.copy(device.name, sizeof device.name - 1);
    node.copy(device.dev_name, sizeof device.dev_name - 1);
  }
  std::sort(devices.begin(), devices.end(),
            [](const ibv_device& a, const ibv_device& b) { return strverscmp(a.dev_name, b.dev_name) < 0; });
  return devices;
}

/// The rate as lanes of 25 Gb/s.
std::uint8_t width_code(int gbps) {
  return gbps <= 25 ? 1 : gbps <= 50 ? 16 : gbps <= 100 ? 2 : 4;
}

}  // namespace

void raise_event(ibv_context* context, const ibv_async_event& event) {
  auto& own = *static_cast<Context*>(context);
  const std::scoped_lock lock(own.events_mutex);
  own.events.push_back(event);
  own.raised.notify_one();
}

}  // namespace fake_verbs

using namespace fake_verbs;

extern "C" {

int ibv_fork_init() {
  return 0;  // no page is pinned, so a fork harms none
}

ibv_device** ibv_get_device_list(int* num_devices) {
  static auto* const devices = new std::vector(find_devices());
  auto** const list = new ibv_device* [devices->size() + 1] {};
  for (std::size_t i = 0; i < devices->size(); ++i) list[i] = &(*devices)[i];
  if (num_devices != nullptr) *num_devices = static_cast<int>(devices->size());
  return list;
}

void ibv_free_device_list(ibv_device** list) {
  delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) {
  return device->name;
}

ibv_context* ibv_open_device(ibv_device* device) {
  // The profiler plugin and `attach` know a process's adapters by these descriptors.
  const int node = open((std::string("/dev/infiniband/") + device->dev_name).c_str(), O_RDWR | O_CLOEXEC);
  if (node < 0) return nullptr;
  auto* const context =
      new Context{{.device = device, .cmd_fd = node, .async_fd = -1, .num_comp_vectors = 1}};
  context->was_active = Adapter(context).is_active();
  context->ops.poll_cq = [](ibv_cq* queue, int most, ibv_wc* done) {
    return static_cast<Completions*>(queue)->poll({done, static_cast<std::size_t>(most)});
  };
  context->ops.post_send = post_list<ibv_send_wr>;
  context->ops.post_recv = post_list<ibv_recv_wr>;
  return context;
}

int ibv_close_device(ibv_context* context) {
  close(context->cmd_fd);
  delete static_cast<Context*>(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const std::uint64_t guid = htobe64(static_cast<std::uint64_t>(Adapter(context).lid()));
  *device_attr = {.node_guid = guid,
                  .sys_image_guid = guid,
                  .max_mr_size = UINT64_MAX,
                  .max_qp = 1 << 17,
                  .max_qp_wr = 1 << 15,
                  .max_sge = 30,
                  .max_cq = 1 << 17,
                  .max_cqe = 1 << 22,
                  .max_qp_rd_atom = 16,
                  .max_qp_init_rd_atom = 16,
                  .max_pkeys = 1,
                  .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  constexpr std::uint8_t kLanesOf25Gbps = 32;
  if (port_num != 1) return EINVAL;
  const Adapter adapter(context);
  // The caller's structure may be older and shorter than this header's.
  auto& port = *reinterpret_cast<ibv_port_attr*>(port_attr);
  port.state = static_cast<ibv_port_state>(std::stoi(adapter.attribute("ports/1/state")));
  port.max_mtu = port.active_mtu = IBV_MTU_4096;
  port.gid_tbl_len = kGidTableLength;
  port.max_msg_sz = 1 << 30;
  port.pkey_tbl_len = 1;
  port.lid = static_cast<std::uint16_t>(adapter.is_roce() ? 0 : adapter.lid());
  port.active_width = width_code(std::stoi(adapter.attribute("ports/1/rate")));
  port.active_speed = kLanesOf25Gbps;
  port.link_layer = adapter.is_roce() ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  if (port_num != 1 || index < 0 || index >= kGidTableLength) return -1;
  *gid = Adapter(context).gid(index);
  return 0;
}

int ibv_query_pkey(ibv_context*, std::uint8_t port_num, int index, __be16* pkey) {
  if (port_num != 1 || index != 0) return -1;
  *pkey = 0xffff;  // a full member of the default partition
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  auto& own = *static_cast<Context*>(context);
  std::unique_lock lock(own.events_mutex);
  while (own.events.empty()) {
    own.raised.wait_for(lock, std::chrono::milliseconds(100));
    if (Adapter(context).is_active() == own.was_active) continue;
    own.was_active = !own.was_active;
    own.events.push_back({{.port_num = 1}, own.was_active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR});
  }
  *event = own.events.front();
  own.events.pop_front();
  return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_QP_ACCESS_ERR)
    static_cast<QueuePair*>(event->element.qp)->acknowledge_event();
}

const char* ibv_event_type_str(ibv_event_type event) {
  return event == IBV_EVENT_PORT_ACTIVE     ? "port active"
         : event == IBV_EVENT_PORT_ERR      ? "port error"
         : event == IBV_EVENT_QP_ACCESS_ERR ? "local access violation work queue error"
                                            : "unknown";
}

}  // extern "C"
