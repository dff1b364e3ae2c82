#include "rings.h"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/driver.h"

namespace fabric {
namespace {

namespace cuda = farbuf::cuda;
using namespace std::chrono_literals;

constexpr size_t kSlot = 64, kRecordOffset = 512, kRingsOffset = 1024;
constexpr uint8_t kWrite = 0x08, kRead = 0x10, kAsksForCompletion = 0x08;
constexpr uint32_t kInline = 0x80000000, kGpuMemory = 2, kByProxy = 1, kByGpu = 2;

uint32_t big32(const uint8_t* at) { return uint32_t{at[0]} << 24 | at[1] << 16 | at[2] << 8 | at[3]; }
uint64_t big64(const uint8_t* at) { return uint64_t{big32(at)} << 32 | big32(at + 4); }

template <typename T>
void store(uint8_t* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

}  // namespace

Rings::Rings(ibv_pd* domain, uint32_t depth, bool by_proxy) : endpoint_(domain), depth_(depth) {
  prepare_gpu();
  std::vector<uint8_t> image(kRingsOffset + 2 * depth * kSlot);
  cuda::check(cuda::api().allocate(&memory_, image.size()), "allocate the rings");
  cuda::check(cuda::api().host_allocate(reinterpret_cast<void**>(&words_), 2 * sizeof *words_, 3), "map the doorbell");
  words_[0] = words_[1] = 0;
  requests_ = memory_ + kRingsOffset;
  completions_ = requests_ + depth * kSlot;

  uint8_t* pair = image.data();
  uint32_t number = endpoint_.number();
  store(pair + 24, number);
  store(pair + 28, number << 8);
  for (uint32_t segments = 0; segments <= 5; segments++)
    store(pair + 32 + 4 * segments, htobe32(number << 8 | segments));
  store(pair + 60, static_cast<uint16_t>(depth));
  store(pair + 62, static_cast<uint16_t>(depth - 1));
  store(pair + 64, requests_);
  store(pair + 72, memory_ + kRecordOffset + 4);
  store(pair + 80, words_ + by_proxy);
  store(pair + 160, completions_);
  store(pair + 172, depth);
  store(pair + 192, depth - 1);
  store(pair + 196, uint8_t{kSlot});
  store(pair + 208, kGpuMemory);
  store(pair + 288, by_proxy ? kByProxy : kByGpu);
  store(pair + 292, kGpuMemory);
  for (uint32_t slot = 0; slot < depth; slot++) image[completions_ - memory_ + slot * kSlot + 63] = 0xf1;
  Piece whole{memory_, image.size(), true};
  scatter({&whole, 1}, image.data());
}

Rings::~Rings() {
  ending_ = true;
  endpoint_.interrupt();
  if (thread_.joinable()) thread_.join();
  cuda::api().free(memory_);
  stand_in::trace("destroy " + std::to_string(done_) + " " + std::to_string(relayed_));
}

void Rings::start() {
  thread_ = std::thread([this] { run(); });
}

bool Rings::relay_doorbell() {
  uint64_t posted = std::atomic_ref(words_[1]).load();
  if (posted == std::exchange(relayed_, posted)) return false;
  uint64_t number = htobe32(endpoint_.number() << 8);
  std::atomic_ref(words_[0]).store(number << 32 | htobe32(static_cast<uint32_t>(posted) << 8));
  return true;
}

uint32_t Rings::pending() const {
  uint8_t doorbell[8];
  store(doorbell, std::atomic_ref(words_[0]).load());
  if (big32(doorbell + 4) >> 8 != endpoint_.number()) return 0;
  uint32_t count = ((big32(doorbell) >> 8) - static_cast<uint32_t>(done_)) & 0xffff;
  if (count > depth_) stand_in::violation("more requests were posted than the ring holds");
  return count;
}

Request Rings::decode(const uint8_t* slot, uint64_t index) const {
  uint32_t length = big32(slot + 32);
  Request request{slot[3] == kRead, (length & kInline) != 0, false,           length & ~kInline, big32(slot + 36),
                  big32(slot + 24), big64(slot + 40),        big64(slot + 16)};
  std::memcpy(request.payload, slot + 36, sizeof request.payload);
  // Reject a length of 0, which a real NIC takes as 2 GiB.
  bool fits = request.length > 0 && (!request.is_inline || (!request.reads && request.length <= 12));
  request.malformed = !fits || (slot[3] != kWrite && !request.reads) ||
                      (big32(slot) >> 8 & 0xffff) != (index & 0xffff) ||
                      big32(slot + 4) != (endpoint_.number() << 8 | 3) || slot[11] != kAsksForCompletion;
  return request;
}

void Rings::serve(uint32_t count) {
  std::vector<uint8_t> slots(count * kSlot), entries(count * kSlot);
  Piece ring{requests_ + done_ % depth_ * kSlot, slots.size(), true};
  gather({&ring, 1}, slots.data());
  std::vector<Request> requests;
  for (uint32_t i = 0; i < count; i++) requests.push_back(decode(&slots[i * kSlot], done_ + i));
  Outcome outcome = endpoint_.execute(requests);

  for (uint32_t i = 0; i < count; i++) {
    uint8_t* entry = &entries[i * kSlot];
    entry[55] = i < outcome.count ? kSuccess : i == outcome.count ? outcome.syndrome : kFlushed;
    store(entry + 56, htobe32(slots[i * kSlot + 3] << 24 | endpoint_.number()));
    store(entry + 60, htobe16(static_cast<uint16_t>(done_ + i)));
    entry[63] = (entry[55] ? 0xd0 : 0) | ((done_ + i) / depth_ & 1);
  }
  // The first error must be visible before the flush errors that follow it, but one write's bytes may land in any
  // order. So write the completions up to and including the first error, and then write the rest.
  size_t lead = std::min<size_t>(outcome.count + 1, count) * kSlot;
  for (auto [start, length] : {std::pair{size_t{0}, lead}, {lead, entries.size() - lead}}) {
    ring = {completions_ + done_ % depth_ * kSlot + start, length, true};
    if (length > 0) scatter({&ring, 1}, entries.data() + start);
  }
  done_ += count;
}

void Rings::run() {
  constexpr uint64_t kMostAtOnce = 512;
  auto worked = std::chrono::steady_clock::now();
  while (!ending_) {
    uint64_t life = stand_in::setting("FAKE_DOCA_STOPS_AFTER", UINT64_MAX);
    uint64_t count =
        std::min({uint64_t{pending()}, depth_ - done_ % depth_, kMostAtOnce, life - std::min(life, done_)});
    if (count > 0) {
      serve(static_cast<uint32_t>(count));
      worked = std::chrono::steady_clock::now();
    } else {
      std::this_thread::sleep_for(std::chrono::steady_clock::now() - worked < 20ms ? 20us : 5000us);
    }
  }
}

}  // namespace fabric
