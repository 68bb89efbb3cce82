// Device memory, and the check of every access that a kernel makes. g++ calls the hooks at the end,
// which are those of its sanitizers; their own libraries are not linked.
//
// Two accesses of one launch race if they are by different threads, touch the same byte, are not
// both reads or both atomic, and have no barrier of one block between them.
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "standin.h"

extern "C" char __start_simt_shared[], __stop_simt_shared[], __ehdr_start[], _end[];

namespace standin {

// The last access of a kind to a word. The clock ticks at each block and each barrier.
struct Stamp {
  uint32_t clock;
  uint16_t thread;
  uint8_t bytes;
};

enum Kind { READ, WRITE, ATOMIC };

struct Cell {
  Stamp last[3];
};

long long bytesAllocated;

namespace {

// Addresses are never reused, so every access to freed memory is caught.
constexpr size_t ARENA = size_t{1} << 38;
constexpr size_t PAGE = 1 << 14;
constexpr uint16_t SEVERAL = 0xffff;

void* reserve(size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
              -1, 0);
}

char* const arena = (char*)mmap(nullptr, ARENA, PROT_NONE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
Allocation** const pages = (Allocation**)reserve(ARENA / PAGE * sizeof(Allocation*));
const size_t sharedBytes = __stop_simt_shared - __start_simt_shared;
Cell* const sharedCells = (Cell*)reserve(sharedBytes / 4 * sizeof(Cell));
const bool seesHostMemory = mode("host-memory");
size_t arenaUsed;
uint32_t now = 1, launchStart, blockStart;
int launchDevice;

size_t pagesOf(size_t bytes) { return bytes / PAGE + 1; }

void check(Cell* cells, size_t offset, size_t bytes, Kind kind, bool shared) {
  uint32_t since = shared ? blockStart : launchStart;
  for (size_t end = offset + bytes; offset < end; offset = (offset | 3) + 1) {
    Cell& cell = cells[offset / 4];
    size_t count = end - offset < 4 ? end - offset : 4;
    uint8_t mine = ((1 << count) - 1) << offset % 4 & 15;
    auto isConcurrent = [&](Stamp stamp) {
      return stamp.clock >= since &&
             (stamp.clock < blockStart || (stamp.clock == now && stamp.thread != threadNumber));
    };
    for (int other : {READ, WRITE, ATOMIC}) {
      if ((other != kind || kind == WRITE) && isConcurrent(cell.last[other]) &&
          (cell.last[other].bytes & mine)) {
        fault(shared ? "a race in shared memory" : "a race in device memory");
      }
    }
    if (shared && kind != WRITE && cell.last[WRITE].clock < blockStart) {
      fault("shared memory is used before this block has written it");
    }
    Stamp& own = cell.last[kind];
    if (kind != WRITE && isConcurrent(own) && (own.bytes & mine)) {
      own.thread = SEVERAL;
      own.bytes &= mine;
    } else {
      own = {now, (uint16_t)threadNumber, mine};
    }
  }
}

inline void access(const void* address, size_t bytes, Kind kind) {
  const char* at = (const char*)address;
  if (at >= __ehdr_start && at < _end) {
    // Stacks, arguments and constants are in the library's own image too.
    if (at >= __start_simt_shared && at < __stop_simt_shared) {
      check(sharedCells, at - __start_simt_shared, bytes, kind, true);
    }
  } else if (Allocation* allocation = allocationOf(address, bytes)) {
    if (allocation->device != launchDevice) {
      fault("an access to another device's memory");
    }
    allocation->bytesRead += kind == READ ? bytes : 0;
    check(allocation->cells, at - allocation->start, bytes, kind, false);
  } else if (!seesHostMemory) {
    fault("an access outside every allocation");
  }
}

}  // namespace

char* allocate(size_t bytes, int device) {
  char* start = arena + arenaUsed;
  if (bytes >= ARENA - arenaUsed || mprotect(start, pagesOf(bytes) * PAGE, PROT_READ | PROT_WRITE)) {
    return nullptr;
  }
  // The fill pattern reads as NaN in a float, and as a huge value in a count.
  memset(start, 0xff, bytes);
  auto* allocation = new Allocation{start, bytes, device, 0, (Cell*)calloc(bytes / 4 + 1, sizeof(Cell))};
  for (size_t page = 0; page < pagesOf(bytes); page++) {
    pages[arenaUsed / PAGE + page] = allocation;
  }
  arenaUsed += pagesOf(bytes) * PAGE;
  bytesAllocated += bytes;
  return start;
}

bool release(const void* start) {
  Allocation* allocation = allocationOf(start, 1);
  if (allocation == nullptr || allocation->start != start) {
    return false;
  }
  size_t count = pagesOf(allocation->bytes);
  memset(pages + (allocation->start - arena) / PAGE, 0, count * sizeof(Allocation*));
  madvise(allocation->start, count * PAGE, MADV_DONTNEED);
  bytesAllocated -= allocation->bytes;
  free(allocation->cells);
  delete allocation;
  return true;
}

Allocation* allocationOf(const void* address, size_t bytes) {
  size_t offset = (uintptr_t)address - (uintptr_t)arena;
  Allocation* found = offset < ARENA ? pages[offset / PAGE] : nullptr;
  return found && (const char*)address + bytes <= found->start + found->bytes ? found : nullptr;
}

void beginLaunch(int device) {
  launchDevice = device;
  launchStart = ++now;
}

void beginBlock() { blockStart = ++now; }
void passBarrier() { now++; }
void noteAtomic(const void* address, size_t bytes) { access(address, bytes, ATOMIC); }

#define HOOKS(bytes)                                                        \
  extern "C" void __tsan_read##bytes(void* at) { access(at, bytes, READ); } \
  extern "C" void __tsan_write##bytes(void* at) { access(at, bytes, WRITE); }

HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

extern "C" {
void __tsan_init() {}
void __tsan_read_range(void* at, size_t bytes) { access(at, bytes, READ); }
void __tsan_write_range(void* at, size_t bytes) { access(at, bytes, WRITE); }
void __ubsan_handle_type_mismatch_v1(void*, void*) { fault("a misaligned access"); }
void __ubsan_handle_out_of_bounds(void*, void*) { fault("an index past an array's end"); }
void __ubsan_handle_shift_out_of_bounds(void*, void*, void*) { fault("a shift by too many bits"); }
}

}  // namespace standin
