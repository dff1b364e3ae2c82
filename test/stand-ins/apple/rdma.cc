// The stand-in for Apple's librdma, with its documented limits and reported faults. On misuse it behaves as the real
// library is said to, and logs "broken RULE" to the trace file. A thread delivers messages asynchronously.
//
//   FAKE_RDMA_PORTS            "DEVICE OWN_ADDRESS FAR_ADDRESS", comma-separated; "-" for no address or no cable
//                              With "/PREFIX", a loopback OWN_ADDRESS is also listed as a network interface
//   FAKE_RDMA_CABLES           a folder that all Macs share; a file "unplugged-ADDRESS" in it pulls that cable
//   FAKE_RDMA_QUEUE_PAIRS=11   the reported max_qp; the real limit is one less
//   FAKE_RDMA_REGIONS=100      the reported max_mr
//   FAKE_RDMA_DOMAINS=11       how many protection domains can ever be made
//   FAKE_RDMA_LARGEST=16384    longer messages never arrive
//   FAKE_RDMA_DEEPEST=4095     sends beyond this many unfinished frames never arrive
//   FAKE_RDMA_LOSE             if N, the Nth message that this process sends never arrives
//   FAKE_RDMA_DEAD_PAIRS=0     if N, the first N queue pairs to connect send nothing
//   FAKE_RDMA_PORT=1           the only port number on each device that can be active
//   FAKE_RDMA_REFUSES=0        1 if receives are refused with -ENOMEM, and errno is left alone
//   FAKE_RDMA_LANDING_US=0     how long each message takes to land
//   FAKE_RDMA_BYTES_PER_US=0   the cable's rate; 0 for unlimited
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <deque>
#include <map>
#include <mutex>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "cable.h"
#include "thunderbolt/abi.h"

namespace apple {
namespace {

using namespace farbuf::thunderbolt::ibv;

constexpr int kIpv4Index = 2;
constexpr int kLengthError = 1, kProtectionError = 4;

std::mutex& mutex = *new std::mutex;
void broken(const std::string& rule) { trace("broken " + rule); }
std::string in_cable_folder(const std::string& name) { return text_setting("FAKE_RDMA_CABLES") + "/" + name; }

template <typename T = void>
T* refuse(int number) {
  errno = number;
  return nullptr;
}

Gid gid_of(const std::string& address) {
  Gid gid{};
  if (::inet_pton(AF_INET, address.c_str(), &gid[12]) == 1) gid[10] = gid[11] = 0xff;
  return gid;
}

struct Socket : Device {
  bool up() const {
    return far != "-" && ::access(in_cable_folder("unplugged-" + own).c_str(), F_OK) &&
           ::access(in_cable_folder("unplugged-" + far).c_str(), F_OK);
  }
  std::string name, own, far;
  int prefix = 0;
  uint64_t pairs = 0, domains = 0, queues = 0, sends = 0;
  std::map<uint32_t, Mr> regions;
  std::map<uint32_t, int> posted;  // the number of posted receives, by lkey
  std::atomic<int> destroying = 0;
};

std::vector<Device*>& sockets() {
  static auto* all = [] {
    auto* list = new std::vector<Device*>;
    std::istringstream ports(text_setting("FAKE_RDMA_PORTS"));
    for (std::string port; std::getline(ports, port, ',');) {
      auto* socket = new Socket{};
      socket->node_type = socket->transport_type = kThunderbolt;
      std::istringstream(port) >> socket->name >> socket->own >> socket->far;
      if (size_t slash = socket->own.find('/'); slash != std::string::npos) {
        socket->prefix = std::stoi(socket->own.substr(slash + 1));
        socket->own.resize(slash);
      }
      list->push_back(socket);
    }
    return list;
  }();
  return *all;
}

Socket& socket_of(Context* context) { return *static_cast<Socket*>(context->device); }

struct Completions {
  Socket& socket;
  size_t capacity;
  int users = 0;
  std::deque<Wc> ready{};
  std::deque<std::pair<Clock::time_point, Wc>> leaving{};  // send completions, and when each becomes visible
};

struct Pair : Qp {
  void complete(uint64_t id, int status, uint32_t length) {
    if (completions->ready.size() + completions->leaving.size() >= completions->capacity)
      return broken("a completion queue overflowed");
    completions->ready.push_back({id, status, 0, 0, length, {}});
  }

  // Checks that `memory` is in a registered region. Sets `wrapped` if a 4 GiB boundary lies between the start of that
  // region and the end of `memory`. Apple's driver keeps only the low 32 bits of an address, so it would silently
  // access the wrong memory in that case.
  int check(const Sge& memory, bool& wrapped) {
    auto region = socket->regions.find(memory.lkey);
    auto start = region == socket->regions.end() ? UINT64_MAX : reinterpret_cast<uint64_t>(region->second.addr);
    if (memory.addr < start || memory.addr + memory.length > start + region->second.length)
      return broken("memory is not registered"), kProtectionError;
    wrapped = (memory.addr + memory.length - 1) / k4GiB != start / k4GiB;
    if (wrapped) broken("a region crosses 4 GiB");
    return 0;
  }

