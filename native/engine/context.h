#pragma once

#include "engine/copier.h"
#include "engine/notification_log.h"
#include "engine/registry.h"
#include "engine/watcher.h"

namespace farbuf {

// The state and services that all the links of one engine share.
struct Context {
  Context(std::function<void()> wake, Clock::duration polling_time) : polling(polling_time), events(std::move(wake)) {}

  // How long a thread that expects work spins before it sleeps.
  const Clock::duration polling;
  EventQueue events;
  NotificationLog notifications{events};
  std::shared_ptr<Memory> host = std::make_shared<Memory>();
  Registry registry;
  // Separate pools prevent a deadlock: a node can still receive while its senders hold every outbound buffer.
  StagingPool outbound, inbound;
  ThreadPool threads{polling};
  Copier copier{threads};
  Watcher watcher{events};
};

}  // namespace farbuf
