#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <shared_mutex>

#include "engine/view_program.h"
#include "link/order.h"

namespace farbuf {

class Engine;

// One copy's state, in memory that the caller owns. It must not be moved or freed while the copy runs. Python's
// `_direct.py` has the same fields.
struct DirectCopy {
  enum State : uint32_t { NotStarted, Running, Settled };

  std::atomic<State> state;
  uint32_t route;
  Ticket ticket, link;
  uint64_t saved;       // bytes that compression saved
  int32_t host_copies;  // how many ends of a message link staged the bytes, or -1 on other links
  uint32_t fenced;
  char code[16];  // the error's code, or empty after a success
  char reason[456];
};

// Lets any thread of this process, such as Python's, start a copy on a stored route without involving JavaScript.
class DirectCopies {
 public:
  // The methods below as C functions, for callers in other languages. Each takes `self` first.
  struct Table {
    DirectCopies* self;
    uint32_t (*start)(DirectCopies*, DirectCopy*, const uint8_t* request, size_t size, int wait_ms);
    uint32_t (*wait)(DirectCopies*, DirectCopy*, int ms);
    void (*cancel)(DirectCopies*, DirectCopy*);
    DirectCopy* (*next_settled)(DirectCopies*);
    size_t (*describe_route)(DirectCopies*, uint32_t route, char* text, size_t room);
  };

  DirectCopies(Engine& engine, const Deadlines& defaults, Clock::duration polling);

  const Table& table() const { return table_; }

  void define_view(uint64_t id, PlacedView view);
  void forget_view(uint64_t id);

  // Leaves the copy NotStarted if it has no route or is invalid. If `announce` is set and the copy starts,
  // next_settled() returns the copy once it has settled.
  void start(DirectCopy& copy, std::span<const uint8_t> request, bool announce);
  void wait(const DirectCopy& copy, Milliseconds most);
  void cancel(const DirectCopy& copy);
  // Waits for any copy that was started with `announce` to settle, and returns that copy. After close(), returns null
  // once all such copies have been returned.
  DirectCopy* next_settled();
  // Returns the text that the planner stored with a route, from which the caller builds a copy's receipt.
  std::string describe_route(uint32_t route);

  // Cancels every running copy and refuses new ones. Each cancelled copy still settles once it is fenced.
  void close();
  // The engine calls this before it stops. Afterwards this object never calls the engine.
  void detach();
  // The engine calls this after it has stopped. It fails the copies that are still unsettled.
  void abandon();

 private:
  struct Running {
    DirectCopy* copy;
    bool announce;
  };

  Order read_order(Reader& request, uint32_t& far_side, std::string& transport);
  void settle(const Event& outcome);

  const Table table_;
  const Deadlines defaults_;
  const Clock::duration polling_;

  // A shared lock on this is held while calling the engine, so that close() and detach() never run during start().
  std::shared_mutex engine_mutex_;
  Engine* engine_;

  std::mutex views_mutex_;
  ViewProgram::Known views_;

  // settle() locks this while a link's lock is held. To avoid a deadlock, never hold it while calling the engine.
  std::mutex mutex_;
  std::condition_variable settled_, announced_;
  std::unordered_map<Ticket, Running> running_;
  std::deque<DirectCopy*> unreturned_;
  std::map<uint32_t, std::shared_ptr<const std::string>> routes_;
  std::atomic<bool> closed_ = false;
};

}  // namespace farbuf
