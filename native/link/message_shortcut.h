#pragma once

#include "link/lane.h"

namespace farbuf {

// An optional second socket of a message link, with lower latency than the first. It carries only duplicates of frames
// that go on the first socket, so the link keeps working if the second socket fails.
class Shortcut : public Lane::Owner {
 public:
  using Deliver = std::function<void(const wire::Header& header, Bytes body)>;

  Shortcut(Context& context, Descriptor socket, Deliver deliver)
      : lane_(context, *this, std::make_unique<SocketPipe>(std::move(socket)), true), deliver_(std::move(deliver)) {}

  void start() { lane_.start_receiving(); }

  void send(Bytes frame) {
    // Give up on the socket if frames pile up: after its cable is pulled, it can take minutes to report an error.
    if (is_open_ && ++unsent_ > kMostUnsent) close({});
    if (!is_open_) return;
    lane_.enqueue({.head = std::move(frame), .on_sent = [this] { unsent_--; }});
    lane_.flush();
  }

  void close(const Status&) override {
    is_open_ = false;
    lane_.shut_down();
  }

 private:
  static constexpr unsigned kMostUnsent = 4096;

  void on_frame(Lane& lane, const wire::Header& header) override {
    deliver_(header, lane.receive_body(header.body_size));
  }
  void note_progress() override {}

  Lane lane_;
  const Deliver deliver_;
  std::atomic<unsigned> unsent_ = 0;
  std::atomic<bool> is_open_ = true;
};

}  // namespace farbuf
