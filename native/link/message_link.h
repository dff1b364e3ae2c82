#pragma once

#include "link/link.h"
#include "link/message_queue.h"
#include "link/message_shortcut.h"

namespace farbuf {

// The receiving end's state for one transfer.
struct Arrival {
  JobPtr job;
  uint64_t id;
  bool own_request;  // true for our Read, false for the peer's Write
  Cutter cutter;
  std::deque<Cut> pending{};  // byte ranges (one per message) not yet in a window, including those to resend
  size_t windows = 0;
  bool waiting = false;
  SourceState source = SourceState::Raw;

  bool has_more() const { return !pending.empty() || !cutter.done(); }
};

// Carries payload over send/receive queues that may lose messages. Control frames use a socket.
//
// The source sends a description of its memory (a Shape). The destination splits the transfer into messages, posts a
// window of receives, and then grants credit for exactly those. A lost message shifts later ones into the wrong
// receives. The window's trailer reveals this, and the transfer fails with NoPath.
//
// A stopped transfer's windows get a short time to complete. If they do not, or if a message was lost, both ends
// destroy and recreate the queue, which fences it. Other transfers' windows on that queue are then sent again.
class MessageLink : public Link {
 public:
  // `sockets` has the control socket and, optionally, a second socket with lower latency (see Shortcut).
  static std::shared_ptr<MessageLink> open(Context& context, Ticket ticket, std::vector<Descriptor> sockets,
                                           std::span<const farbuf_queue> queues);
  MessageLink(Context& context, Ticket ticket, std::vector<Descriptor> sockets, std::span<const farbuf_queue> queues);

 private:
  // Limits a destination's open compression requests. A request is open until the receives for its slice are posted.
  static constexpr size_t kMostAsked = 8;

  // A queue and the state of its connection to the peer's queue.
  struct Rail {
    enum class State { Up, AwaitingAddress, AwaitingReady, Down };

    Rail(const farbuf_queue& table, uint64_t position) : queue(table), index(position) {}

    MessageQueue queue;
    const uint64_t index;
    std::atomic<State> state = State::Up;
    uint64_t generation = 0;
    std::deque<Window> credits;
    uint64_t sent_through = 0;          // the last window that the peer reports as sent
    Clock::time_point sending_since{};  // when the current window's send began, minus `copying_` at that moment
    Status why_down;
    Activity went_down;
  };

  // A window that the destination posts once the source has compressed `slice` and the queue has room.
  struct Asked {
    Window window;
    NumberedSlice slice;
    bool is_answered = false;
  };

  // The source's record of a request to compress a slice. `encoded` is empty until the slice has been compressed.
  struct Encoding {
    JobPtr job;
    NumberedSlice slice;
    EncodedSlice encoded{};
  };

  // A scope timer: adds the time between its construction and destruction to `total`.
  struct Timed {
    explicit Timed(Clock::duration& sum) : total(sum) {}
    ~Timed() { total += Clock::now() - started; }
    Clock::duration& total;
    const Clock::time_point started = Clock::now();
  };

  void describe(Request& request) override;
  void serve_write(uint64_t id, const JobPtr& job, Reader& rest) override;
  void serve_read(uint64_t id, const JobPtr& job) override;
  void on_own_frame(Lane& lane, const wire::Header& header) override;
  void on_closed() override;

  Shape shape_of(const Job& job) const;
  void describe_source(const Job& job, Bytes& out);
  JobPtr find_source(uint64_t id, bool is_read);
  void expect(uint64_t id, bool own_request, const JobPtr& job, Reader& source, bool zero_copy);
  void conclude(const Arrival& arrival);
  void take_once(uint64_t& seen_on_socket, const wire::Header& header, Bytes body);
  void run_on_pump(std::function<void()> task);

  // The methods below run only inside pump(), on one thread at a time.
  void pump();
  bool busy() const;
  bool step(Rail& rail);
  void shut_down();
  void send_quickly(const wire::Header& header, const Bytes& body = {});
  void on_pump_frame(const wire::Header& header, const Bytes& body);

  void enqueue(const std::shared_ptr<Arrival>& arrival);
  void grant();
  bool grant_asked();
  bool grant_next();
  void post_and_grant(Rail& rail, Window window);
  Rail* emptiest_rail();
  bool land(Rail& rail);

  void on_credit(Rail& rail, const wire::Header& header, const Bytes& body);
  Window credited_cuts(const MessageQueue& queue, JobPtr job, Reader& in);
  void send_credited(Rail& rail);

  bool would_encode(const Job& job);
  void ask_to_encode(Window window, NumberedSlice slice);
  void on_encode(const wire::Header& header, const Bytes& body);
  bool encode_next();
  void on_encoded(const wire::Header& header);
  Window credited_encoding(const MessageQueue& queue, Reader& in);
  void note_sent(Rail& rail, const Window& window);

  void fail_and_renew(Rail& rail, JobPtr job, const Status& why);
  void renew(Rail& rail, uint64_t generation);
  void on_renewal(Rail& rail, const wire::Header& header, const Bytes& body);
  void go_down(Rail& rail, const Status& why);
  void tell(const Rail& rail, wire::Type type, const Status& status, const Bytes& body = {});

  std::deque<Rail> rails_;
  std::deque<std::shared_ptr<Arrival>> arrivals_;
  uint32_t window_frames_ = UINT32_MAX;
  Trailer last_trailer_;

  std::deque<Asked> asked_;
  std::deque<Encoding> encodings_;
  uint64_t last_asked_ = 0;
  Clock::duration copying_{};  // the total time that pump() has spent staging, compressing and decompressing

  // An optional second socket. send_quickly() sends its frames on both sockets, in the same order. The receiver uses
  // each frame from the socket that delivers it first.
  std::shared_ptr<Shortcut> shortcut_;
  std::mutex taking_mutex_;
  uint64_t taken_ = 0, seen_on_lane_ = 0, seen_on_shortcut_ = 0;

  std::mutex inbox_mutex_;
  std::condition_variable inbox_filled_;
  std::vector<std::function<void()>> inbox_;
  bool pumping_ = false, closing_ = false;
};

}  // namespace farbuf
