#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>

namespace farbuf {

// These values are part of the wire protocol. Add new codes at the end, and never renumber.
enum class Code : uint16_t {
  Ok,
  Stale,
  Denied,
  OutOfRange,
  Aborted,
  PeerLost,
  NoPath,
  Limit,
  Invalid,
  Device,
  OutOfMemory,
  Protocol,
  Timeout,
  FenceFailed,
};

inline const char* code_name(Code code) {
  static constexpr const char* kNames[] = {
      "OK",    "STALE",   "DENIED", "OUT_OF_RANGE",  "ABORTED",  "PEER_LOST", "NO_PATH",
      "LIMIT", "INVALID", "DEVICE", "OUT_OF_MEMORY", "PROTOCOL", "TIMEOUT",   "FENCE_FAILED"};
  auto index = static_cast<size_t>(code);
  return index < std::size(kNames) ? kNames[index] : "PROTOCOL";
}

struct Status {
  Code code = Code::Ok;
  std::string message;

  bool ok() const { return code == Code::Ok; }
};

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Code code() const { return code_; }

 private:
  Code code_;
};

[[noreturn]] inline void throw_errno(Code code, const std::string& what, int number = errno) {
  throw Error(code, what + ": " + std::generic_category().message(number));
}

// Runs `work` and turns what it throws into a status.
template <typename Work>
Status attempt(Work&& work) {
  try {
    work();
    return {};
  } catch (const Error& error) {
    return {error.code(), error.what()};
  } catch (const std::bad_alloc&) {
    return {Code::OutOfMemory, "the process is out of memory"};
  } catch (const std::system_error& error) {
    return {Code::Limit, error.what()};
  }
}

}  // namespace farbuf
