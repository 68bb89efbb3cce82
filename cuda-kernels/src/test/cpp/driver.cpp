// The driver's entry points that gradwire calls, for two small devices, and the tests' controls.
//
// Options in the variable STAND_IN: `no-device`, `old` (a driver for CUDA 11), `flushing`
// (arithmetic that drops subnormals), and `host-memory` (any host address counts as device 0's).
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "standin.h"

using namespace standin;

namespace {

enum Code {
  OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201,
  INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, ILLEGAL_ADDRESS = 700
};

constexpr int DEVICES = 2;
constexpr long long DEVICE_BYTES = 8LL << 30;

// A queued task returns false if it cannot run yet.
struct Stream {
  int device;
  bool blocking;
  std::deque<std::function<bool()>> work;
  long long done = 0;
};

// A point in a stream.
struct Mark {
  std::shared_ptr<Stream> stream;
  long long place;
};

struct Event {
  int device;
  std::vector<Mark> marks;
  bool asked;
};

std::recursive_mutex lock;
thread_local std::vector<int> contexts;
int contextHandles[DEVICES];
std::map<void*, std::shared_ptr<Stream>> streams;
std::shared_ptr<Stream> legacy[DEVICES] = {std::make_shared<Stream>(Stream{0, true, {}}),
                                           std::make_shared<Stream>(Stream{1, true, {}})};
std::set<Event*> events;
std::map<char*, size_t> pinned;
bool faulted, held, blasWorks;
long long busBytes, allocations, downloads, products, processors = 3, limit = DEVICE_BYTES;

#define LOCKED std::lock_guard<std::recursive_mutex> guard(lock)
#define IN_CONTEXT                              \
  LOCKED;                                       \
  if (contexts.empty()) return INVALID_CONTEXT; \
  if (faulted) return ILLEGAL_ADDRESS

std::shared_ptr<Stream> streamOf(void* handle) {
  if ((uintptr_t)handle <= 1) {
    return legacy[contexts.back()];
  }
  auto found = streams.find(handle);
  return found != streams.end() && found->second->device == contexts.back() ? found->second : nullptr;
}

Mark endOf(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->done + (long long)stream->work.size()};
}

bool reach(const std::vector<Mark>& marks) {
  for (const Mark& mark : marks) {
    for (Stream& stream = *mark.stream; stream.done < mark.place; stream.done++) {
      if (!faulted && !stream.work.front()()) {
        return false;
      }
      stream.work.pop_front();
    }
  }
  return true;
}

int enqueue(void* handle, std::function<bool()> work) {
  auto stream = streamOf(handle);
  if (!stream) {
    return INVALID_HANDLE;
  }
  stream->work.push_back(std::move(work));
  return OK;
}

bool isOnDevice(const char* at, size_t bytes) {
  return allocationOf(at, bytes) != nullptr || mode("host-memory");
}

bool isPinned(const char* at, size_t bytes) {
  auto after = pinned.upper_bound((char*)at);
  return after != pinned.begin() && (--after, at + bytes <= after->first + after->second);
}

using Check = bool (*)(const char*, size_t);

// The memory must be allocated both now and when the copy runs.
int copy(char* to, Check isTarget, const char* from, Check isSource, size_t bytes, void* stream) {
  auto valid = [=] { return isTarget(to, bytes) && isSource(from, bytes); };
  if (!valid()) {
    return INVALID_VALUE;
  }
  return enqueue(stream, [=] {
    if (valid()) {
      memcpy(to, from, bytes);
      busBytes += isTarget == isSource ? 0 : bytes;
      if (Allocation* source = allocationOf(from, bytes)) {
        source->bytesRead += bytes;
      }
    } else {
      faulted = fprintf(stderr, "stand-in: memory was freed before its copy ran\n");
    }
    return true;
  });
}

}  // namespace

EXPORT int cuInit(unsigned) { return mode("no-device") ? NO_DEVICE : OK; }
EXPORT int cuDriverGetVersion(int* version) { return *version = mode("old") ? 11080 : 12000, OK; }
EXPORT int cuDeviceGetCount(int* count) { return *count = DEVICES, OK; }
EXPORT int cuDeviceGet(int* device, int number) { return *device = number, OK; }
EXPORT int cuDeviceGetName(char* name, int room, int) { return snprintf(name, room, "stand-in"), OK; }
EXPORT int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = DEVICE_BYTES, OK; }

