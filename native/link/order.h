#pragma once

#include "engine/deadlines.h"
#include "engine/events.h"
#include "engine/job.h"
#include "link/wire.h"

namespace farbuf {

// One request to a peer, such as a read, a write or a notification.
struct Order {
  Ticket ticket = 0;
  wire::Type type{};
  uint64_t share = 0;
  LayoutPtr selection{};  // which of the share's bytes to use
  LayoutPtr local{};      // what a Write reads or a Read fills
  // A Notify's body. With a Write or a Read, it is sent as a Notify once the copy has succeeded.
  Bytes message{};
  bool writable = false;  // for a Map: whether the mapping is writable
  // Message links only: if the transfer would need host copies, report their count and move nothing.
  bool zero_copy = false;
  // For a Notify that ends a copy: succeed once it is sent. If it is then not confirmed, report it as Undelivered.
  bool ends_copy = false;
  Compression compression = Compression::Never;
  NotificationId resent{};  // set for a Notify that was Undelivered
  Deadlines deadlines{};
  Completion completion{};
};

// Counts the requests that a link has served for its peer.
struct LinkCounters {
  uint64_t bytes_read = 0, bytes_written = 0, failures = 0, in_progress = 0;
};

// Counts the promised notifications that a link has sent, and those of them that the peer has answered.
struct NotificationCounts {
  uint64_t sent = 0, answered = 0;
};

struct LinkOptions {
  int version = 1;  // the version of the data protocol
  // Set if the link's bytes pass through this process's event loop, as with TLS. A frame that was written can then
  // still be lost if the process exits.
  bool pumped = false;
  bool loopback = true;
  // Whether this node compresses the peer's reads when the peer asks for that.
  bool compresses = true;
  uint64_t peer = 0;  // equal for the links of one session
};

}  // namespace farbuf
