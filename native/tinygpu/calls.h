// System calls that a TinyGPU client needs and Node lacks: flock, and passing descriptors over a Unix socket.
#pragma once

#include <span>
#include <string>

#include "base/socket.h"

namespace farbuf::tinygpu {

// Locks a file, or returns an empty descriptor if it is already locked. Closing every copy of the
// descriptor unlocks it.
Descriptor try_lock(const std::string& path);

// Connects to a Unix socket without waiting. Returns an empty descriptor if nothing listens there.
Descriptor try_connect(const std::string& path);

// These two return false if the other end is idle for `timeout`. Each send() is a separate write, so the server reads a
// request's small header in one piece.
bool send(Socket& socket, std::span<uint8_t> bytes, Milliseconds timeout, int passed = -1);
bool receive(Socket& socket, std::span<uint8_t> bytes, Milliseconds timeout, Descriptor& passed);

}  // namespace farbuf::tinygpu