EXPORT int cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int PROCESSORS = 16, MAJOR = 75, MINOR = 76;
  *value = attribute == PROCESSORS ? processors : attribute == MAJOR ? 7 : 5;
  return attribute == PROCESSORS || attribute == MAJOR || attribute == MINOR ? OK : INVALID_VALUE;
}

EXPORT int cuDevicePrimaryCtxRetain(int** context, int device) {
  return *context = contextHandles + device, OK;
}

EXPORT int cuCtxPushCurrent_v2(int* context) { return contexts.push_back(context - contextHandles), OK; }

EXPORT int cuCtxPopCurrent_v2(int** context) {
  if (contexts.empty()) {
    return INVALID_CONTEXT;
  }
  *context = contextHandles + contexts.back();
  return contexts.pop_back(), OK;
}

EXPORT int cuModuleLoadData(std::string** module, const char* ptx) {
  IN_CONTEXT;
  return *module = new std::string(ptx), OK;
}

EXPORT int cuModuleGetFunction(const Kernel** function, std::string* module, const char* name) {
  IN_CONTEXT;
  for (*function = KERNELS; (*function)->name != nullptr; ++*function) {
    if (strcmp((*function)->name, name) == 0) {
      return module->find(std::string(".entry ") + name + "(") == std::string::npos ? NOT_FOUND : OK;
    }
  }
  return NOT_FOUND;
}

EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, void*, int, size_t) {
  IN_CONTEXT;
  return *blocks = 1, OK;
}

EXPORT int cuLaunchKernel(const Kernel* kernel, unsigned blocks, unsigned gridY, unsigned gridZ,
                          unsigned threads, unsigned blockY, unsigned blockZ, unsigned shared,
                          void* stream, void** parameters, void** extra) {
  IN_CONTEXT;
  if (blocks == 0 || threads != BLOCK_THREADS || gridY * gridZ * blockY * blockZ != 1 || shared || extra) {
    return INVALID_VALUE;
  }
  std::string values(sizeof(arguments), 0);
  for (int i = 0; kernel->sizes[i] != 0; i++) {
    memcpy(&values[i * ARGUMENT_BYTES], parameters[i], kernel->sizes[i]);
  }
  int device = contexts.back();
  return enqueue(stream, [=] {
    memcpy(arguments, values.data(), sizeof(arguments));
    faulted = !runGrid(*kernel, blocks, device);
    return true;
  });
}

EXPORT int cuMemAlloc_v2(char** address, size_t bytes) {
  IN_CONTEXT;
  allocations++;
  *address = bytesAllocated + (long long)bytes > limit ? nullptr : allocate(bytes, contexts.back());
  return bytes == 0 ? INVALID_VALUE : *address ? OK : OUT_OF_MEMORY;
}

EXPORT int cuMemFree_v2(char* address) {
  IN_CONTEXT;
  return release(address) ? OK : INVALID_VALUE;
}

EXPORT int cuMemGetInfo_v2(size_t* free, size_t* total) {
  IN_CONTEXT;
  return *free = limit > bytesAllocated ? limit - bytesAllocated : 0, *total = limit, OK;
}

EXPORT int cuMemHostAlloc(char** address, size_t bytes, unsigned) {
  IN_CONTEXT;
  return pinned[*address = (char*)malloc(bytes)] = bytes, OK;
}

EXPORT int cuMemFreeHost(char* address) {
  IN_CONTEXT;
  return pinned.erase(address) ? (free(address), OK) : INVALID_VALUE;
}

EXPORT int cuPointerGetAttribute(int* value, int attribute, char* address) {
  IN_CONTEXT;
  constexpr int MEMORY_TYPE = 2, ORDINAL = 9, ON_HOST = 1, ON_DEVICE = 2;
  Allocation* allocation = allocationOf(address, 1);
  bool onDevice = isOnDevice(address, 1);
  if ((!onDevice && !isPinned(address, 1)) || (attribute != MEMORY_TYPE && attribute != ORDINAL)) {
    return INVALID_VALUE;
  }
  *value = attribute == MEMORY_TYPE ? (onDevice ? ON_DEVICE : ON_HOST) : allocation ? allocation->device : 0;
  return OK;
}

