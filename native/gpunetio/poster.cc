#include "gpunetio/poster.h"

#include <cstdio>

#include "cuda/launching.h"

namespace farbuf::gpunetio {

extern const char kKernelsPtx[];

namespace {

using cuda::api;
using cuda::check;
using Current = cuda::Device::Current;

static_assert(kMostPostingThreads * kWritesPerUnit <= QueuePair::kDepth);

constexpr size_t kBufferBytes = 2 << 20, kTableOffset = 256;

cuda::FunctionHandle kernel_on(cuda::Device& device) {
  static std::mutex mutex;
  static auto& kernels = *new std::map<cuda::Device*, cuda::FunctionHandle>;
  std::lock_guard lock(mutex);
  auto& kernel = kernels[&device];
  if (!kernel) kernel = cuda::Module(device, kKernelsPtx).function("farbuf_post");
  return kernel;
}

// Uses libibverbs' wording, so that `doctor --explain` recognizes these errors just as it does those of libibverbs.
std::string describe_syndrome(uint32_t syndrome) {
  const std::map<uint32_t, const char*> names{{0x01, "local length error"},
                                              {0x02, "local QP operation error"},
                                              {0x04, "local protection error"},
                                              {0x05, "Work Request Flushed Error"},
                                              {0x06, "memory management operation error"},
                                              {0x10, "bad response error"},
                                              {0x11, "local access error"},
                                              {0x12, "remote invalid request error"},
                                              {0x13, "remote access error"},
                                              {0x14, "remote operation error"},
                                              {0x15, "transport retry counter exceeded"},
                                              {0x16, "RNR retry counter exceeded"},
                                              {0x22, "remote aborted error"}};
  char number[8];
  std::snprintf(number, sizeof number, "0x%02x", syndrome & 0xff);
  auto name = names.find(syndrome);
  return std::string(name == names.end() ? "an unknown error" : name->second) + ", syndrome " + number;
}

Error error_for(uint32_t failure, uint32_t timeout_ms) {
  switch (failure & 0xff) {
    case kNicError:
      return {Code::Device, describe_syndrome(failure >> 8)};
    case kSilence:
      return {Code::Device, "a kernel waited " + std::to_string(timeout_ms) + " ms and the NIC completed nothing"};
    case kOutOfRange:
      return {Code::OutOfRange, "a kernel addressed bytes outside the views of its channel"};
    case kOtherVersion:
      return {Code::Invalid, "the kernel was compiled with the farbuf_gpunetio.cuh of another version of farbuf"};
    default:
      return {Code::PeerLost, "the link was closed"};
  }
}

}  // namespace

Poster::Poster(cuda::Device& device, const Settings& settings)
    : device_(device), sink_(settings.sink), threads_(settings.threads), host_(kBufferBytes) {
  Current current(device);
  try {
    kernel_ = kernel_on(device);
    pair_.emplace(device.info().bus_id, settings.domain, settings.doorbell);
    queue_ = {kChannelVersion, settings.timeout_ms, pair_->device_address()};
    device.pin(host_.data(), kBufferBytes);
    queue_.mailbox = reinterpret_cast<uint64_t>(new (host_.data()) Mailbox{});
    queue_.failure = device.allocate_zeroed(kBufferBytes);
    check(api().stream_create(&stream_, cuda::kStreamNonBlocking), "create a CUDA stream");
    check(api().event_create(&finished_, cuda::kEventBlockingSync | cuda::kEventDisableTiming), "create an event");
    if (pair_->needs_proxy()) proxy_.emplace([this] { pair_->ring_for_gpu(); });
  } catch (...) {
    pair_.reset();
    release_gpu();
    throw;
  }
}

Poster::~Poster() {
  attempt([&] { close(); });
}

void Poster::connect(const QueuePair::Path& path) {
  Current current(device_);
  pair_->connect(path);
}

void Poster::post(RunCursor& local, RunCursor& remote) {
  std::span room(host_.data() + kTableOffset, kBufferBytes - kTableOffset);
  while (!local.finished() && !remote.finished())
    launch(fill_table(local, remote, room, queue_.failure + kTableOffset));
}

void Poster::drain(const Window& probe) { launch({.probe = probe}); }

void Poster::launch(const Table& table) {
  Current current(device_);
  PostArguments job{queue_, table.segments, table.units, table.segment_count, table.probe, sink_};
  void* arguments = &job;
  mailbox().cancelled = 0;
  retain();
  Status status = attempt([&] {
    if (table.bytes) {
      check(api().upload(queue_.failure + kTableOffset, host_.data() + kTableOffset, table.bytes, stream_),
            "copy index tables to the GPU");
    }
    check(api().launch(kernel_, 1, 1, 1, threads_, 1, 1, 0, stream_, &arguments, nullptr), "launch a kernel");
    check(api().event_record(finished_, stream_), "record an event");
    check(api().event_synchronize(finished_), "finish the kernel that posts");
  });
  release();
  if (!status.ok()) throw Error(status.code, status.message);
  if (uint32_t failure = mailbox().failure) throw error_for(failure, queue_.patience_ms);
  if (mailbox().cancelled) throw Error(Code::Aborted, "the copy was cancelled");
}

void Poster::retain() {
  if (proxy_) proxy_->add_users(1);
}

void Poster::release() {
  if (proxy_) proxy_->add_users(-1);
}

void Poster::close() {
  if (!pair_) return;
  Current current(device_);
  proxy_.reset();
  Status destroyed = attempt([&] { pair_->destroy(); });
  pair_.reset();
  release_gpu();
  if (!destroyed.ok()) throw Error(destroyed.code, destroyed.message);
}

void Poster::release_gpu() {
  if (finished_) api().event_destroy(finished_);
  if (stream_) api().stream_destroy(stream_);
  if (queue_.failure) api().free(queue_.failure);
  if (queue_.mailbox) device_.unpin(host_.data());
}

}  // namespace farbuf::gpunetio
