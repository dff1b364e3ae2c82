#include "verbs/tables.h"

#include <algorithm>
#include <map>

#include "base/report.h"

namespace farbuf::verbs {
namespace {

// The format in which the engine caches key tables, as written by `keptKey` in plugins/verbs/keys.ts. Each region has a
// header, followed by one row for each registered range.
enum HeaderWord { kSize, kIsHost, kRows, kHeaderWords };
enum RowWord { kTag, kAddress, kLength, kKey, kRowWords };
// The kTag word holds a rail's index in its low bits. Its other bits identify the pair of memory kinds (local and
// remote) that uses the rail.
constexpr uint64_t kRailMask = 0xffff;

std::map<uint64_t, KeyTable> tables_of(const farbuf_move_end& end) {
  std::map<uint64_t, KeyTable> tables;
  uint64_t start = 0;
  for (const uint64_t* header = end.key; header < end.key + end.key_words;) {
    const uint64_t* row = header + kHeaderWords;
    for (uint64_t left = header[kRows]; left > 0; left--, row += kRowWords) {
      KeyTable& table = tables[row[kTag]];
      if (table.size() < start) table.add({0, start - table.size(), 0});
      table.add({row[kAddress], row[kLength], static_cast<uint32_t>(row[kKey])});
    }
    start += header[kSize];
    header = row;
  }
  return tables;
}

bool covers(const KeyTable& table, const farbuf_move_end& end) {
  return std::ranges::all_of(std::span(end.extents, end.extent_count), [&](const farbuf_extent& it) {
    return table.has_holes() ? table.covers(it.address, it.length) : it.address + it.length <= table.size();
  });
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
  bool covered = true;
  for (auto& [tag, local] : tables_of(move.local)) {
    if (!remote.contains(tag)) continue;
    covered &= covers(local, move.local) && covers(remote[tag], move.remote);
    keys->push_back({tag & kRailMask, std::move(local), std::move(remote[tag])});
  }
  if (keys->empty() || !covered)
    return move.done(move.context, move.id, FARBUF_MOVE_STOPPED, "the kept keys do not reach all of the copy");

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

std::shared_ptr<LentGrant> lend(std::shared_ptr<Grant> grant) {
  auto lent = std::make_shared<LentGrant>(std::move(grant));
  lent->table.revoke = [](void* self, farbuf_error* error) {
    return report(error, [&] { LentGrant::of(self).subject->revoke(); });
  };
  return lent;
}

}  // namespace farbuf::verbs
