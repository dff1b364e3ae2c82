#include "link/mapping_link.h"

#include "link/ring_pipe.h"

namespace farbuf {
namespace {

using wire::Type;

bool same_family(const Memory& a, const Memory& b) {
  return a.table() && b.table() && a.table()->open_handle == b.table()->open_handle;
}

}  // namespace

MappingLink::MappingLink(Context& context, Ticket ticket, Descriptor socket, Descriptor lifeline,
                         std::shared_ptr<Memory> opener, std::vector<std::shared_ptr<Memory>> siblings)
    : Link(context, ticket, pipes_over<RingPipe>({&socket, 1})),
      opener_(std::move(opener)),
      siblings_(std::move(siblings)),
      lifeline_(std::make_shared<Socket>(std::move(lifeline))),
      borrowing_(when_released([lifeline = lifeline_] { lifeline->end_writing(); })) {
  if (platform::peer_user(express().pipe().socket().fd()) != ::geteuid())
    throw Error(Code::NoPath, "the peer runs as another user");
  if (opener_ != context.host && !(opener_->table() && opener_->table()->open_handle)) {
    throw Error(Code::Invalid, "the memory of a mapping link cannot open handles");
  }
}

void MappingLink::lend(Job& job, Bytes& description) {
  // Send the regions' handles inside touch(), which keeps the regions from being freed meanwhile.
  job.touch([&] {
    std::lock_guard lock(loans_mutex_);
    for (const RegionPtr& region : job.layout().regions()) {
      if (!lending_ || lent_.contains(region->id)) continue;
      wire::Header header{.type = Type::Lend, .subject = region->id, .length = region->size};
      const farbuf_memory* table = region->memory->table();
      if (!opener_->table() && region->file && !region->mapping) {
        header.id = region->arena_offset.value_or(0);
        express().enqueue({wire::frame(header), Descriptor::duplicate(region->file.get())});
        // Holding `loan` stops the provider from reusing the region's pages. That matters only if the region is part of
        // a larger file (an arena). If it has its own file, the OS keeps the mapped pages alive.
        lent_[region->id] = region->arena_offset ? region->loan : nullptr;
      } else if (same_family(*region->memory, *opener_) && table->export_handle && !region->mapping) {
        farbuf_handle handle{};
        call_table(Code::NoPath, *table, table->export_handle, region->address, region->size, &handle);
        express().enqueue({wire::frame(header, {handle.bytes, std::min<size_t>(handle.length, sizeof handle.bytes)})});
        lent_[region->id] = region->loan;
      } else {
        throw Error(Code::NoPath, "the source memory cannot be mapped by another process");
      }
    }
  });
  wire::encode(description, job.layout(), options_.version);
}

void MappingLink::describe(Request& request) {
  if (request.order.type == Type::Write) lend(*request.job, request.body);
  // Run an empty task, so that a pool thread is awake and spinning when the peer's Offer starts the device copy.
  bool will_use_device = request.order.type == Type::Read && !request.job->layout().memory().cpu_reachable();
  if (will_use_device && context_.polling > Clock::duration::zero()) context_.threads.run([] {});
}

void MappingLink::serve_write(uint64_t, const JobPtr& job, Reader& rest) { pull(job, rest); }

void MappingLink::serve_read(uint64_t id, const JobPtr& job) {
  Bytes source;
  lend(*job, source);
  if (!job->finished()) send({.type = Type::Offer, .id = id}, source);
}

void MappingLink::on_read_landed(uint64_t id) { send({.type = Type::Taken, .id = id}); }

void MappingLink::pull(const JobPtr& job, Reader& source) {
  // Open the source on the destination's device if possible, so that the device can copy without staging.
  const auto& destination = job->layout().regions().front()->memory;
  auto layout = wire::decode(source, [&](uint64_t id) {
    auto borrowed = find_borrowed(id);
    return borrowed->source(same_family(*destination, *opener_) ? destination : opener_for(*borrowed));
  });
  context_.copier.copy(job, std::move(layout), progress_reporter());
}

RegionPtr MappingLink::alias(Reader& source, bool writable) {
  RegionPtr whole;
  auto layout = wire::decode(source, [&](uint64_t id) {
    if (whole) throw Error(Code::NoPath, "the share is not one contiguous range");
    auto borrowed = find_borrowed(id);
    return whole = borrowed->alias(opener_for(*borrowed), writable);
  });
  if (layout->pieces() != 1) throw Error(Code::NoPath, "the share is not one contiguous range");
  if (whole->arena_offset) *whole->arena_offset += layout->runs().front().address - whole->address;
  whole->address = layout->runs().front().address;
  whole->size = layout->size();
  whole->read_only = !writable;
  return whole;
}

void MappingLink::on_offer(const RequestPtr& request, const Bytes& body) {
  Reader source(body);
  Status status = attempt([&] {
    if (request->order.type == Type::Read) return pull(request->job, source);
    if (request->order.type != Type::Map)
      throw Error(Code::Protocol, "an offer answers a request that is not a read or a map");
    deliver_region(request, alias(source, request->order.writable));
    on_read_landed(request->id);
  });
  if (!status.ok()) fail(request, status);
}

std::shared_ptr<Borrowed> MappingLink::find_borrowed(uint64_t id) {
  std::lock_guard lock(loans_mutex_);
  auto found = borrowed_.find(id);
  if (found == borrowed_.end()) throw Error(Code::Stale, "the source region was freed");
  return found->second;
}

const std::shared_ptr<Memory>& MappingLink::opener_for(const Borrowed& borrowed) const {
  auto holds = [&](const auto& it) { return same_family(*it, *opener_) && borrowed.is_held_by(*it); };
  auto found = std::ranges::find_if(siblings_, holds);
  return found == siblings_.end() ? opener_ : *found;
}

void MappingLink::on_lend(const wire::Header& header, const Bytes& handle, Descriptor file) {
  std::unique_lock lock(loans_mutex_);
  if (!lending_) return;
  if (borrowed_.contains(header.subject)) throw Error(Code::Protocol, "a region was lent twice");
  auto borrowing = borrowing_;
  lock.unlock();
  // The callback below runs when the region's last mapping is destroyed, possibly on a thread that holds a lock. So the
  // callback leaves it to a pool thread to send the Returned frame.
  auto receipt = when_released([link = std::weak_ptr(self<MappingLink>()), id = header.subject, borrowing] {
    if (auto alive = link.lock())
      alive->context_.threads.run([alive, id] { alive->send({.type = Type::Returned, .subject = id}); });
  });
  auto borrowed = std::make_shared<Borrowed>(header.id, header.length, handle, std::move(file), std::move(receipt));
  lock.lock();
  if (lending_) borrowed_[header.subject] = borrowed;
}

void MappingLink::recall(const Region& region) {
  std::unique_lock lock(loans_mutex_);
  if (!lent_.contains(region.id)) return;
  lock.unlock();
  send({.type = Type::Recall, .subject = region.id});
}

void MappingLink::on_own_frame(Lane& lane, const wire::Header& header) {
  Bytes body = lane.receive_body(header.body_size);
  auto drop = [&](auto& loans) {
    std::unique_lock lock(loans_mutex_);
    auto loan = loans.extract(header.subject);
    lock.unlock();
  };
  switch (header.type) {
    case Type::Lend:
      return on_lend(header, body, body.empty() ? static_cast<RingPipe&>(lane.pipe()).take_descriptor() : Descriptor());
    case Type::Offer:
      if (auto request = find_request(header.id)) on_offer(request, body);
      return;
    case Type::Taken:
      if (auto job = find_served(header.id, Type::Read)) job->finish({});
      return;
    case Type::Recall:
      return drop(borrowed_);
    case Type::Returned:
      return drop(lent_);
    default:
      throw Error(Code::Protocol, "a frame is of a type that mapping links do not carry");
  }
}

void MappingLink::on_closed() {
  std::unique_lock lock(loans_mutex_);
  lending_ = false;
  auto ours = std::pair(std::exchange(borrowing_, nullptr), std::exchange(borrowed_, {}));
  auto lent = std::exchange(lent_, {});
  lock.unlock();
  // A hung peer may still map our regions. Holding `lent` stops their pages from being reused, so hold it until the
  // peer closes its end of the `lifeline_` socket.
  context_.watcher.when_readable(*lifeline_, [lifeline = lifeline_, lent = std::move(lent)] {});
}

}  // namespace farbuf
