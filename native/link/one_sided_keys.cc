#include "link/one_sided_keys.h"

#include <algorithm>

namespace farbuf {
namespace {

// The most remote keys to cache. A peer does not report when its shares end, so the oldest keys are dropped.
constexpr size_t kMostShares = 1024;

void add_extent(std::vector<farbuf_extent>& extents, uint64_t offset, uint64_t length) {
  if (!extents.empty() && extents.back().address + extents.back().length == offset) {
    extents.back().length += length;
  } else {
    extents.push_back({offset, length});
  }
}

}  // namespace

void OneSidedKeys::keep_remote(uint64_t share, LayoutPtr layout, Words words) {
  if (remote_.insert_or_assign(share, Remote{std::move(layout), std::move(words)}).second) shares_.push_back(share);
  if (shares_.size() <= kMostShares) return;
  remote_.erase(shares_.front());
  shares_.pop_front();
}

void OneSidedKeys::keep_local(uint64_t region, wire::Type type, Words words) {
  // Update the key in place, because its address identifies the transfers that use it when it is withdrawn.
  LocalPtr& key = local_[{region, type}];
  if (!key) key = std::make_shared<Local>();
  key->words = std::move(words);
}

OneSidedKeys::LocalPtr OneSidedKeys::take_local(uint64_t region, wire::Type type) {
  auto found = local_.extract({region, type});
  return found ? std::move(found.mapped()) : nullptr;
}

bool OneSidedKeys::cover(const Order& order) const {
  auto has_key = [&](const RegionPtr& region) { return local_.contains({region->id, order.type}); };
  return remote_.contains(order.share) && std::ranges::all_of(order.local->regions(), has_key);
}

OneSidedKeys::Resolved OneSidedKeys::resolve(const Order& order) const {
  const Remote& remote = remote_.at(order.share);
  Resolved resolved;
  resolved.remote_words = remote.words;
  LayoutPtr theirs = remote.layout->select(*order.selection);
  theirs->each_piece(0, theirs->size(), [&](const RegionPtr&, uint64_t offset, uint64_t length) {
    add_extent(resolved.remote, offset, length);
  });

  const auto& regions = order.local->regions();
  std::vector<uint64_t> starts{0};
  for (const RegionPtr& region : regions) {
    const Words& words = resolved.used.emplace_back(local_.at({region->id, order.type}))->words;
    resolved.local_words.insert(resolved.local_words.end(), words.begin(), words.end());
    starts.push_back(starts.back() + region->size);
  }
  order.local->each_piece(0, order.local->size(), [&](const RegionPtr& region, uint64_t address, uint64_t length) {
    auto index = static_cast<size_t>(std::ranges::lower_bound(regions, region) - regions.begin());
    add_extent(resolved.local, starts[index] + address - region->address, length);
  });
  return resolved;
}

}  // namespace farbuf
