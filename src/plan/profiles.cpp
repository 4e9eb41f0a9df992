#include "colldiag/plan/profiles.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "colldiag/base/files.hpp"
#include "colldiag/base/json.hpp"
#include "colldiag/base/text.hpp"

namespace colldiag::plan {
namespace {

const std::map<std::string, std::string_view>& built_in_profiles() {
  static const std::map<std::string, std::string_view> profiles{
#include "profiles.inc"
  };
  return profiles;
}

void refuse_unknown_keys(const json::Value& given, const json::Value& known, const std::string& path) {
  if (!given.is_object() || !known.is_object()) return;
  for (const auto& member : given.items()) {
    if (!known.contains(member.key())) {
      throw InputError(fmt::format("there is no key '{0}{1}'; did you mean '{0}{2}'?", path, member.key(),
                                   nearest_word(member.key(), json::detail::get_keys(known))));
    }
    refuse_unknown_keys(member.value(), known[member.key()], path + member.key() + ".");
  }
}

void lay_over(Profile& profile, std::string_view text) {
  json::Document given(text);
  json::Document known;
  json::write(known.root(), profile);
  refuse_unknown_keys(given.root(), known.root(), "");
  json::read(given.root(), profile);
}

void require_of_key(bool holds, const std::string& key, const char* rule) {
  if (!holds) throw InputError(fmt::format("'{}' {}", key, rule));
}

template <class T>
bool all_among(const std::vector<T>& values, const std::set<T>& allowed) {
  return std::all_of(values.begin(), values.end(), [&](T value) { return allowed.contains(value); });
}

template <class T>
bool all_different(const std::vector<T>& values) {
  return std::set(values.begin(), values.end()).size() == values.size();
}

void validate_sweep(const SweepSettings& sweep, const std::string& key) {
  require_of_key(sweep.min_size.bytes >= 8, key + ".min_size", "must be at least 8 bytes");
  require_of_key(sweep.max_size.bytes >= sweep.min_size.bytes, key + ".max_size",
                 "must not be less than min_size");
  require_of_key(sweep.factor >= 2, key + ".factor", "must be at least 2");
  require_of_key(sweep.iterations >= 1, key + ".iterations", "must be at least 1");
  require_of_key(sweep.warmups >= 0, key + ".warmups", "must not be negative");
  require_of_key(!sweep.datatypes.empty(), key + ".datatypes", "must not be empty");
  require_of_key(!sweep.reductions.empty(), key + ".reductions", "must not be empty");
  require_of_key(all_different(sweep.collectives), key + ".collectives", "must not name one twice");
}

void validate_profile(const Profile& profile) {
  require_of_key(profile.timeout.seconds > 0, "timeout", "must be more than 0");
  require_of_key(profile.start_timeout.seconds > 0, "start_timeout", "must be more than 0");
  require_of_key(profile.stall_timeout.seconds > 0, "stall_timeout", "must be more than 0");
  require_of_key(all_among(profile.transports, {Transport::p2p, Transport::shm, Transport::socket}) &&
                     all_different(profile.transports),
                 "transports", "may hold p2p, shm and socket, once each");
  require_of_key(profile.health.memory_share > 0 && profile.health.memory_share <= 1, "health.memory_share",
                 "must be more than 0 and at most 1");
  require_of_key(profile.health.nvml_timeout.seconds > 0, "health.nvml_timeout", "must be more than 0");
  require_of_key(profile.network.probe_timeout.seconds > 0, "network.probe_timeout", "must be more than 0");
  require_of_key(profile.network.slow_fraction >= 0 && profile.network.slow_fraction < 1,
                 "network.slow_fraction", "must be at least 0 and less than 1");
  require_of_key(profile.topology.peer_copy_size.bytes >= kKiB, "topology.peer_copy_size",
                 "must be at least 1K");
  require_of_key(profile.coverage.size.bytes >= kKiB, "coverage.size", "must be at least 1K");
  require_of_key(profile.coverage.allreduce_calls >= 0 && profile.coverage.allreduce_calls <= 100000,
                 "coverage.allreduce_calls", "must be from 0 to 100000");
  require_of_key(profile.coverage.split_channels >= 0 && profile.coverage.split_channels <= 32,
                 "coverage.split_channels", "must be from 0 to 32");
  require_of_key(all_different(profile.coverage.collectives) && all_different(profile.coverage.datatypes) &&
                     all_different(profile.coverage.reductions) && all_different(profile.coverage.modes),
                 "coverage", "must not name anything twice");
  validate_sweep(profile.nccl, "nccl");
  validate_sweep(profile.mpi, "mpi");
  require_of_key(!(profile.gpu ? profile.nccl : profile.mpi).collectives.empty(),
                 profile.gpu ? "nccl.collectives" : "mpi.collectives", "must not be empty");
  require_of_key(all_among(profile.mpi.collectives, {Collective::allreduce, Collective::broadcast}),
                 "mpi.collectives", "may hold allreduce and broadcast");
  require_of_key(
      all_among(profile.mpi.datatypes, {DataType::i32, DataType::i64, DataType::f32, DataType::f64}),
      "mpi.datatypes", "may hold int32, int64, float and double");
  require_of_key(
      all_among(profile.mpi.reductions, {Reduction::sum, Reduction::prod, Reduction::max, Reduction::min}),
      "mpi.reductions", "may hold sum, prod, max and min");
  require_of_key(profile.mpi.max_size.bytes <= kGiB, "mpi.max_size", "must not be more than 1GiB");
}

}  // namespace

std::vector<std::string> profile_names() {
  std::vector<std::string> names;
  for (const auto& [name, text] : built_in_profiles()) names.push_back(name);
  return names;
}

Profile load_profile(const std::string& name, const std::string& config_path) {
  const auto built_in = built_in_profiles().find(name);
  if (built_in == built_in_profiles().end()) {
    throw InputError(fmt::format("there is no profile '{}'; choose {}", name, join(profile_names(), ", ")));
  }
  Profile profile;
  lay_over(profile, built_in_profiles().at("quick"));
  lay_over(profile, built_in->second);
  if (!config_path.empty()) {
    const std::string text = read_input_file(config_path, kMiB);
    try {
      lay_over(profile, text);
      validate_profile(profile);
    } catch (const InputError& error) {
      throw InputError(fmt::format("in the config '{}': {}", config_path, error.what()));
    }
  }
  return profile;
}

void set_timeout(Profile& profile, double seconds) {
  profile.timeout.seconds = seconds;
  profile.start_timeout.seconds = std::min(profile.start_timeout.seconds, seconds / 2);
  profile.stall_timeout.seconds =
      std::min(profile.stall_timeout.seconds, std::max(seconds / 8, std::min(1.5, seconds / 3)));
}

}  // namespace colldiag::plan