EXPORT int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes, void* stream) {
  IN_CONTEXT;
  return copy(to, isOnDevice, from, isPinned, bytes, stream);
}

// Every second download runs at once, since one that runs too early can also expose a bug.
EXPORT int cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes, void* stream) {
  IN_CONTEXT;
  int code = copy(to, isPinned, from, isOnDevice, bytes, stream);
  if (code == OK && downloads++ % 2 == 0) {
    reach({endOf(streamOf(stream))});
  }
  return code;
}

EXPORT int cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, void* stream) {
  IN_CONTEXT;
  return copy(to, isOnDevice, from, isOnDevice, bytes, stream);
}

EXPORT int cuMemsetD8Async(char* to, unsigned char value, size_t bytes, void* stream) {
  IN_CONTEXT;
  auto fill = [=] { return memset(to, value, bytes) != nullptr; };
  return isOnDevice(to, bytes) ? enqueue(stream, fill) : INVALID_VALUE;
}

EXPORT int cuStreamCreate(void** handle, unsigned flags) {
  IN_CONTEXT;
  auto stream = std::make_shared<Stream>(Stream{contexts.back(), flags == 0, {}});
  return streams[*handle = stream.get()] = stream, OK;
}

EXPORT int cuStreamDestroy_v2(void* handle) {
  IN_CONTEXT;
  return streams.erase(handle) ? OK : INVALID_HANDLE;
}

EXPORT int cuEventCreate(Event** event, unsigned) {
  IN_CONTEXT;
  return events.insert(*event = new Event{contexts.back(), {}, false}), OK;
}

EXPORT int cuEventDestroy_v2(Event* event) {
  IN_CONTEXT;
  return events.erase(event) ? (delete event, OK) : INVALID_HANDLE;
}

EXPORT int cuEventRecord(Event* event, void* handle) {
  IN_CONTEXT;
  auto stream = streamOf(handle);
  if (!stream || !events.count(event) || event->device != stream->device) {
    return INVALID_HANDLE;
  }
  *event = {event->device, {endOf(stream)}, false};
  for (auto& [unused, other] : streams) {
    if (stream == legacy[other->device] && other->blocking) {
      event->marks.push_back(endOf(other));
    }
  }
  return OK;
}

EXPORT int cuStreamWaitEvent(void* stream, Event* event, unsigned) {
  IN_CONTEXT;
  return enqueue(stream, [marks = event->marks] { return reach(marks); });
}

// The first query always reports that the event is not ready.
EXPORT int cuEventQuery(Event* event) {
  IN_CONTEXT;
  bool ready = event->asked && reach(event->marks);
  event->asked = true;
  return faulted ? ILLEGAL_ADDRESS : ready ? OK : NOT_READY;
}

// For cublas.cpp.
EXPORT bool standInBlasWorks() { return blasWorks; }
EXPORT bool standInIsOnDevice(const void* at, size_t bytes) {
  LOCKED;
  return isOnDevice((const char*)at, bytes);
}
EXPORT int standInEnqueueProduct(void* stream, const std::function<bool()>& work) {
  IN_CONTEXT;
  return products++, enqueue(stream, work);
}

// The native methods of StandIn.java.
#define CONTROL(name, ...) \
  EXPORT long long Java_io_gradwire_cuda_internal_StandIn_##name(void*, void*, ##__VA_ARGS__)

CONTROL(busBytes) { LOCKED; return busBytes; }
CONTROL(allocations) { LOCKED; return allocations; }
CONTROL(deviceBytes) { LOCKED; return bytesAllocated; }
CONTROL(handles) { LOCKED; return streams.size() + events.size() + pinned.size(); }
CONTROL(blasProducts) { LOCKED; return products; }
CONTROL(contextDepth) { return contexts.size(); }
CONTROL(bytesRead, char* address) { LOCKED; return allocationOf(address, 1)->bytesRead; }
CONTROL(setProcessors, long long count) { LOCKED; return processors = count; }
CONTROL(limitMemory, long long bytes) { LOCKED; return limit = bytes < 0 ? DEVICE_BYTES : bytes; }
CONTROL(enableBlas, unsigned char on) { LOCKED; return blasWorks = on; }
CONTROL(release) { LOCKED; return held = false; }

CONTROL(hold, void* stream) {
  LOCKED;
  held = true;
  streams.at(stream)->work.push_back([] { return !held; });
  return 0;
}
