// Holds the messages in flight to one queue pair: a ring of frames in a mapped file, written by the sending process.
#pragma once

#include <semaphore.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>

#include "stand_in.h"

namespace apple {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kFrame = 4096;
inline uint32_t frames_of(uint32_t length) { return (length + kFrame - 1) / kFrame; }

struct Cable {
  struct Frame {
    uint32_t message_length, psn;
    Clock::time_point arrives;
    uint8_t bytes[kFrame];
  };

  // Creates a ring of `frames` frames. If `frames` is 0, opens the peer's ring, or returns null if the peer has gone.
  static std::shared_ptr<Cable> open(const std::string& path, uint64_t frames = 0) {
    int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC | (frames ? O_CREAT | O_TRUNC : 0), 0600);
    if (file < 0) return nullptr;
    if (frames && ::ftruncate(file, sizeof(Cable) + frames * sizeof(Frame)) != 0) die("cannot size a cable");
    struct stat info{};
    ::fstat(file, &info);
    auto* cable = static_cast<Cable*>(::mmap(nullptr, info.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    ::close(file);
    if (frames) cable->capacity = frames, ::sem_init(&cable->messages, 1, 0);
    return {cable, [size = info.st_size](Cable* mapped) { ::munmap(mapped, size); }};
  }

  Frame& at(uint64_t index) { return reinterpret_cast<Frame*>(this + 1)[index % capacity]; }

  // Silently drops the message if the ring is full, as when the peer is dead.
  void put(const uint8_t* bytes, uint32_t length, uint32_t psn, Clock::time_point arrives) {
    if (written - taken + frames_of(length) > capacity) return;
    for (uint32_t done = 0; done < length; done += kFrame) {
      Frame& frame = at(written++);
      frame.message_length = length;
      frame.psn = psn;
      frame.arrives = arrives;
      std::memset(frame.bytes, 0xee, kFrame);
      std::memcpy(frame.bytes, bytes + done, std::min(kFrame, length - done));
    }
    ::sem_post(&messages);
  }

  sem_t messages;
  uint64_t capacity;
  std::atomic<uint64_t> written, taken;
};

}  // namespace apple
