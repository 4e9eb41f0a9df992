#include "colldiag/logs/link_states.hpp"

#include <cstdlib>

#include "colldiag/base/text.hpp"

namespace colldiag::logs {
namespace {

constexpr int kLinesBetweenFields = 16;
constexpr std::size_t kLongestDeviceLine = 200;

void count_link(Values& gpu, std::size_t number, bool up) {
  gpu["up"] = std::to_string(parse_int(gpu["up"]).value_or(0) + (up ? 1 : 0));
  std::string& down = gpu["down"];
  if (!up && down.size() < kLongestDeviceLine) down += (down.empty() ? "" : ",") + std::to_string(number);
}

}  // namespace

void LinkStates::begin(Fact fact, const Line& line, Values values) {
  constexpr std::size_t kMaxDevices = 256;
  const bool was_stated =
      devices_.empty() || devices_.back().values.contains("up") || devices_.back().values.contains("state");
  if (!was_stated || devices_.size() == kMaxDevices) devices_.pop_back();
  devices_.push_back({fact, std::string(trim(line.text)), line.number, std::move(values)});
  lines_left_ = kLinesBetweenFields;
}

void LinkStates::read(const Line& line) {
  static const Pattern gpu(
      R"(^\s*(?:GPU (?P<gpu>\d{1,3}): (?P<model>.*) \(UUID: |gpuId (?P<gpu_2>\d{1,3}):\s*$))");
  static const Pattern adapter(
      R"(^\s*(?:CA '|hca_id:\s*|Infiniband device ')(?P<name>[\w-]+)(?:' port (?P<port>\d+))?)");
  --lines_left_;
  if (line.text.size() > kLongestDeviceLine) return;
  if (Values values; gpu.capture(line.text, values))
    return begin(Fact::nvlink_states, line, std::move(values));
  if (Values values; adapter.capture(line.text, values)) {
    adapter_ = values["name"];
    return begin(Fact::port_state, line, {{"port", adapter_ + ":" + value_of(values, "port", "1")}});
  }
  if (lines_left_ < 0) return;
  if (devices_.back().fact == Fact::port_state ? read_port_field(line) : read_nvlinks(line.text))
    lines_left_ = kLinesBetweenFields;
}

bool LinkStates::read_nvlinks(std::string_view text) {
  static const Pattern link(R"(^\s*Link (?P<number>\d{1,2}): (?:[\d.]+ GB/s|(?P<inactive><inactive>)))");
  static const Pattern row(R"(^\s*(?:[UDX_] )+[UDX_]?\s*$)");
  Values& gpu = devices_.back().values;
  if (Values values; link.capture(text, values)) {
    count_link(gpu, static_cast<std::size_t>(parse_int(values["number"]).value_or(0)),
               !values.contains("inactive"));
    return true;
  }
  if (contains(text, "all links are inActive")) gpu.insert({{"up", "0"}, {"down", "all"}});
  if (!gpu.contains("up") && row.found_in(text)) {
    const std::vector<std::string> marks = split(text, " \t");
    for (std::size_t i = 0; i < marks.size(); ++i) {
      if (marks[i] == "U" || marks[i] == "D") count_link(gpu, i, marks[i] == "U");
    }
  }
  return false;
}

bool LinkStates::read_port_field(const Line& line) {
  static const Pattern port(R"(^\s*Port:?\s+(\d+):?\s*$)");
  static const Pattern field(R"(^\s*(?P<key>[a-z_ ]+):\s*(?:\d: |PORT_)?(?P<value>\w+))");
  static const std::map<std::string, std::string> kFields{
      {"state", "state"},  {"physical state", "physical"}, {"phys state", "physical"}, {"base lid", "lid"},
      {"port_lid", "lid"}, {"link layer", "layer"},        {"link_layer", "layer"},    {"rate", "rate"}};
  if (const std::string number(port.first_group(line.text)); !number.empty()) {
    const std::string heading = devices_.back().heading;
    begin(Fact::port_state, {heading, line.number}, {{"port", adapter_ + ":" + number}});
    return true;
  }
  Values values;
  if (!field.capture(line.text, values)) return false;
  const auto name = kFields.find(to_lower(values["key"]));
  if (name == kFields.end()) return false;
  const std::string& value = values["value"];
  devices_.back().values.try_emplace(
      name->second, name->second == "lid" ? std::to_string(std::strtol(value.c_str(), nullptr, 0)) : value);
  return true;
}

std::vector<LinkStates::Device> LinkStates::finish() {
  std::erase_if(devices_, [](const Device& device) {
    return !device.values.contains("up") && !device.values.contains("state");
  });
  return std::move(devices_);
}

}  // namespace colldiag::logs
