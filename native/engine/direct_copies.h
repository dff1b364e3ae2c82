#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <shared_mutex>

#include "engine/view_program.h"
#include "link/order.h"

namespace farbuf {

class Engine;

// The caller's record of one copy. It must stay in place while the copy runs. Python's `_direct.py` has the same
// fields.
struct DirectCopy {
  enum State : uint32_t { NotStarted, Running, Settled };

  std::atomic<State> state;
  uint32_t route;
  Ticket ticket, link;
  uint64_t saved;       // by compression
  int32_t host_copies;  // that a message link made, or -1
  uint32_t fenced;
  char code[16];  // empty for a success
  char reason[456];
};

// Lets any thread of this process start copies on known routes, without the thread that plans them.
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

  // Leaves the copy NotStarted if it has no route or is invalid. With `announce`, next_settled() will return it.
  void start(DirectCopy& copy, std::span<const uint8_t> request, bool announce);
  void wait(const DirectCopy& copy, Milliseconds most);
  void cancel(const DirectCopy& copy);
  // Blocks. Returns null once this is closed and every copy has been returned.
  DirectCopy* next_settled();
  // The planner's text for the receipts of a route that a copy has taken.
  std::string describe_route(uint32_t route);

  // Cancels every copy, and starts no more. Each still settles when it is fenced.
  void close();
  // For the engine, before it stops: nothing calls it afterwards.
  void detach();
  // For the engine, after it has stopped: fails the copies that it never settled.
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

  // Held shared while the engine is in use, so that close() and detach() never overlap a start.
  std::shared_mutex engine_mutex_;
  Engine* engine_;

  std::mutex views_mutex_;
  ViewProgram::Known views_;

  // The engine takes this under a link's lock, so it is never held while calling the engine.
  std::mutex mutex_;
  std::condition_variable settled_, announced_;
  std::unordered_map<Ticket, Running> running_;
  std::deque<DirectCopy*> unreturned_;
  std::map<uint32_t, std::shared_ptr<const std::string>> routes_;
  std::atomic<bool> closed_ = false;
};

}  // namespace farbuf
