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
  LayoutPtr selection{};  // the offsets within the share
  LayoutPtr local{};      // what a Write reads or a Read fills
  // The notification. If a Write or a Read has one, it is sent once the copy has succeeded.
  Bytes message{};
  bool writable = false;  // for a Map: whether the mapping is writable
  // Forbids staging on a message link. An order that needs it moves nothing, and reports how many ends need it.
  bool zero_copy = false;
  // Set for a Notify that follows a copy. Such a Notify succeeds as soon as it is sent. If the peer then fails to
  // confirm it, the engine reports Undelivered.
  bool ends_copy = false;
  Compression compression = Compression::Never;
  NotificationId resent{};  // for a Notify that is being resent: its original id
  Deadlines deadlines{};
  Completion completion{};

  // Builds the Notify order that follows a successful copy, and moves this order's `message` into it.
  Order take_notification() {
    return {.ticket = ticket,
            .type = wire::Type::Notify,
            .message = std::move(message),
            .ends_copy = true,
            .deadlines = deadlines,
            .completion = completion};
  }
};

// Counts the requests that a link has served for its peer.
struct LinkCounters {
  uint64_t bytes_read = 0, bytes_written = 0, failures = 0, in_progress = 0;
};

// How many end-of-copy notifications a link has sent, and how many of them the peer has confirmed.
struct NotificationCounts {
  uint64_t sent = 0, answered = 0;
};

struct LinkOptions {
  int version = 1;  // the version of the data protocol
  // Set if the link's bytes pass through JavaScript, as for a transport written in TypeScript. On such a link, a frame
  // that the engine has already written can still be lost if the process exits.
  bool pumped = false;
  bool loopback = true;
  // Whether this node compresses its answers to the peer's reads when the peer asks for compression.
  bool compresses = true;
  uint64_t peer = 0;  // the same number for all links to one peer
};

}  // namespace farbuf
