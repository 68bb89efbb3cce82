// Runs a grid: one block at a time, each of its threads on a stack of its own, until that thread
// reaches a warp or block barrier. The order of blocks, warps and lanes changes with each launch.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "standin.h"

// Saves the callee-saved registers, and switches to another stack.
extern "C" void switchStack(void** from, void* to);
asm(R"(
  .text
  .type switchStack, @function
switchStack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");

namespace standin {

unsigned threadNumber, blockNumber, blockCount;
alignas(ARGUMENT_BYTES) char arguments[MAX_ARGUMENTS][ARGUMENT_BYTES];
bool flushesSubnormals = mode("flushing");

bool mode(const char* word) {
  const char* modes = getenv("STAND_IN");
  return modes != nullptr && strstr(modes, word) != nullptr;
}

namespace {

constexpr int LANES = 32;
constexpr int SAVED_REGISTERS = 6;

// The odd size spreads the stacks' tops over the cache.
constexpr size_t STACK_BYTES = 32 * 1024 + 192;

enum State { AT_WARP, AT_BLOCK, ENDED, FAULTED };

struct Thread {
  void* stack;
  State state;
  const void* site;
  uint64_t offered;
};

alignas(64) char stacks[BLOCK_THREADS][STACK_BYTES];
Thread threads[BLOCK_THREADS];
uint64_t exchanged[LANES];
void* scheduler;
const Kernel* running;
unsigned launches;

void pause(State state, const void* site) {
  Thread& self = threads[threadNumber];
  self.state = state;
  self.site = site;
  switchStack(&self.stack, scheduler);
}

void start() {
  running->run();
  pause(ENDED, nullptr);
}

bool report(const char* problem) {
  fprintf(stderr, "stand-in: %s, block %u, thread %u: %s\n", running->name, blockNumber,
          threadNumber, problem);
  return false;
}

bool together(const Thread& a, const Thread& b) { return a.state == b.state && a.site == b.site; }

// Runs a warp up to a barrier or its end.
bool runWarp(int warp, unsigned flip) {
  Thread* lanes = threads + warp * LANES;
  do {
    for (int turn = 0; turn < LANES; turn++) {
      threadNumber = warp * LANES + (turn ^ flip % LANES);
      switchStack(&scheduler, threads[threadNumber].stack);
      if (threads[threadNumber].state == FAULTED) {
        return false;
      }
    }
    for (int lane = 0; lane < LANES; lane++) {
      if (!together(lanes[lane], lanes[0])) {
        return report("the lanes of a warp are at different shuffles, votes or barriers");
      }
      exchanged[lane] = lanes[lane].offered;
    }
  } while (lanes[0].state == AT_WARP);
  return true;
}

bool runBlock(unsigned flip) {
  beginBlock();
  for (int i = 0; i < BLOCK_THREADS; i++) {
    // Where a call would have left the stack, less the address and the registers to pop.
    void** top = (void**)(stacks[i] + STACK_BYTES) - 2;
    top[0] = (void*)start;
    threads[i].stack = top - SAVED_REGISTERS;
  }
  constexpr int WARPS = BLOCK_THREADS / LANES;
  do {
    for (int turn = 0; turn < WARPS; turn++) {
      if (!runWarp(turn ^ flip % WARPS, flip)) {
        return false;
      }
    }
    for (int warp = 0; warp < WARPS; warp++) {
      if (!together(threads[warp * LANES], threads[0])) {
        return report("the warps of a block are at different barriers");
      }
    }
    passBarrier();
  } while (threads[0].state == AT_BLOCK);
  return true;
}

}  // namespace

bool runGrid(const Kernel& kernel, unsigned blocks, int device) {
  running = &kernel;
  blockCount = blocks;
  unsigned flip = launches++ * 11;
  beginLaunch(device);
  for (unsigned turn = 0; turn < blocks; turn++) {
    blockNumber = flip % 2 == 0 ? turn : blocks - 1 - turn;
    if (!runBlock(flip)) {
      return false;
    }
  }
  return true;
}

void barrier() { pause(AT_BLOCK, __builtin_return_address(0)); }

const uint64_t* exchange(uint64_t value) {
  threads[threadNumber].offered = value;
  pause(AT_WARP, __builtin_return_address(0));
  return exchanged;
}

void fault(const char* problem) {
  report(problem);
  pause(FAULTED, nullptr);
  abort();
}

}  // namespace standin
