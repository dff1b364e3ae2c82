// The C function tables through which the engine starts transfers on a Pump and revokes keys. farbuf.h specifies them.
#pragma once

#include "farbuf.h"
#include "verbs/grant.h"
#include "verbs/pump.h"

namespace farbuf::verbs {

// A C table and the object that implements it. Both stay alive between the engine's `retain` and `release` calls.
template <typename Table, typename Subject>
struct Lent : std::enable_shared_from_this<Lent<Table, Subject>> {
  explicit Lent(Subject it) : subject(std::move(it)) {
    table.abi_version = FARBUF_ABI_VERSION;
    table.struct_size = sizeof table;
    table.self = this;
    table.retain = [](void* self) { of(self).retained = of(self).shared_from_this(); };
    table.release = [](void* self) { std::exchange(of(self).retained, nullptr); };
  }

  static Lent& of(void* self) { return *static_cast<Lent*>(self); }

  Subject subject;
  Table table{};
  std::shared_ptr<Lent> retained;
};

using LentPoster = Lent<farbuf_poster, std::shared_ptr<Pump>>;
using LentGrant = Lent<farbuf_grant, std::shared_ptr<Grant>>;

std::shared_ptr<LentPoster> lend(std::shared_ptr<Pump> pump);
std::shared_ptr<LentGrant> lend(std::shared_ptr<Grant> grant);

}  // namespace farbuf::verbs
