// Stands in for csrc/cuda/runtime/stream.cpp and module.cpp. As on a GPU, a call only queues its
// work.

#include <cstring>
#include <functional>
#include <list>

#include "cuda/runtime/bindings.h"
#include "fibers.h"

namespace emulator {
namespace {

using boxkernels::cuda::Grid;

// NaN as any floating-point type, and no valid pointer.
constexpr char kPoison = '\xff';

// Poisoned memory, between guards that show a write past either end.
class Buffer {
 public:
  explicit Buffer(size_t bytes) : memory_(bytes + 2 * kGuardBytes, kGuard), bytes_(bytes) {}

  char* data() { return memory_.data() + kGuardBytes; }
  void poison() { std::memset(data(), kPoison, bytes_); }
  void check(const char* name) {
    static const std::vector<char> intact(kGuardBytes, kGuard);
    if (std::memcmp(memory_.data(), intact.data(), kGuardBytes) ||
        std::memcmp(data() + bytes_, intact.data(), kGuardBytes)) {
      throw std::runtime_error(std::string("a write outside ") + name);
    }
  }

 private:
  static constexpr size_t kGuardBytes = 4096;
  static constexpr char kGuard = '\x7f';  // enormous, as a number
  std::vector<char> memory_;
  size_t bytes_;
};

struct Graph {
  std::vector<std::function<void(bool reversed)>> nodes;
  std::list<Buffer> workspaces;
  int64_t workspace_bytes = 0;

  void run(bool reversed) {
    for (Buffer& workspace : workspaces) workspace.poison();
    for (const auto& node : nodes) node(reversed);
    for (Buffer& workspace : workspaces) workspace.check("a workspace");
  }
};

Graph queued;
int multiprocessors = 1;

void run_grid(Entry entry, const void* argument, Grid grid, int threads, bool reversed) {
  Buffer shared(grid.shared_bytes);
  shared_memory = shared.data();
  gridDim = {unsigned(grid.x), unsigned(grid.y)};
  const int64_t blocks = int64_t{grid.x} * grid.y;
  for (int64_t turn = 0; turn < blocks; ++turn) {
    const int64_t block = reversed ? blocks - 1 - turn : turn;
    blockIdx = {unsigned(block % grid.x), unsigned(block / grid.x)};
    shared.poison();
    run_block(entry, argument, threads, reversed);
  }
  shared.check("shared memory");
}

}  // namespace
}  // namespace emulator

namespace boxkernels::cuda {

using emulator::queued;

struct Stream::State {};

Stream::Stream(const py::handle&) {}
Stream::~Stream() = default;

int Stream::multiprocessors() const { return emulator::multiprocessors; }

int Stream::resident_blocks(const void*, int, int) const { return 12 * multiprocessors(); }

void* Stream::allocate(int64_t bytes) {
  queued.workspace_bytes += bytes;
  return queued.workspaces.emplace_back(bytes).data();
}

void Stream::clear(void* memory, int64_t bytes) {
  queued.nodes.push_back([=](bool) { std::memset(memory, 0, bytes); });
}

void Stream::launch(const void* entry_point, Grid grid, int threads, const void* argument,
                    size_t bytes) {
  if (grid.x < 1 || grid.y < 1 || grid.y > 65535 || grid.shared_bytes > kMaxSharedBytes) {
    throw std::runtime_error("invalid launch configuration");
  }
  const auto entry = reinterpret_cast<emulator::Entry>(const_cast<void*>(entry_point));
  const char* const first = static_cast<const char*>(argument);
  queued.nodes.push_back([=, copy = std::vector<char>(first, first + bytes)](bool reversed) {
    emulator::run_grid(entry, copy.data(), grid, threads, reversed);
  });
}

}  // namespace boxkernels::cuda

PYBIND11_MODULE(_emulated, module) {
  using emulator::Graph;
  boxkernels::cuda::define_kernels(module);
  pybind11::class_<Graph>(module, "Graph")
      .def("run", &Graph::run)
      .def("__len__", [](const Graph& graph) { return graph.nodes.size(); })
      .def_readonly("workspace_bytes", &Graph::workspace_bytes);
  module.def("take_queued", [] { return std::exchange(emulator::queued, {}); });
  module.def("set_multiprocessors", [](int count) { emulator::multiprocessors = count; });
}