  void land() {
    Cable::Frame& first = inbox->at(inbox->taken);
    uint32_t length = first.message_length, frames = frames_of(length);
    if (first.psn == receive_psn && !deaf && receives.empty()) {
      broken("a send came before its receive");
      deaf = true;
    }
    if (first.psn == receive_psn && !deaf) {
      auto [id, memory] = receives.front();
      receives.pop_front();
      socket->posted[memory.lkey]--;
      receive_frames -= frames_of(memory.length);
      bool wrapped = false;
      int status = overfilled || frames != frames_of(memory.length) ? kLengthError : check(memory, wrapped);
      // Like the device, write whole frames, even past the receive's length.
      for (uint32_t i = 0; i < frames && !status && !wrapped; i++) {
        std::memcpy(reinterpret_cast<uint8_t*>(memory.addr) + i * kFrame, inbox->at(inbox->taken + i).bytes, kFrame);
      }
      complete(id, status, length);
    }
    inbox->taken += frames;
  }

  void run() {
    for (uint64_t delay = setting("FAKE_RDMA_LANDING_US", 0);;) {
      while (::sem_wait(&inbox->messages) != 0) continue;
      if (delay && !stopping) ::usleep(delay);
      if (!stopping) std::this_thread::sleep_until(inbox->at(inbox->taken).arrives);
      std::lock_guard lock(mutex);
      if (stopping) return;
      land();
    }
  }

