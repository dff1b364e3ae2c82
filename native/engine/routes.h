#pragma once

#include <map>
#include <mutex>

#include "engine/deadlines.h"
#include "link/order.h"

namespace farbuf {

// Everything that decides a copy's path, apart from its size.
struct RouteKey {
  // An id that the planner assigns to each combination of peer, remote kind of memory, and way to map that memory.
  uint32_t far_side;
  const Memory* memory;
  wire::Type type;
  Region::Mappable mappable;  // how a write's source can be mapped
  bool zero_copy;
  std::string transport;  // the transport that the copy asked for, if any

  static RouteKey of(uint32_t far_side, const Order& order, std::string transport);
  auto operator<=>(const RouteKey&) const = default;
};

// A planning result that the engine stores, so that later copies of the same kind skip the planner.
struct Route {
  // The copy sizes that the route serves. Any: all sizes. Exact: only the size that it was planned for. SameClass:
  // copies whose byte count and piece count round down to the same powers of two as the planned copy's.
  enum class Sizes { Any, SameClass, Exact };

  uint32_t id;  // assigned by the planner
  Ticket link;
  Sizes sizes = Sizes::Any;
  Clock::time_point expires = kNever;
  std::shared_ptr<const std::string> description{};  // JSON from which callers of DirectCopies build receipts
};

class Routes {
 public:
  // Stores a route. `order` is the copy that the route was planned for.
  void add(RouteKey key, const Order& order, const Route& route);
  std::optional<Route> find(const RouteKey& key, const Order& order);
  void remove(uint32_t id);

 private:
  struct Size {
    Route::Sizes sizes;
    uint64_t bytes, pieces;

    static Size of(const Order& order, Route::Sizes sizes);
    auto operator<=>(const Size&) const = default;
  };

  std::mutex mutex_;
  std::map<RouteKey, std::map<Size, Route>> routes_;
  std::map<uint32_t, std::pair<RouteKey, Size>> by_id_;
};

}  // namespace farbuf
