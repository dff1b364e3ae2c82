// Misuses RDMA or Objective-C in the way that its argument names, so rules.test.js can check that the stand-ins notice.
#include <sys/mman.h>

#include <cstring>

#include "metal/objc.h"
#include "stand_in.h"
#include "thunderbolt/api.h"

namespace {

using namespace farbuf::thunderbolt;
using namespace farbuf::thunderbolt::ibv;
namespace objc = farbuf::metal;

constexpr uint32_t kDepth = 4, kFrame = 4096, kRegion = 16 * kFrame;

// One end of a cable: a queue pair, and a registered buffer whose midpoint is at a multiple of 4 GiB.
struct End {
  explicit End(int port) {
    int count;
    context = api().open_device(api().get_device_list(&count)[port]);
    api().query_gid(context, 1, 2, &gid);
    domain = api().alloc_pd(context);
    auto space =
        reinterpret_cast<uint64_t>(::mmap(nullptr, 2 * apple::k4GiB, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
    bytes = reinterpret_cast<uint8_t*>((space + kRegion + apple::k4GiB) / apple::k4GiB * apple::k4GiB - kRegion / 2);
    ::mprotect(bytes, kRegion, PROT_READ | PROT_WRITE);
    std::memset(bytes, port + 1, kRegion);
    key = api().reg_mr(domain, bytes, kRegion, kAllAccess)->lkey;
    queue = api().create_cq(context, 64, nullptr, nullptr, 0);
    pair = make_pair();
  }

  Qp* make_pair() {
    QpInitAttr wanted{nullptr, queue, queue, nullptr, {kDepth, kDepth, 1, 1, 0}, kUnreliableConnection, 0};
    return api().create_qp(domain, &wanted);
  }

  void move(int state, int mask, const End& peer) {
    QpAttr to{.qp_state = state,
              .dest_qp_num = peer.pair->qp_num,
              .ah_attr = {.dgid = peer.gid, .sgid_index = 2, .is_global = 1},
              .port_num = 1};
    api().modify_qp(pair, &to, kState | mask);
  }

  void connect(const End& peer) {
    move(kInit, kPkeyIndex | kPort | kAccessFlags, peer);
    move(kReadyToReceive, kAddressVector | kPathMtu | kDestinationQp | kReceivePsn, peer);
    move(kReadyToSend, kSendPsn, peer);
  }

  void send(uint32_t length, int opcode = kSend) {
    Sge memory{reinterpret_cast<uint64_t>(bytes), length, key};
    SendWr work{0, nullptr, &memory, 1, opcode, kSignalled, {}};
    context->post_send(pair, &work, nullptr);
  }

  void receive(uint32_t length, uint32_t offset = 0) {
    Sge memory{reinterpret_cast<uint64_t>(bytes) + offset, length, key};
    RecvWr work{0, nullptr, &memory, 1};
    context->post_recv(pair, &work, nullptr);
    watched = offset;
  }

  void report() {
    Wc done;
    while (context->poll_cq(queue, 1, &done) == 0) ::usleep(1000);
    std::printf("%s, %s\n", done.status ? "failed" : "succeeded", bytes[watched] == 1 ? "landed" : "did not land");
  }

  Context* context;
  Gid gid;
  Pd* domain;
  Cq* queue;
  Qp* pair;
  uint8_t* bytes;
  uint32_t key, watched = 0;
};

template <typename Make>
void count(Make make) {
  int made = 1;
  while (make()) made++;
  std::printf("%d\n", made);
}

}  // namespace

int main(int, char** arguments) {
  End a(0), b(1);
  a.connect(b);
  b.connect(a);
  auto string = [] { return objc::to_ns_string("text"); };
  std::string rule = arguments[1];
  if (rule == "none") b.receive(kFrame), a.send(kFrame), b.report();
  if (rule == "frames") b.receive(2 * kFrame), a.send(kFrame), b.report();
  if (rule == "depth") b.receive(kFrame), b.receive(kDepth * kFrame), a.send(kFrame), b.report();
  if (rule == "wrap") b.receive(kFrame, kRegion / 2), a.send(kFrame), b.report();
  // The first a.send is a two-frame RDMA WRITE. If it were delivered as a send, the one-frame receive would fail.
  if (rule == "write") b.receive(kFrame), a.send(2 * kFrame, 0), a.send(kFrame), b.report();
  if (rule == "pairs") count([&] { return a.make_pair(); });
  if (rule == "regions") count([&] { return api().reg_mr(a.domain, a.bytes, kFrame, kAllAccess); });
  if (rule == "reset") a.move(kReset, 0, b);
  if (rule == "pool") string();
  objc::Pool pool;
  if (rule == "selector") objc::send(string(), "misspelt");
  if (rule == "release") objc::send(string(), "release");
}