  Socket* socket;
  Completions* completions;
  uint32_t depth, send_frames = 0, receive_frames = 0, send_psn = 0, receive_psn = 0;
  int state = kReset;
  bool deaf = false, mute = false, overfilled = false;
  std::atomic<bool> stopping = false;
  Clock::time_point cable_free;
  std::string path;
  std::shared_ptr<Cable> inbox, outbox;
  std::deque<std::pair<uint64_t, Sge>> receives;
  std::thread device;
};

auto& senders = *new std::map<Completions*, Pair*>;
// Tags a send's completion, in `vendor_err`. Polling such a completion frees the send's space in the send queue.
constexpr uint32_t kSendMark = 0x5e4d;

int poll_cq(Cq* queue, int most, Wc* out) {
  std::lock_guard lock(mutex);
  auto* completions = reinterpret_cast<Completions*>(queue);
  for (auto& sends = completions->leaving; !sends.empty() && sends.front().first <= Clock::now(); sends.pop_front())
    completions->ready.push_back(sends.front().second);
  int count = 0;
  for (; count < most && !completions->ready.empty(); completions->ready.pop_front()) {
    Wc& done = out[count++] = completions->ready.front();
    if (done.vendor_err == kSendMark && senders.contains(completions))
      senders[completions]->send_frames -= frames_of(std::exchange(done.byte_len, 0));
  }
  return count;
}

Pair& postable(Qp* qp, int entries) {
  auto& pair = *static_cast<Pair*>(qp);
  if (pair.socket->destroying) die("posted while a queue pair of the device was being destroyed");
  if (pair.state != kReadyToSend || entries != 1) die("posted before RTS, or not exactly one entry");
  return pair;
}

int post_send(Qp* qp, SendWr* work, SendWr**) {
  static const uint64_t lose = setting("FAKE_RDMA_LOSE", 0), largest = setting("FAKE_RDMA_LARGEST", 16384);
  static const uint64_t deepest = setting("FAKE_RDMA_DEEPEST", 4095), rate = setting("FAKE_RDMA_BYTES_PER_US", 0);
  static uint64_t messages = 0;
  Pair& pair = postable(qp, work->num_sge);
  std::lock_guard lock(mutex);
  if (work->opcode != kSend) return broken("only SEND is carried out"), 0;
  Sge memory = *work->sg_list;
  bool wrapped = false;
  int status = pair.check(memory, wrapped);
  if ((pair.send_frames += frames_of(memory.length)) > pair.depth)
    broken("a send queue was overfilled"), status = kLengthError;
  pair.cable_free =
      std::max(pair.cable_free, Clock::now()) + std::chrono::nanoseconds(rate ? memory.length * 1000ul / rate : 0);
  bool passes = memory.length <= largest && pair.send_frames <= deepest;
  if (++messages != lose && !status && !pair.mute && passes && pair.outbox && pair.socket->up()) {
    std::vector<uint8_t> elsewhere(wrapped ? memory.length : 0);
    pair.outbox->put(wrapped ? elsewhere.data() : reinterpret_cast<uint8_t*>(memory.addr), memory.length, pair.send_psn,
                     pair.cable_free);
  }
  pair.completions->leaving.emplace_back(pair.cable_free, Wc{work->wr_id, status, 0, kSendMark, memory.length, {}});
  if (++pair.socket->sends % 100 == 0) trace("100 sends " + pair.socket->name);
  return 0;
}

int post_recv(Qp* qp, RecvWr* work, RecvWr**) {
  if (setting("FAKE_RDMA_REFUSES", 0)) return -ENOMEM;
  Pair& pair = postable(qp, work->num_sge);
  std::lock_guard lock(mutex);
  if ((pair.receive_frames += frames_of(work->sg_list->length)) > pair.depth)
    broken("a receive queue was overfilled"), pair.overfilled = true;
  pair.receives.emplace_back(work->wr_id, *work->sg_list);
  pair.socket->posted[work->sg_list->lkey]++;
  return 0;
}

}  // namespace

// Appends the ports to libc's interface list. Their entries are made only once, since freeifaddrs does not free them.
EXPORT int getifaddrs(ifaddrs** list) noexcept {
  static ifaddrs* const ports = [] {
    ifaddrs* first = nullptr;
    for (Device* device : sockets()) {
      auto& socket = *static_cast<Socket*>(device);
      if (!socket.prefix) continue;
      auto ipv4 = [](in_addr_t bits) { return reinterpret_cast<sockaddr*>(new sockaddr_in{AF_INET, 0, {bits}}); };
      first = new ifaddrs{first, socket.name.data() + std::strlen("rdma_"), IFF_UP | IFF_RUNNING | IFF_LOOPBACK,
                          ipv4(::inet_addr(socket.own.c_str())), ipv4(htonl(~0u << (32 - socket.prefix)))};
    }
    return first;
  }();
  if (REAL(getifaddrs)(list) != 0) return -1;
  while (*list) list = &(*list)->ifa_next;
  *list = ports;
  return 0;
}

EXPORT Device** ibv_get_device_list(int* count) { return *count = sockets().size(), sockets().data(); }
EXPORT void ibv_free_device_list(Device**) {}
EXPORT const char* ibv_get_device_name(Socket* socket) { return socket->name.c_str(); }
EXPORT const char* ibv_wc_status_str(int status) {
  return status == kLengthError ? "local length error" : "local protection error";
}
EXPORT void ibv_reg_dmabuf_mr() { die("an undocumented symbol was called"); }

EXPORT Context* ibv_open_device(Device* device) {
  return new Context{.device = device, .poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv};
}

EXPORT int ibv_query_device(Context*, DeviceAttr* out) {
  *out = {.max_qp = static_cast<int>(setting("FAKE_RDMA_QUEUE_PAIRS", 11)),
          .max_mr = static_cast<int>(setting("FAKE_RDMA_REGIONS", 100)),
          .phys_port_cnt = static_cast<uint8_t>(setting("FAKE_RDMA_PORT", 1))};
  return 0;
}

EXPORT int ibv_query_port(Context* context, uint8_t number, PortAttr* out) {
  bool active = number == setting("FAKE_RDMA_PORT", 1) && socket_of(context).up();
  *out = {.state = active ? kPortActive : 1, .active_mtu = 5, .gid_tbl_len = 1024};
  return 0;
}

EXPORT int ibv_query_gid(Context* context, uint8_t, int index, Gid* out) {
  *out = index == kIpv4Index ? gid_of(socket_of(context).own) : Gid{{0xfe, 0x80}};
  return 0;
}

EXPORT void* ibv_alloc_pd(Context* context) {
  std::lock_guard lock(mutex);
  Socket& socket = socket_of(context);
  trace("new domain " + socket.name);
  return socket.up() && socket.domains++ < setting("FAKE_RDMA_DOMAINS", 11) ? &socket : refuse(ENOMEM);
}

EXPORT Mr* ibv_reg_mr(Socket* socket, void* address, size_t length, int access) {
  static uint32_t last_key = 0x100;
  if (!socket) die("registered with no protection domain");
  std::lock_guard lock(mutex);
  if (access != kAllAccess || reinterpret_cast<uint64_t>(address) % ::getpagesize() != 0) return refuse<Mr>(EINVAL);
  if (socket->regions.size() >= setting("FAKE_RDMA_REGIONS", 100))
    return broken("too many regions"), refuse<Mr>(ENOMEM);
  trace("new region");
  ++last_key;
  return &(socket->regions[last_key] = {nullptr, socket, address, length, 0, last_key, last_key});
}

EXPORT int ibv_dereg_mr(Mr* region) {
  std::lock_guard lock(mutex);
  auto* socket = static_cast<Socket*>(region->pd);
  if (!socket->up()) broken("a release on a lost link");
  if (socket->posted[region->lkey] > 0) broken("a region went before the queue pair that uses it");
  if (::msync(region->addr, region->length, MS_ASYNC) != 0) broken("memory was unmapped while registered");
  trace("gone region");
  socket->regions.erase(region->lkey);
  return 0;
}

EXPORT void* ibv_create_cq(Context* context, int entries, void*, void*, int) {
  std::lock_guard lock(mutex);
  Socket& socket = socket_of(context);
  if (entries > 4096) return refuse(EINVAL);
  if (socket.queues >= (setting("FAKE_RDMA_QUEUE_PAIRS", 11) < 11 ? 6 : 11)) return refuse(EBUSY);
  socket.queues++;
  trace("new completions");
  return new Completions{socket, static_cast<size_t>(entries)};
}

EXPORT int ibv_destroy_cq(Completions* completions) {
  std::lock_guard lock(mutex);
  if (completions->users > 0) die("a completion queue went before its queue pair");
  if (!completions->socket.up()) broken("a release on a lost link");
  completions->socket.queues--;
  trace("gone completions");
  delete completions;
  return 0;
}

EXPORT Qp* ibv_create_qp(Socket* socket, QpInitAttr* wanted) {
  static uint32_t made = 0;
  std::lock_guard lock(mutex);
  if (wanted->qp_type != kUnreliableConnection) return refuse<Qp>(EOPNOTSUPP);
  if (wanted->cap.max_send_sge != 1 || wanted->cap.max_inline_data || wanted->send_cq != wanted->recv_cq)
    return refuse<Qp>(EINVAL);
  if (socket->pairs + 1 >= setting("FAKE_RDMA_QUEUE_PAIRS", 11)) return refuse<Qp>(EBUSY);
  socket->pairs++;
  auto* pair = new Pair{};
  pair->socket = socket;
  pair->completions = reinterpret_cast<Completions*>(wanted->send_cq);
  pair->completions->users++;
  senders[pair->completions] = pair;
  pair->depth = std::min(wanted->cap.max_send_wr, 4095u);
  pair->qp_num = ::getpid() << 10 | (++made & 1023);
  pair->path = in_cable_folder(socket->own + "-" + std::to_string(pair->qp_num));
  pair->inbox = Cable::open(pair->path, 2 * pair->depth);
  pair->device = std::thread([pair] { pair->run(); });
  trace("new pair");
  trace("used " + socket->name);
  return pair;
}

EXPORT int ibv_query_qp(Pair* pair, QpAttr* out, int, QpInitAttr*) {
  out->cap = {pair->depth, pair->depth, 1, 1, 0};
  return 0;
}

EXPORT int ibv_modify_qp(Pair* pair, QpAttr* to, int mask) {
  static const int kMasks[] = {0, kState | kPkeyIndex | kPort | kAccessFlags,
                               kState | kAddressVector | kPathMtu | kDestinationQp | kReceivePsn, kState | kSendPsn};
  static uint64_t connected = 0;
  std::lock_guard lock(mutex);
  if (to->qp_state != pair->state + 1 || to->qp_state > kReadyToSend)
    die("a queue pair moved to ERR or RESET, or was tried twice");
  if (mask != kMasks[to->qp_state]) return EINVAL;
  if (mask & kPort && to->port_num != setting("FAKE_RDMA_PORT", 1)) return EINVAL;
  pair->state = to->qp_state;
  if (to->qp_state == kReadyToReceive) {
    const AhAttr& path = to->ah_attr;
    if (!path.is_global || path.sgid_index != kIpv4Index || !text_setting("FAKE_BRIDGE_MEMBERS").empty()) return EINVAL;
    if (!pair->socket->up() || path.dgid != gid_of(pair->socket->far)) return ETIMEDOUT;
    pair->outbox = Cable::open(in_cable_folder(pair->socket->far + "-" + std::to_string(to->dest_qp_num)));
    pair->receive_psn = to->rq_psn;
    pair->mute = connected++ < setting("FAKE_RDMA_DEAD_PAIRS", 0);
  }
  if (to->qp_state == kReadyToSend) pair->send_psn = to->sq_psn;
  return 0;
}

EXPORT int ibv_destroy_qp(Pair* pair) {
  pair->socket->destroying++;
  pair->stopping = true;
  ::sem_post(&pair->inbox->messages);
  pair->device.join();
  ::unlink(pair->path.c_str());
  std::lock_guard lock(mutex);
  for (const auto& [id, memory] : pair->receives) pair->socket->posted[memory.lkey]--;
  pair->socket->pairs--;
  pair->socket->destroying--;
  pair->completions->users--;
  pair->completions->leaving.clear();
  senders.erase(pair->completions);
  trace("gone pair");
  if (!pair->receives.empty()) trace("destroyed with receives posted");
  delete pair;
  return 0;
}

}  // namespace apple
