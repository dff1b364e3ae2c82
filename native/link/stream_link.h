#pragma once

#include "link/link.h"

namespace farbuf {

// Carries payload in frames over ordered byte streams. Small transfers use the first stream, and large ones are split
// over the rest.
class StreamLink : public Link {
 public:
  StreamLink(Context& context, Ticket ticket, Pipes pipes);

 private:
  void attach(Request& request, Outgoing& frame) override;
  void after_sending(const Request& request) override;
  void serve_write(uint64_t, const JobPtr&, Reader&) override {}
  void serve_read(uint64_t id, const JobPtr& job) override;
  void on_own_frame(Lane& lane, const wire::Header& header) override;
  std::optional<Outgoing> next_bulk() override;
  void stripe(wire::Header header, const JobPtr& job);

  JobQueue<wire::Header> bulk_;
  std::atomic<size_t> next_lane_ = 0;
};

}  // namespace farbuf
