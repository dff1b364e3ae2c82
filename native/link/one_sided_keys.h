#pragma once

#include <deque>
#include <map>
#include <optional>
#include <unordered_map>

#include "link/order.h"

namespace farbuf {

// The RDMA keys that a one-sided link caches, so that copies need not ask the plugin. Each key is a list of 64-bit
// words that only the plugin interprets. Not thread-safe.
class OneSidedKeys {
 public:
  using Words = std::vector<uint64_t>;

  struct Local {
    Words words;
    std::shared_ptr<void> fence{};  // held from the key's withdrawal until no transfer uses the key
  };
  using LocalPtr = std::shared_ptr<Local>;

  // An order's pieces and keys, in the form that a farbuf_move needs.
  struct Resolved {
    std::vector<farbuf_extent> local, remote;
    Words local_words, remote_words;
    std::vector<LocalPtr> used;
  };

  // Caches the key to a peer's share. `layout` says where the share's bytes lie in the memory that this key covers.
  void keep_remote(uint64_t share, LayoutPtr layout, Words words);
  void keep_local(uint64_t region, wire::Type type, Words words);
  // Removes a key and returns it, or null if there is none.
  LocalPtr take_local(uint64_t region, wire::Type type);

  bool cover(const Order& order) const;
  // Requires that cover() returned true for this order.
  Resolved resolve(const Order& order) const;

 private:
  struct Remote {
    LayoutPtr layout;
    Words words;
  };

  std::unordered_map<uint64_t, Remote> remote_;
  std::deque<uint64_t> shares_;  // the share ids in remote_, oldest first
  std::map<std::pair<uint64_t, wire::Type>, LocalPtr> local_;
};

}  // namespace farbuf
