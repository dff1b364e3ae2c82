#pragma once

#include "engine/deadlines.h"
#include "engine/events.h"
#include "link/wire.h"

namespace farbuf {

// One thing to ask of a peer.
struct Order {
  Ticket ticket = 0;
  wire::Type type{};
  uint64_t share = 0;
  LayoutPtr selection{};  // of the share's bytes
  LayoutPtr local{};      // what a Write reads or a Read fills
  // A Notify's body. With a Write or a Read, it is sent as a Notify once the copy has succeeded.
  Bytes message{};
  bool writable = false;  // of a Map
  // Message links only: if the transfer would need host copies, report their count and move nothing.
  bool zero_copy = false;
  // For a Notify that ends a copy: succeed once it is sent. If it is then not confirmed, report it as Undelivered.
  bool ends_copy = false;
  NotificationId resent{};  // set for a Notify that was Undelivered
  Deadlines deadlines{};
  Completion completion{};
};

// Counts the requests that a link has served for its peer.
struct LinkCounters {
  uint64_t bytes_read = 0, bytes_written = 0, failures = 0, in_progress = 0;
};

struct LinkOptions {
  int version = 1;  // of the data protocol
  // Its sockets lead to this process's own event loop, so a frame that was written can still be lost with the process.
  bool pumped = false;
};

}  // namespace farbuf
