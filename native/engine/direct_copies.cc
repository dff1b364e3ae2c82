#include "engine/direct_copies.h"

#include "engine/engine.h"

namespace farbuf {
namespace {

constexpr size_t kRememberedRoutes = 4096;

// Tickets that JavaScript issues stay below 2^53. These start far higher, so the two never collide.
std::atomic<Ticket> last_ticket = Ticket{1} << 60;

struct RequestHeader {
  int64_t timeout_ms;    // negative for none
  int64_t notify_bytes;  // the size of the notification's data, or negative for no notification
  uint32_t transport_bytes;
  uint16_t zero_copy, compression;
};

// Encodes a notification exactly as `encodeNotification` in core/peers/notification.ts does.
Bytes notification(const std::string& name, std::span<const uint8_t> data) {
  Bytes message;
  append(message, static_cast<uint16_t>(name.size()));
  append(message, name.data(), name.size());
  append(message, data.data(), data.size());
  return message;
}

constexpr DirectCopies::Table table_for(DirectCopies* self) {
  return {
      self,
      [](DirectCopies* copies, DirectCopy* copy, const uint8_t* request, size_t size, int wait_ms) -> uint32_t {
        copies->start(*copy, {request, size}, wait_ms < 0);
        if (wait_ms > 0) copies->wait(*copy, Milliseconds(wait_ms));
        return copy->state;
      },
      [](DirectCopies* copies, DirectCopy* copy, int ms) -> uint32_t {
        copies->wait(*copy, Milliseconds(ms));
        return copy->state;
      },
      [](DirectCopies* copies, DirectCopy* copy) { copies->cancel(*copy); },
      [](DirectCopies* copies) { return copies->next_settled(); },
      [](DirectCopies* copies, uint32_t route, char* text, size_t room) {
        std::string description = copies->describe_route(route);
        description.copy(text, room);
        return description.size();
      },
  };
}

}  // namespace

DirectCopies::DirectCopies(Engine& engine, const Deadlines& defaults, Clock::duration polling)
    : table_(table_for(this)), defaults_(defaults), polling_(polling), engine_(&engine) {}

void DirectCopies::define_view(uint64_t id, PlacedView view) {
  std::lock_guard lock(views_mutex_);
  views_.insert_or_assign(id, std::move(view));
}

void DirectCopies::forget_view(uint64_t id) {
  std::lock_guard lock(views_mutex_);
  views_.erase(id);
}

Order DirectCopies::read_order(Reader& request, uint32_t& far_side, std::string& transport) {
  auto header = request.read<RequestHeader>();
  auto name = request.take(header.transport_bytes);
  transport.assign(name.begin(), name.end());
  auto notify = request.take(std::max<int64_t>(header.notify_bytes, 0));

  std::unique_lock lock(views_mutex_);
  ViewProgram program(request, views_, engine_->host());
  PlacedView from = program.next(), to = program.next();
  lock.unlock();
  bool writes = to.share != nullptr;
  auto [local, remote] = writes ? std::tie(from, to) : std::tie(to, from);
  if (local.share || !remote.share || (writes && !remote.share->writable))
    throw Error(Code::Invalid, "the copy needs the planner");

  far_side = remote.share->far_side;
  Order order{.ticket = ++last_ticket,
              .type = writes ? wire::Type::Write : wire::Type::Read,
              .share = remote.share->id,
              .selection = std::move(remote.layout),
              .local = std::move(local.layout),
              .zero_copy = header.zero_copy != 0,
              .compression = static_cast<Compression>(header.compression),
              .deadlines = defaults_,
              .completion = [this](Event outcome) { settle(outcome); }};
  order.deadlines.started = Clock::now();
  if (header.timeout_ms >= 0) order.deadlines.timeout = std::min(Milliseconds(header.timeout_ms), Deadlines::kNone);
  if (header.notify_bytes >= 0) order.message = notification(remote.share->name, notify);
  return order;
}

void DirectCopies::start(DirectCopy& copy, std::span<const uint8_t> request, bool announce) {
  std::shared_lock in_use(engine_mutex_);
  if (closed_) return;
  // Errors are ignored: the copy stays NotStarted, so the caller passes it to the planner, which reports the cause.
  attempt([&] {
    Reader reader(request);
    uint32_t far_side;
    std::string transport;
    Order order = read_order(reader, far_side, transport);
    copy.ticket = order.ticket;
    engine_->transfer(far_side, std::move(transport), std::move(order), [&](const Route& route) {
      std::lock_guard lock(mutex_);
      copy.route = route.id;
      copy.link = route.link;
      if (routes_.size() >= kRememberedRoutes && !routes_.contains(route.id)) routes_.erase(routes_.begin());
      routes_.try_emplace(route.id, route.description);
      running_[copy.ticket] = {&copy, announce};
      copy.state = DirectCopy::Running;
    });
  });
}

void DirectCopies::settle(const Event& outcome) {
  std::lock_guard lock(mutex_);
  auto found = running_.extract(outcome.ticket);
  if (!found) return;
  DirectCopy& copy = *found.mapped().copy;
  copy.fenced = outcome.fenced;
  copy.saved = outcome.saved;
  copy.host_copies = outcome.data.empty() ? -1 : outcome.data.front();
  if (!outcome.status.ok()) {
    std::string_view(code_name(outcome.status.code)).copy(copy.code, sizeof copy.code - 1);
    outcome.status.message.copy(copy.reason, sizeof copy.reason - 1);
  }
  if (found.mapped().announce) unreturned_.push_back(&copy);
  copy.state = DirectCopy::Settled;
  settled_.notify_all();
  if (found.mapped().announce || closed_) announced_.notify_all();
}

void DirectCopies::wait(const DirectCopy& copy, Milliseconds most) {
  auto is_over = [&] { return copy.state != DirectCopy::Running; };
  if (poll_for(std::min<Clock::duration>(polling_, most), is_over)) return;
  std::unique_lock lock(mutex_);
  settled_.wait_for(lock, most, is_over);
}

void DirectCopies::cancel(const DirectCopy& copy) {
  // The exclusive lock waits for any start() in progress, so that the copy has reached its link and can be found there.
  std::unique_lock in_use(engine_mutex_);
  if (engine_ && copy.state == DirectCopy::Running) engine_->cancel(copy.link, copy.ticket);
}

DirectCopy* DirectCopies::next_settled() {
  std::unique_lock lock(mutex_);
  announced_.wait(lock, [&] { return !unreturned_.empty() || (closed_ && running_.empty()); });
  if (unreturned_.empty()) return nullptr;
  DirectCopy* copy = unreturned_.front();
  unreturned_.pop_front();
  return copy;
}

std::string DirectCopies::describe_route(uint32_t route) {
  std::lock_guard lock(mutex_);
  auto found = routes_.find(route);
  return found == routes_.end() ? std::string() : *found->second;
}

void DirectCopies::close() {
  std::unique_lock in_use(engine_mutex_);
  std::vector<std::pair<Ticket, Ticket>> stopping;
  std::unique_lock lock(mutex_);
  closed_ = true;
  announced_.notify_all();
  for (const auto& [ticket, running] : running_) stopping.emplace_back(running.copy->link, ticket);
  lock.unlock();
  if (!engine_) return;
  for (auto [link, ticket] : stopping) engine_->cancel(link, ticket);
}

void DirectCopies::detach() {
  close();
  std::scoped_lock lock(engine_mutex_, views_mutex_);
  engine_ = nullptr;
  views_.clear();
}

void DirectCopies::abandon() {
  std::unique_lock lock(mutex_);
  auto left = running_;
  lock.unlock();
  for (const auto& [ticket, running] : left)
    settle({.ticket = ticket, .status = {Code::PeerLost, "the local node has ended"}});
}

}  // namespace farbuf
