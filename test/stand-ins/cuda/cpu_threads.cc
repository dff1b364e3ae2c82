// Runs a kernel's grid on one CPU thread. GPU threads that wait for each other run as coroutines.
#include "cpu_threads.h"

#include <ucontext.h>

#include <algorithm>
#include <thread>

namespace farbuf::cuda {
namespace {

constexpr size_t kStackBytes = 64 << 10;

struct Coroutine {
  enum { Running, AtBarrier, Finished } state;
  ucontext_t context;
};

struct Grid {
  const CpuKernel& kernel;
  const Arguments& arguments;
  int device;
  Place place;
  std::vector<std::shared_ptr<Range>> touched;
  std::vector<Coroutine> coroutines;
  ucontext_t scheduler;
  Result fault = kSuccess;
};

thread_local Grid* grid;

const Range& range_of(Address address, size_t bytes) {
  for (const auto& range : grid->touched) {
    if (range->holds(address, bytes)) return *range;
  }
  auto range = find_range(address, bytes);
  require(range != nullptr, kIllegalAddress);
  bool mapped = range->device < 0 || range->device == grid->device ||
                (range->sort == Range::Sort::Allocated && peer_access_enabled(grid->device, range->device));
  require(mapped, kIllegalAddress);
  return *grid->touched.emplace_back(range);
}

Coroutine& current() { return grid->coroutines.at(grid->place.thread.x); }

void run_coroutine() {
  grid->fault = entry([] { grid->kernel.run_thread(grid->arguments); });
  current().state = Coroutine::Finished;
}

void prepare(Coroutine& coroutine, char* stack) {
  coroutine.state = Coroutine::Running;
  ::getcontext(&coroutine.context);
  coroutine.context.uc_stack = {stack, 0, kStackBytes};
  coroutine.context.uc_link = &grid->scheduler;
  ::makecontext(&coroutine.context, run_coroutine, 0);
}

void run_block_together() {
  auto& all = grid->coroutines;
  all.resize(grid->place.threads.x);
  std::unique_ptr<char[]> stacks(new char[all.size() * kStackBytes]);
  for (size_t i = 0; i < all.size(); i++) prepare(all[i], &stacks[i * kStackBytes]);
  auto any = [&](auto state) { return std::ranges::find(all, state, &Coroutine::state) != all.end(); };
  do {
    for (unsigned& thread = grid->place.thread.x = grid->place.threads.x; thread-- > 0;) {
      if (all[thread].state == Coroutine::Running) ::swapcontext(&grid->scheduler, &all[thread].context);
      require(grid->fault == kSuccess, grid->fault);
    }
    if (any(Coroutine::Running)) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
      continue;
    }
    for (Coroutine& each : all) {
      if (each.state == Coroutine::AtBarrier) each.state = Coroutine::Running;
    }
  } while (any(Coroutine::Running));
}

}  // namespace

const Place& place() { return grid->place; }

void* reach(Address address, size_t bytes, size_t alignment) {
  require(address % alignment == 0, kMisalignedAddress);
  return range_of(address, bytes).contents_at(address);
}

void let_others_run() { ::swapcontext(&current().context, &grid->scheduler); }

void wait_at_barrier() {
  current().state = Coroutine::AtBarrier;
  let_others_run();
}

void run_grid(const CpuKernel& kernel, int device, unsigned blocks, unsigned threads, const Arguments& arguments) {
  Grid running{kernel, arguments, device, {{}, {}, {threads}, {blocks}}};
  grid = &running;
  Place& place = running.place;
  for (place.block.x = blocks; place.block.x-- > 0;) {
    if (kernel.together) {
      run_block_together();
      continue;
    }
    for (place.thread.x = threads; place.thread.x-- > 0;) kernel.run_thread(arguments);
  }
  grid = nullptr;
}

}  // namespace farbuf::cuda
