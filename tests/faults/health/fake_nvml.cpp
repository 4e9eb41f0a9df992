// A stand-in for libnvidia-ml.so.1 with two H100s. GPU 0 is always healthy. FAKE_NVML lists, with commas,
// what is wrong with GPU 1:
//   uncorrectable, corrected, corrected-storm, pending-remap, remap-failed, retired-pages, hot, power-capped,
//   pcie-noise, nvlink-noise, old-link-errors, busy, hidden-user, prohibited, mig, no-fabric, pascal,
//   lost, lost-later, no-handle, xid=NUMBER, unsupported (every query), hang=FUNCTION (longer than a test
//   waits)

#include <nvml.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>

struct nvmlDevice_st {
  unsigned index;
  std::atomic<unsigned> readings{0};  ///< how often its counters have been read
};

struct nvmlEventSet_st {
  int pending_xid = 0;
};

namespace {

std::array<nvmlDevice_st, 2> devices{{{0}, {1}}};

const std::string& scenario() {
  static const char* const value = std::getenv("FAKE_NVML");
  static const std::string text = std::string(",") + (value == nullptr ? "" : value) + ",";
  return text;
}

bool has(nvmlDevice_t device, const std::string& fault) {
  return device->index == 1 && scenario().find("," + fault + ",") != std::string::npos;
}

/// Whether this is the reading after the load.
bool later(nvmlDevice_t device) {
  return device->readings > 1;
}

void maybe_hang(nvmlDevice_t device, const char* function) {
  if (has(device, std::string("hang=") + function)) std::this_thread::sleep_for(std::chrono::minutes(10));
}

/// What every query does first.
nvmlReturn_t admit(nvmlDevice_t device, const char* function) {
  maybe_hang(device, function);
  if (has(device, "lost") || (has(device, "lost-later") && later(device))) return NVML_ERROR_GPU_IS_LOST;
  return has(device, "unsupported") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

template <class T, class Value>
nvmlReturn_t answer(nvmlDevice_t device, const char* function, T* out, Value value) {
  const nvmlReturn_t result = admit(device, function);
  if (result == NVML_SUCCESS) *out = static_cast<T>(value);
  return result;
}

nvmlReturn_t answer_text(nvmlDevice_t device, const char* function, char* out, unsigned size,
                         const std::string& text) {
  std::snprintf(out, size, "%s", text.c_str());
  return admit(device, function);
}

unsigned bus_of(nvmlDevice_t device) {
  return device->index == 0 ? 0x1b : 0x9d;
}

}  // namespace

extern "C" {

nvmlReturn_t nvmlInit_v2() {
  maybe_hang(&devices[1], __func__);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  return result == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Unknown Error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = devices.size();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  if (index >= devices.size()) return NVML_ERROR_INVALID_ARGUMENT;
  *device = &devices[index];
  if (has(*device, "no-handle")) return NVML_ERROR_UNKNOWN;
  return has(*device, "lost") ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  *pci = {.bus = bus_of(device)};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned size) {
  return answer_text(device, __func__, name, size, has(device, "pascal") ? "Tesla P100" : "NVIDIA H100");
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
  return answer_text(device, __func__, uuid, size, "GPU-fake-" + std::to_string(device->index));
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char* serial, unsigned size) {
  return answer_text(device, __func__, serial, size, "165000000000" + std::to_string(device->index));
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  *minor = 0;
  return answer(device, __func__, major, has(device, "pascal") ? 6 : 9);
}

nvmlReturn_t nvmlDeviceGetEccMode(nvmlDevice_t device, nvmlEnableState_t* current,
                                  nvmlEnableState_t* pending) {
  *pending = NVML_FEATURE_ENABLED;
  return answer(device, __func__, current, NVML_FEATURE_ENABLED);
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  *pending = NVML_DEVICE_MIG_DISABLE;
  return answer(device, __func__, current, has(device, "mig"));
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t* mode) {
  return answer(device, __func__, mode,
                has(device, "prohibited") ? NVML_COMPUTEMODE_PROHIBITED : NVML_COMPUTEMODE_DEFAULT);
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t* info) {
  info->status = NVML_SUCCESS;
  return answer(
      device, __func__, &info->state,
      has(device, "no-fabric") ? NVML_GPU_FABRIC_STATE_IN_PROGRESS : NVML_GPU_FABRIC_STATE_COMPLETED);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_v2_t* infos) {
  infos[0] = {.pid = 4194000, .usedGpuMemory = 3ULL << 30};
  return answer(device, __func__, count, has(device, "busy"));
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  // Utilisation lags, so an idle GPU still shows the last program's load.
  return answer(device, __func__, &utilization->gpu, 97);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  return answer(device, __func__, &memory->used, has(device, "hidden-user") ? 20ULL << 30 : 4ULL << 20);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t since, unsigned long long* count) {
  if (type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED) {
    const bool long_ago = since == NVML_AGGREGATE_ECC && has(device, "corrected");
    return answer(device, __func__, count, has(device, "uncorrectable") || long_ago ? 2 : 0);
  }
  if (since == NVML_VOLATILE_ECC) ++device->readings;
  if (has(device, "corrected-storm")) return answer(device, __func__, count, later(device) ? 5000 : 40);
  return answer(device, __func__, count, has(device, "corrected") ? 312 : 0);
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected, unsigned* uncorrected,
                                       unsigned* pending, unsigned* failed) {
  if (has(device, "retired-pages")) return NVML_ERROR_NOT_SUPPORTED;
  *corrected = 0;
  *pending = has(device, "pending-remap") ? 1 : 0;
  *failed = has(device, "remap-failed") ? 1 : 0;
  return answer(device, __func__, uncorrected, *pending != 0 || has(device, "corrected"));
}

nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t, unsigned* count,
                                       unsigned long long*) {
  const nvmlReturn_t result = answer(device, __func__, count, 31);
  return result == NVML_SUCCESS ? NVML_ERROR_INSUFFICIENT_SIZE : result;
}

nvmlReturn_t nvmlDeviceGetPcieReplayCounter(nvmlDevice_t device, unsigned* count) {
  const bool noisy = has(device, "old-link-errors") || (has(device, "pcie-noise") && later(device));
  return answer(device, __func__, count, noisy ? 900 : 0);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  const bool noisy = has(device, "old-link-errors") || (has(device, "nvlink-noise") && later(device));
  for (nvmlFieldValue_t* field = fields; field != fields + count; ++field) {
    const bool per_link = field->fieldId >= NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY &&
                          field->fieldId <= NVML_FI_DEV_NVLINK_ERROR_DL_CRC;
    const bool links = field->fieldId == NVML_FI_DEV_NVLINK_LINK_COUNT;
    field->nvmlReturn = per_link || links ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    field->value.ullVal = links ? 18 : 0;
    if (noisy && field->fieldId == NVML_FI_DEV_NVLINK_ERROR_DL_CRC && field->scopeId == 17)
      field->value.ullVal = 700;
  }
  return admit(device, __func__);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t, unsigned* celsius) {
  return answer(device, __func__, celsius, has(device, "hot") ? 93 : 35);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t, unsigned* mhz) {
  return answer(device, __func__, mhz, has(device, "hot") ? 345 : 1980);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long* reasons) {
  constexpr unsigned long long kHot =
      nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;
  const unsigned long long usual =
      has(device, "power-capped") ? nvmlClocksThrottleReasonSwPowerCap : nvmlClocksThrottleReasonGpuIdle;
  return answer(device, __func__, reasons, has(device, "hot") ? kHot : usual);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  *set = new nvmlEventSet_st;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  delete set;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long, nvmlEventSet_t set) {
  const std::size_t at = scenario().find(",xid=");
  if (device->index == 1 && at != std::string::npos) set->pending_xid = std::stoi(scenario().substr(at + 5));
  return admit(device, __func__);
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned) {
  if (set->pending_xid == 0) return NVML_ERROR_TIMEOUT;
  *event = {.device = &devices[1], .eventType = nvmlEventTypeXidCriticalError};
  event->eventData = static_cast<unsigned>(set->pending_xid);
  set->pending_xid = 0;
  return NVML_SUCCESS;
}
}
