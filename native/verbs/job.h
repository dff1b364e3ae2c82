#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/error.h"

namespace farbuf::verbs {

// A list of registered address ranges with their keys, indexed by offset as if they were laid end to end.
class KeyTable {
 public:
  struct Stretch {
    uint64_t address, length;
    uint32_t key;

    // A hole stands for unregistered bytes, so that later ranges keep their offsets.
    bool is_hole() const { return address == 0 && key == 0; }
  };

  // Builds a table from flat (address, length, key) triples.
  static KeyTable of_triples(std::span<const uint64_t> triples);

  void add(const Stretch& stretch);
  uint64_t size() const { return ends_.empty() ? 0 : ends_.back(); }
  // Returns the registered range from `offset` to the end of its registration.
  Stretch from(uint64_t offset) const;
  bool covers(uint64_t offset, uint64_t length) const;
  bool has_holes() const { return has_holes_; }

 private:
  std::vector<Stretch> stretches_;
  std::vector<uint64_t> ends_;
  bool has_holes_ = false;
};

// Iterates over a copy's pieces, which are given as (offset, length) pairs.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::vector<double> extents);

  bool finished() const { return index_ + 1 >= extents_.size(); }
  uint64_t offset() const { return static_cast<uint64_t>(extents_[index_]) + taken_; }
  uint64_t left() const { return static_cast<uint64_t>(extents_[index_ + 1]) - taken_; }
  void advance(uint64_t bytes);

 private:
  std::vector<double> extents_;
  size_t index_ = 0;
  uint64_t taken_ = 0;
};

// The local and remote memory keys to use on one rail. `rail` is that rail's index in the Pump.
struct RailKeys {
  size_t rail;
  KeyTable local, remote;
};

// One read or write of any size and any number of pieces.
struct Job {
  bool writes;
  // Whether the CPU can read the local memory, which inline sends require.
  bool local_is_host;
  Cursor local, remote;
  std::shared_ptr<const std::vector<RailKeys>> rail_keys;
  // Called once, when no more bytes can move. The code is Aborted if the job was cancelled and all that it sent was
  // acknowledged, Device if this job broke the link, and PeerLost if something else broke the link.
  std::function<void(const Status&)> done;

  uint64_t id = 0;  // the id that Pump::cancel() takes
  size_t turn = 0;  // a round-robin counter that picks the rail and queue pair for the job's next batch
  unsigned batches_in_flight = 0;

  bool all_posted() const { return local.finished() || remote.finished(); }
};

}  // namespace farbuf::verbs
