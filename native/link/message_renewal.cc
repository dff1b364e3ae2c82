// Recreating the queues of a message link.
#include "link/message_link.h"

namespace farbuf {

using wire::Type;

// Fails a job and recreates the queue. The failure is reported only once the old queue is destroyed, so the copy can
// safely be retried on another path.
void MessageLink::fail_and_renew(Rail& rail, JobPtr job, const Status& why) {
  if (job) job->finish(why);
  renew(rail, rail.generation + 1);
}

// Recreates a queue. Either end may start this, or both at once. Each end sends its new address in a Renew frame,
// connects to the other end's address, and then sends a Ready frame.
void MessageLink::renew(Rail& rail, uint64_t generation) {
  for (Window& window : rail.queue.inbound.posted) {
    std::ranges::copy(window.encoded_size > 0 ? window.replaced : window.cuts,
                      std::back_inserter(window.arrival->pending));
    window.arrival->windows--;
    if (!window.job->finished()) enqueue(window.arrival);
  }
  rail.credits.clear();
  rail.generation = generation;
  rail.state = Rail::State::AwaitingAddress;
  Bytes address;
  Status status = rail.queue.destroy();
  if (status.ok()) status = attempt([&] { address = rail.queue.create(); });
  tell(rail, Type::Renew, status, address);
  if (!status.ok()) go_down(rail, status);
}

void MessageLink::on_renewal(Rail& rail, const wire::Header& header, const Bytes& body) {
  bool address = header.type == Type::Renew;
  if (address && header.length > rail.generation) renew(rail, header.length);
  if (header.length != rail.generation ||
      rail.state != (address ? Rail::State::AwaitingAddress : Rail::State::AwaitingReady))
    return;
  if (header.status != Code::Ok)
    return go_down(rail, {Code::NoPath, "at the other end, " + std::string(body.begin(), body.end())});
  rail.state = address ? Rail::State::AwaitingReady : Rail::State::Up;
  if (!address) return;
  Status status = attempt([&] { rail.queue.connect(body); });
  tell(rail, Type::Ready, status);
  if (!status.ok()) go_down(rail, status);
}

void MessageLink::go_down(Rail& rail, const Status& why) {
  rail.queue.destroy();
  rail.state = Rail::State::Down;
  rail.why_down = why;
  rail.went_down.touch();
}

void MessageLink::tell(const Rail& rail, Type type, const Status& status, const Bytes& body) {
  send_quickly({.type = type, .status = status.code, .subject = rail.index, .length = rail.generation},
               status.ok() ? body : Bytes(status.message.begin(), status.message.end()));
}

}  // namespace farbuf
