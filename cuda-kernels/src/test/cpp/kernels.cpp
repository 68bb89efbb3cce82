// The kernels' own sources, compiled so that every access to memory calls memory.cpp. The build
// writes sources.inc and entries.inc from what it finds in src/main/cuda.
#include <utility>

#include "simt.h"
#include "sources.inc"

namespace standin {

template <auto function>
struct Caller;

template <class... Parameters, void (*function)(Parameters...)>
struct Caller<function> {
  template <size_t... slots>
  static void call(std::index_sequence<slots...>) {
    function(*(Parameters*)arguments[slots]...);
  }

  static void run() { call(std::index_sequence_for<Parameters...>()); }

  static constexpr Kernel named(const char* name) { return {name, run, {sizeof(Parameters)...}}; }
};

#define ENTRY(name) Caller<name>::named(#name),

const Kernel KERNELS[] = {
#include "entries.inc"
    {}};

}  // namespace standin
