// The side of a link that serves the peer's requests. Nothing here waits for the JavaScript thread.
#include "link/link.h"

namespace farbuf {

using wire::Type;

void Link::on_request(const wire::Header& header, Bytes body) {
  std::unique_lock lock(mutex_);
  if (header.id != last_seen_ + 1) throw Error(Code::Protocol, "a request came out of order");
  if (served_.size() >= limits::kWindowRequests || served_bytes_ + body.size() > limits::kWindowBytes) {
    throw Error(Code::Protocol, "more requests came than the window allows");
  }
  lock.unlock();

  JobPtr job;
  Reader rest(body);
  auto sums = header.type == Type::Checksum ? std::make_shared<std::vector<uint32_t>>() : nullptr;
  Status status = attempt([&] {
    if (header.type == Type::Notify)
      return context_.notifications.deliver(ticket_, {header.subject, header.length}, std::move(body));
    if (header.type < Type::Write || header.type > Type::Map)
      throw Error(Code::Protocol, "the request is of an unknown type");
    LayoutPtr selection = wire::decode(rest);
    // A checksum request for zero bytes only asks whether the share still exists.
    if (sums && selection->size() == 0) return context_.registry.require(header.subject);
    job = admit(header, *selection, sums);
    if (options_.compresses)
      job->compression = std::min(static_cast<Compression>(header.compression), Compression::Always);
  });

  lock.lock();
  last_seen_ = header.id;
  if (job && !closed_.ok()) status = closed_;
  lock.unlock();
  seen_.notify_all();
  if (!job) return answer(header.id, status, {});

  if (status.ok() && !job->finished()) {
    status = attempt([&] {
      if (header.type == Type::Checksum) return context_.copier.checksum(job, sums, progress_reporter());
      return header.type == Type::Write ? serve_write(header.id, job, rest) : serve_read(header.id, job);
    });
  }
  if (!status.ok()) job->finish(status);
}

JobPtr Link::admit(const wire::Header& header, const Layout& selection,
                   const std::shared_ptr<std::vector<uint32_t>>& sums) {
  auto ended = [link = self(), id = header.id, sums](const Status& status) {
    link->answer(id, status, sums && status.ok() ? bytes_of(*sums) : Bytes{});
  };
  JobPtr job = context_.registry.admit_peer(header.subject, selection, header.type == Type::Write, ended);
  // Even a tiny request can need a large layout or many checksums, so limit the memory that they take. For example, a
  // request can select all of a share, or one page a million times.
  uint64_t memory = job->layout().runs().size() * (sizeof(farbuf_run) + sizeof(Layout::Origin)) +
                    (sums ? job->layout().size() / FARBUF_CHECKSUM_BLOCK * sizeof(uint32_t) : 0);
  std::unique_lock lock(mutex_);
  if (served_memory_ + memory > limits::kServedMemoryBytes) {
    lock.unlock();
    job->finish({Code::Limit, "the views of the requests in progress on this link take too much memory"});
  } else if (!job->finished()) {  // a revoke may have ended it already
    uint64_t payload = header.type == Type::Read || header.type == Type::Write ? job->layout().size() : 0;
    served_[header.id] = {header.type == Type::Map ? Type::Read : header.type, job, header.body_size, memory, payload};
    served_bytes_ += header.body_size;
    served_memory_ += memory;
  }
  return job;
}

JobPtr Link::find_served(uint64_t id, Type type, bool wait) {
  std::unique_lock lock(mutex_);
  if (wait) seen_.wait(lock, [&] { return last_seen_ >= id || !closed_.ok(); });
  auto found = served_.find(id);
  return found == served_.end() || found->second.type != type ? nullptr : found->second.job;
}

void Link::set_result(uint64_t id, Bytes result) {
  std::lock_guard lock(mutex_);
  if (auto found = served_.find(id); found != served_.end()) found->second.result = std::move(result);
}

LinkCounters Link::counters() {
  std::lock_guard lock(mutex_);
  counters_.in_progress = served_.size();
  return counters_;
}

void Link::on_cancel(uint64_t id) {
  std::unique_lock lock(mutex_);
  auto found = served_.find(id);
  if (found == served_.end()) return;  // the request has ended, and its Done is on the way
  JobPtr job = found->second.job;
  lock.unlock();
  job->finish({Code::Aborted, "the copy was cancelled"});
}

void Link::answer(uint64_t id, const Status& status, const Bytes& result) {
  std::unique_lock lock(mutex_);
  auto entry = served_.extract(id);
  if (entry) {
    served_bytes_ -= entry.mapped().cost;
    served_memory_ -= entry.mapped().memory;
    if (status.ok())
      (entry.mapped().type == Type::Write ? counters_.bytes_written : counters_.bytes_read) += entry.mapped().payload;
  }
  if (!status.ok()) counters_.failures++;
  lock.unlock();
  send({.type = Type::Done, .status = status.code, .id = id},
       status.ok() ? (entry && result.empty() ? entry.mapped().result : result)
                   : Bytes(status.message.begin(), status.message.end()));
}

}  // namespace farbuf
