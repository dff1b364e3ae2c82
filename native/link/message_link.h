#pragma once

#include "link/link.h"
#include "link/message_queue.h"

namespace farbuf {

// A transfer at its destination.
struct Arrival {
  JobPtr job;
  uint64_t id;
  bool own_request;  // true for our Read, false for the peer's Write
  Cutter cutter;
  std::deque<Cut> pending{};  // cuts that wait for a window, including those to resend
  size_t windows = 0;
  bool waiting = false;

  bool has_more() const { return !pending.empty() || !cutter.done(); }
};

// Carries payload over send/receive queues that may lose messages. Control frames use a socket. The source sends its
// Shape. The destination splits the transfer into messages, posts a window of receives, and then grants credit for
// exactly those. A lost message shifts later ones into the wrong receives; the window's trailer detects this, and the
// transfer fails with NoPath. To fence or to resynchronize, both ends destroy and recreate the queue, and other
// transfers' windows on it are sent again.
class MessageLink : public Link {
 public:
  MessageLink(Context& context, Ticket ticket, std::vector<Descriptor> sockets, std::span<const farbuf_queue> queues);

 private:
  // A queue and the state of its connection to the peer's queue.
  struct Rail {
    enum class State { Up, AwaitingAddress, AwaitingReady, Down };

    Rail(const farbuf_queue& table, uint64_t position) : queue(table), index(position) {}

    MessageQueue queue;
    const uint64_t index;
    std::atomic<State> state = State::Up;
    uint64_t generation = 0;
    std::deque<Window> credits;
    uint64_t sent_through = 0;  // the last window that the peer reports as sent
    Status why_down;
    Activity went_down;
  };

  void describe(Request& request) override;
  void serve_write(uint64_t id, const JobPtr& job, Reader& rest) override;
  void serve_read(uint64_t id, const JobPtr& job) override;
  void on_own_frame(Lane& lane, const wire::Header& header) override;
  void on_closed() override;

  Shape shape_of(const Job& job) const;
  void expect(uint64_t id, bool own_request, const JobPtr& job, Reader& source, bool zero_copy);
  void conclude(const Arrival& arrival);
  void run_on_pump(std::function<void()> task);

  // The methods below run only inside pump(), on one thread at a time.
  void pump();
  bool busy() const;
  bool step(Rail& rail);
  void shut_down();

  void enqueue(const std::shared_ptr<Arrival>& arrival);
  void grant();
  Rail* emptiest_rail();
  bool land(Rail& rail);

  void on_credit(Rail& rail, const wire::Header& header, const Bytes& body);
  void send_credited(Rail& rail);

  void fail_and_renew(Rail& rail, JobPtr job, const Status& why);
  void renew(Rail& rail, uint64_t generation);
  void on_renewal(Rail& rail, const wire::Header& header, const Bytes& body);
  void go_down(Rail& rail, const Status& why);
  void tell(const Rail& rail, wire::Type type, const Status& status, const Bytes& body = {});

  std::deque<Rail> rails_;
  std::deque<std::shared_ptr<Arrival>> arrivals_;
  Trailer last_trailer_;

  std::mutex inbox_mutex_;
  std::condition_variable inbox_filled_;
  std::vector<std::function<void()>> inbox_;
  bool pumping_ = false, closing_ = false;
};

}  // namespace farbuf
