#pragma once

#include <vector>

#include "base/bytes.h"
#include "metal/objc.h"

namespace farbuf::metal {

// Mirrors MTLSize.
struct Size {
  uint64_t width, height, depth;
};

// A kernel argument: a range of a buffer or, if `buffer` is null, a plain value.
struct Argument {
  Id buffer = nullptr;
  uint64_t offset = 0;
  Bytes value{};
};

struct Launch {
  Id pipeline;
  Size groups, threads;
  uint64_t shared_bytes;
  std::vector<Argument> arguments;
};

// A committed command buffer, and the event value that it signals when done.
struct Work {
  Owned commands;
  uint64_t value;
};

struct DeviceFacts {
  std::string name;
  bool unified;
  uint64_t registry_id, working_set, largest_buffer;
};

// The default GPU, with one in-order command queue. This class checks users' arguments, since Metal aborts the process
// on a bad one. Only one thread may submit work. Any thread may compile or wait.
class Device {
 public:
  // launch() blocks while `queue_depth` earlier launches are unfinished.
  explicit Device(uint64_t queue_depth);

  DeviceFacts facts() const;

  // Makes a buffer over whole pages without copying. The caller owns the pages and must keep them alive.
  Owned wrap(uint64_t address, uint64_t size) const;
  Owned compile(const std::string& source) const;
  Owned pipeline(Id library, const std::string& name) const;

  Work launch(const Launch& launch);
  Work blit(const Argument& from, const Argument& to, uint64_t size);

  // Throws Metal's error if the work failed.
  void wait(Work work) const;

 private:
  template <typename Encode>
  Work submit(const char* encoder_selector, Encode encode);

  Owned device_, queue_, event_;
  uint64_t submitted_ = 0;
};

}  // namespace farbuf::metal
