#include "engine/copier.h"

#include <cstring>

#include "base/cpu.h"

namespace farbuf {
namespace {

// Copies run in slices. Each is sized to take about a millisecond, since a fence may have to wait for one to finish.
constexpr uint64_t kHostSlice = FARBUF_STAGING_BYTES;
constexpr uint64_t kDeviceSlice = uint64_t{1} << 30;

// CPU copies up to this size run on the calling thread, since waking another thread would cost more than the copy.
constexpr uint64_t kInlineBytes = 128 << 10;

// Copies of this size or more bypass the CPU's caches, since the data would not fit there.
constexpr uint64_t kUncachedBytes = 32 << 20;

// Returns the function table of a provider (`to`'s or `from`'s) that can do the copy directly, or null if neither can.
const farbuf_memory* device_for(const Memory& from, const Memory& to) {
  if (!from.table() || !to.table()) return nullptr;
  for (auto [side, other] : {std::pair{to.table(), from.table()}, std::pair{from.table(), to.table()}}) {
    if (side->copy && side->reaches && side->reaches(side->self, other)) return side;
  }
  return nullptr;
}

template <typename Copy>
void copy_by_cpu(farbuf_span from, farbuf_span to, Copy copy) {
  farbuf_extent source{}, target{};
  while ((source.length || farbuf_span_next(&from, &source)) && (target.length || farbuf_span_next(&to, &target))) {
    uint64_t step = std::min(source.length, target.length);
    copy(pointer_to(target.address), pointer_to(source.address), step);
    source = {source.address + step, source.length - step};
    target = {target.address + step, target.length - step};
  }
}

void copy_reached(const Layout& from, const Layout& to, uint64_t position, uint64_t length) {
  bool writing = from.memory().cpu_reachable();
  (writing ? from : to).each_piece(position, length, [&](const RegionPtr&, uint64_t address, uint64_t size) {
    if (writing) {
      to.memory().write(to, position, size, pointer_to(address));
    } else {
      from.memory().read(from, position, size, pointer_to(address));
    }
    position += size;
  });
}

void checksum_by_cpu(farbuf_span rest, uint32_t* sums) {
  while (rest.length > 0) {
    farbuf_span block{rest.runs, rest.position, std::min<uint64_t>(rest.length, FARBUF_CHECKSUM_BLOCK)};
    farbuf_span_skip(&rest, block.length);
    uint32_t sum = 0;
    for (farbuf_extent extent; farbuf_span_next(&block, &extent);)
      sum = crc32c(sum, pointer_to(extent.address), extent.length);
    *sums++ = sum;
  }
}

}  // namespace

CopyMethod copy_method(const Memory& from, const Memory& to) {
  if (from.cpu_reachable() && to.cpu_reachable()) return CopyMethod::Cpu;
  if (from.reaches(to) || to.reaches(from)) return CopyMethod::Reached;
  return device_for(from, to) ? CopyMethod::Device : CopyMethod::Staged;
}

void copy_directly(const Layout& from, const Layout& to, uint64_t position, uint64_t length) {
  farbuf_span source = from.span(position, length), target = to.span(position, length);
  if (from.memory().cpu_reachable() && to.memory().cpu_reachable()) return copy_by_cpu(source, target, std::memcpy);
  const farbuf_memory* device = device_for(from.memory(), to.memory());
  if (!device) throw Error(Code::NoPath, "neither memory can copy to the other directly");
  call_table(Code::Device, *device, device->copy, source, target);
}

Copier::Copier(ThreadPool& threads) : threads_(threads), spare_workers_(std::clamp(platform::usable_cores(), 4u, 8u)) {}

void Copier::copy(const JobPtr& job, LayoutPtr source, Progress progress) {
  if (source->size() != job->layout().size()) return job->finish({Code::Invalid, "the two views differ in size"});
  CopyMethod method = copy_method(source->memory(), job->layout().memory());
  auto work = [this, source = std::move(source), method](const Layout& target, uint64_t position, uint64_t length) {
    if (method == CopyMethod::Cpu && target.size() >= kUncachedBytes)
      return copy_by_cpu(source->span(position, length), target.span(position, length), copy_past_caches);
    if (method == CopyMethod::Reached) return copy_reached(*source, target, position, length);
    if (method != CopyMethod::Staged) return copy_directly(*source, target, position, length);
    auto buffer = staging_.borrow_for(source->memory());
    buffer->pin_for(target.memory());
    source->memory().read(*source, position, length, buffer->data());
    target.memory().write(target, position, length, buffer->data());
  };
  schedule(job, method == CopyMethod::Device ? kDeviceSlice : kHostSlice, method == CopyMethod::Cpu,
           {std::move(work), std::move(progress)});
}

void Copier::checksum(const JobPtr& job, std::shared_ptr<std::vector<uint32_t>> sums, Progress progress) {
  Memory& memory = job->layout().memory();
  const farbuf_memory* device = memory.table() && memory.table()->checksum ? memory.table() : nullptr;
  sums->resize((job->layout().size() + FARBUF_CHECKSUM_BLOCK - 1) / FARBUF_CHECKSUM_BLOCK);
  auto work = [this, sums, device](const Layout& layout, uint64_t position, uint64_t length) {
    uint32_t* out = sums->data() + position / FARBUF_CHECKSUM_BLOCK;
    if (device) return call_table(Code::Device, *device, device->checksum, layout.span(position, length), out);
    if (layout.memory().cpu_reachable()) return checksum_by_cpu(layout.span(position, length), out);
    auto buffer = staging_.borrow_for(layout.memory());
    layout.memory().read(layout, position, length, buffer->data());
    farbuf_run staged{0, reinterpret_cast<uint64_t>(buffer->data()), length, 0, 1, nullptr};
    checksum_by_cpu({&staged, 0, length}, out);
  };
  schedule(job, device ? kDeviceSlice : kHostSlice, memory.cpu_reachable() && !device, {work, std::move(progress)});
}

void Copier::schedule(const JobPtr& job, uint64_t slice_bytes, bool on_cpu, Task task) {
  uint64_t size = job->layout().size();
  auto shared = std::make_shared<Task>(std::move(task));
  if (on_cpu && size <= kInlineBytes) return perform({job, shared, 0, size});

  queue_.push(job, shared, slice_bytes);
  std::unique_lock lock(mutex_);
  size_t starting = std::min<uint64_t>(spare_workers_, (size + slice_bytes - 1) / slice_bytes);
  spare_workers_ -= starting;
  lock.unlock();
  while (starting-- > 0) threads_.run([this] { drain(); });
}

void Copier::drain() {
  while (true) {
    while (auto slice = queue_.take()) {
      perform(*slice);
      slice->task->progress();
    }
    std::lock_guard lock(mutex_);
    if (!queue_.empty()) continue;
    spare_workers_++;
    return;
  }
}

void Copier::perform(const Queue::Slice& slice) {
  Job& job = *slice.job;
  if (job.try_touch([&] { slice.task->work(job.layout(), slice.position, slice.length); })) job.advance(slice.length);
}

}  // namespace farbuf
