#include "verbs/tables.h"

#include <algorithm>
#include <map>

#include "base/report.h"

namespace farbuf::verbs {
namespace {

// The words of one stretch in a kept key, as `keptKey` in plugins/verbs/keys.ts writes them.
enum Word { kRail, kIsHost, kAddress, kLength, kKey, kWords };

// Returns a table for each rail that reaches all of the memory.
std::map<size_t, KeyTable> tables_of(const farbuf_move_end& end) {
  std::map<size_t, KeyTable> tables;
  for (size_t at = 0; at + kWords <= end.key_words; at += kWords) {
    const uint64_t* words = end.key + at;
    tables[words[kRail]].add({words[kAddress], words[kLength], static_cast<uint32_t>(words[kKey])});
  }
  uint64_t whole = 0;
  for (const auto& [rail, table] : tables) whole = std::max(whole, table.size());
  std::erase_if(tables, [&](const auto& entry) { return entry.second.size() < whole; });
  return tables;
}

Cursor cursor_of(const farbuf_move_end& end) {
  std::vector<double> extents;
  extents.reserve(2 * end.extent_count);
  for (const farbuf_extent& extent : std::span(end.extents, end.extent_count))
    extents.insert(extents.end(), {static_cast<double>(extent.address), static_cast<double>(extent.length)});
  return Cursor(std::move(extents));
}

void start(Pump& pump, const farbuf_move& move) {
  auto keys = std::make_shared<std::vector<RailKeys>>();
  auto remote = tables_of(move.remote);
  for (auto& [rail, local] : tables_of(move.local)) {
    if (remote.contains(rail)) keys->push_back({rail, std::move(local), std::move(remote[rail])});
  }
  if (keys->empty()) return move.done(move.context, move.id, FARBUF_MOVE_STOPPED, "no NIC has keys for both ends");

  auto job = std::make_shared<Job>();
  job->id = move.id;
  job->writes = move.writes;
  job->local_is_host = move.local.key[kIsHost];
  job->local = cursor_of(move.local);
  job->remote = cursor_of(move.remote);
  job->rail_keys = std::move(keys);
  job->done = [done = move.done, context = move.context, id = move.id](const Status& status) {
    int failure = status.code == Code::Aborted ? FARBUF_MOVE_STOPPED : FARBUF_MOVE_BROKEN;
    done(context, id, status.ok() ? int{FARBUF_MOVE_LANDED} : failure, status.message.c_str());
  };
  pump.submit(std::move(job));
}

}  // namespace

std::shared_ptr<LentPoster> lend(std::shared_ptr<Pump> pump) {
  auto lent = std::make_shared<LentPoster>(std::move(pump));
  farbuf_poster& table = lent->table;
  table.start = [](void* self, const farbuf_move* move) { start(*LentPoster::of(self).subject, *move); };
  table.cancel = [](void* self, uint64_t id) { LentPoster::of(self).subject->cancel(id); };
  table.sever = [](void* self, const char* reason) { LentPoster::of(self).subject->sever(reason); };
  table.stop = [](void* self) { LentPoster::of(self).subject->stop(); };
  table.progress = [](void* self) { return LentPoster::of(self).subject->progress(); };
  return lent;
}

std::shared_ptr<LentGrant> lend(std::vector<std::shared_ptr<Registration>> registrations) {
  auto lent = std::make_shared<LentGrant>(std::move(registrations));
  lent->table.revoke = [](void* self, farbuf_error* error) {
    int failed = 0;
    for (const auto& it : LentGrant::of(self).subject) failed |= report(error, [&] { it->release(); });
    return failed;
  };
  return lent;
}

}  // namespace farbuf::verbs
