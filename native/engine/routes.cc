#include "engine/routes.h"

#include <bit>

namespace farbuf {

RouteKey RouteKey::of(uint32_t far_side, const Order& order, std::string transport) {
  auto mappable = Region::Mappable::ByFile;
  if (order.type == wire::Type::Write) {
    for (const RegionPtr& region : order.local->regions()) mappable = std::min(mappable, region->mappable);
  }
  return {far_side, &order.local->memory(), order.type, mappable, order.zero_copy, std::move(transport)};
}

Routes::Size Routes::Size::of(const Order& order, Route::Sizes sizes) {
  if (sizes == Route::Sizes::Any) return {sizes, 0, 0};
  uint64_t bytes = order.local->size(), pieces = std::max(order.local->pieces(), order.selection->pieces());
  if (sizes == Route::Sizes::Exact) return {sizes, bytes, pieces};
  return {sizes, std::bit_floor(bytes), std::bit_floor(pieces)};
}

void Routes::add(RouteKey key, const Order& order, const Route& route) {
  Size size = Size::of(order, route.sizes);
  std::lock_guard lock(mutex_);
  routes_[key].insert_or_assign(size, route);
  by_id_.emplace(route.id, std::pair(std::move(key), size));
}

std::optional<Route> Routes::find(const RouteKey& key, const Order& order) {
  std::lock_guard lock(mutex_);
  auto by_size = routes_.find(key);
  if (by_size == routes_.end()) return std::nullopt;
  for (auto sizes : {Route::Sizes::Any, Route::Sizes::SameClass, Route::Sizes::Exact}) {
    auto found = by_size->second.find(Size::of(order, sizes));
    if (found != by_size->second.end() && order.deadlines.started < found->second.expires) return found->second;
  }
  return std::nullopt;
}

void Routes::remove(uint32_t id) {
  std::lock_guard lock(mutex_);
  auto entry = by_id_.extract(id);
  auto by_size = entry ? routes_.find(entry.mapped().first) : routes_.end();
  if (by_size == routes_.end()) return;
  // Compare ids before erasing, since a newer route may have replaced this one.
  auto found = by_size->second.find(entry.mapped().second);
  if (found != by_size->second.end() && found->second.id == id) by_size->second.erase(found);
  if (by_size->second.empty()) routes_.erase(by_size);
}

}  // namespace farbuf
