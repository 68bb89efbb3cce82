// A stand-in for NVIDIA's driver, for tests alone. It runs the kernels' CUDA C on the CPU, and is
// stricter than a GPU: races, stray accesses and divergent warps are faults, and a stream's work
// waits until something depends on it. It tests neither the PTX nor speed.
#pragma once

#include <cstddef>
#include <cstdint>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace standin {

constexpr int BLOCK_THREADS = 256;
constexpr int MAX_ARGUMENTS = 12;
constexpr int ARGUMENT_BYTES = 32;

// Whether the variable STAND_IN contains an option.
bool mode(const char* word);

// kernels.cpp
struct Kernel {
  const char* name;
  void (*run)();
  int sizes[MAX_ARGUMENTS + 1];  // Parameter sizes, terminated by 0.
};
extern const Kernel KERNELS[];  // Ends with an entry that has no name.

// threads.cpp
extern unsigned threadNumber, blockNumber, blockCount;
extern char arguments[MAX_ARGUMENTS][ARGUMENT_BYTES];
extern bool flushesSubnormals;
bool runGrid(const Kernel& kernel, unsigned blocks, int device);
void barrier();
const uint64_t* exchange(uint64_t value);  // Returns every lane's value.
[[noreturn]] void fault(const char* problem);

// memory.cpp
struct Allocation {
  char* start;
  size_t bytes;
  int device;
  long long bytesRead;
  struct Cell* cells;
};
char* allocate(size_t bytes, int device);
bool release(const void* start);
Allocation* allocationOf(const void* address, size_t bytes);
extern long long bytesAllocated;
void beginLaunch(int device);
void beginBlock();
void passBarrier();
void noteAtomic(const void* address, size_t bytes);

}  // namespace standin
