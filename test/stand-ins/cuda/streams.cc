// Streams and events. Queued work runs as late as possible: inside the call that waits for it.
#include <deque>
#include <mutex>

#include "stand_in.h"

namespace farbuf::cuda {

struct OpaqueStream {
  int device;
  std::mutex running;
  std::mutex mutex;
  std::deque<std::function<void()>> waiting;
  uint64_t queued = 0;
  uint64_t done = 0;
};

struct OpaqueEvent {
  int device;
  StreamHandle stream = nullptr;
  uint64_t position = 0;
};

namespace {

// Rejects another device's stream, and also the default stream, which would serialize with the host program's work.
void require_own(StreamHandle stream) { require(stream && stream->device == current_device(), kInvalidHandle); }

uint64_t end_of(StreamHandle stream) {
  require_own(stream);
  std::lock_guard lock(stream->mutex);
  return stream->queued;
}

void run_until(StreamHandle stream, uint64_t position) {
  std::lock_guard running(stream->running);
  for (; stream->done < position; stream->done++) {
    std::unique_lock lock(stream->mutex);
    auto work = std::move(stream->waiting.front());
    stream->waiting.pop_front();
    lock.unlock();
    if (Result fault = entry(work)) fail_context(stream->device, fault);
  }
  current_device();
}

}  // namespace

void enqueue(StreamHandle stream, std::function<void()> work) {
  require_own(stream);
  std::lock_guard lock(stream->mutex);
  stream->waiting.push_back(std::move(work));
  stream->queued++;
}

Result cuStreamCreate(StreamHandle* stream, unsigned) {
  return entry([&] { *stream = new OpaqueStream{current_device()}; });
}

Result cuStreamDestroy_v2(StreamHandle stream) {
  Result finished = cuStreamSynchronize(stream);
  delete stream;
  return finished;
}

Result cuStreamSynchronize(StreamHandle stream) {
  return entry([&] { run_until(stream, end_of(stream)); });
}

Result cuEventCreate(EventHandle* event, unsigned) {
  return entry([&] { *event = new OpaqueEvent{current_device()}; });
}

Result cuEventRecord(EventHandle event, StreamHandle stream) {
  return entry([&] {
    require(event->device == current_device(), kInvalidHandle);
    event->position = end_of(stream);
    event->stream = stream;
  });
}

Result cuEventSynchronize(EventHandle event) {
  return entry([&] {
    if (event->stream) run_until(event->stream, event->position);
  });
}

// Only the Python client calls these three. On a pending event, cuEventQuery runs the work but reports "not ready".
#pragma GCC visibility push(default)
extern "C" {

Result cuStreamQuery(StreamHandle stream) {
  if (reinterpret_cast<uintptr_t>(stream) <= 2) return kSuccess;  // a default stream, which is always idle
  return entry([&] { require(end_of(stream) == stream->done, kNotReady); });
}

Result cuCtxSynchronize() {
  return entry([] { current_device(); });
}

Result cuEventQuery(EventHandle event) {
  return entry([&] {
    if (!event->stream || event->stream->done >= event->position) return;
    require(!setting("FAKE_CUDA_STALLED", 0), kNotReady);
    run_until(event->stream, event->position);
    throw Failure{kNotReady};
  });
}

}  // extern "C"
#pragma GCC visibility pop

Result cuEventDestroy_v2(EventHandle event) {
  delete event;
  return kSuccess;
}

}  // namespace farbuf::cuda
