// An input's first byte selects what parses the input: the layout decoder, the codec, or one of three types of link.
#include "cable.h"
#include "engine/overlap.h"
#include "link/ring_pipe.h"
#include "node.h"
#include "payload/float_codec.h"

namespace farbuf::test {
namespace {

using wire::Type;

std::vector<uint64_t> addresses_of(const Layout& layout) {
  std::vector<uint64_t> all;
  layout.each_piece(0, layout.size(), [&](auto&, uint64_t at, uint64_t length) {
    while (length-- > 0) all.push_back(at++);
  });
  return all;
}

// Decodes two layouts, and applies the second to the first as a selection. Small results are checked byte by byte.
void read_piece_lists(Reader in) {
  LayoutPtr base, selection, picked;
  if (!attempt([&] { base = wire::decode(in), selection = wire::decode(in); }).ok()) return;
  Status status = attempt([&] { picked = base->select(*selection); });
  bool overlapping = overlaps_itself(*selection);
  if (base->size() > 20'000 || selection->size() > 20'000) return;

  std::vector<uint64_t> bytes = addresses_of(*base), picks = addresses_of(*selection), expected;
  for (uint64_t pick : picks) {
    if (pick < bytes.size()) expected.push_back(bytes[pick]);
  }
  CHECK(status.ok() == (expected.size() == picks.size()));
  if (!status.ok()) return;
  CHECK(addresses_of(*picked) == expected);
  Bytes encoded;
  wire::encode(encoded, *picked);
  Reader again(encoded);
  CHECK(addresses_of(*wire::decode(again)) == expected);
  std::sort(picks.begin(), picks.end());
  CHECK(overlapping == (std::adjacent_find(picks.begin(), picks.end()) != picks.end()));
}

// The SIMD decoder must give the same bytes as the plain one, and reject the same inputs.
void read_compressed_block(std::span<const uint8_t> input) {
  auto decode = [&](codec::Variant variant) {
    Bytes out;
    Reader in(input);
    Status status = attempt([&] {
      codec::Block block = codec::read_block(in, codec::kBlockBytes);
      out.resize(block.header.size);
      codec::decode(block, out.data(), variant);
    });
    return status.ok() ? out : Bytes();
  };
  CHECK(decode(codec::Variant::Plain) == decode(codec::Variant::Fastest));
}

// An engine that receives the fuzzer's input as frames from a peer. Shares 1 and 2 are writable, and share 3 is
// read-only. The engine has requests 1 to 4 in flight, so that the input can contain answers to them.
class Target {
 public:
  static constexpr uint64_t kSize = 70 * KiB, kGuard = 64;

  Target() {
    node_.engine.share(1, host_.slice(kGuard, kSize - 2 * kGuard), true);
    auto indices = IndexTable::of({2, 0, 1});
    node_.engine.share(2, device_.whole->select(*Layout::pages(kGuard, 5000, 6000, indices)), true);
    node_.engine.share(3, source_.whole, false);
  }

  // Sends `bytes` to the engine over a new link. On a stream link, the last `bulk` bytes go over the second lane.
  void feed(Sort sort, std::span<const uint8_t> bytes, size_t bulk) {
    auto [ours, theirs] = socket_pairs(sort);
    farbuf_queue queue = cable_.queue(0);
    Ticket link = open_link(node_, sort, std::move(ours), {&queue, 1});
    Ticket pending[] = {
        node_.copy(link, Type::Write, 9, source_.slice(0, 100)),
        node_.copy(link, Type::Read, 9, host_.slice(kGuard, 100)),
        node_.submit(link, {.type = Type::Map, .share = 9, .selection = Layout::range(0, 100)}),
        node_.submit(link, {.type = Type::Checksum, .share = 9, .selection = Layout::range(0, 100)}),
    };
    Pipes ends = converse(sort, theirs, bytes, sort == Sort::Stream ? std::min(bulk, bytes.size()) : 0);
    node_.wait(link);
    for (Ticket ticket : pending) {
      RegionPtr mapped = node_.wait(ticket).region;
      if (mapped) unmap(mapped);
    }
    node_.engine.close_link(link, {Code::Aborted, ""});
    node_.notifications.clear();

    CHECK(source_.holds(original_));
    for (Buffer* buffer : {&host_, &device_}) {
      for (uint64_t at : {uint64_t{0}, kSize - kGuard}) CHECK(!std::memcmp(&buffer->bytes[at], &original_[at], kGuard));
    }
  }

 private:
  // Acts as the peer and sends `bytes`. Returns the peer's pipes, which must stay open until the engine has read them.
  Pipes converse(Sort sort, std::span<Descriptor> sockets, std::span<const uint8_t> bytes, size_t bulk) {
    Pipes ends = sort == Sort::Mapping ? pipes_over<RingPipe>(sockets.first(1)) : pipes_over<SocketPipe>(sockets);
    // Send errors are ignored, because the engine may close the link before it has read everything.
    attempt([&] { send_all(*ends.back(), bytes.last(bulk)); });
    attempt([&] { send_all(*ends.front(), bytes.first(bytes.size() - bulk), lent_.get()); });
    end_writing(*ends.front());
    return ends;
  }

  void unmap(const RegionPtr& mapped) {
    CHECK(pointer_to(mapped->address)[0] == 0 && pointer_to(mapped->address)[mapped->size - 1] == 0);
    Ticket retired = node_.ticket();
    node_.engine.retire(mapped, retired);
    node_.wait(retired);
  }

  Cable cable_;
  Node node_;
  Bytes original_ = pattern(kSize, 1);
  Buffer &host_ = node_.allocate(Kind::Heap, kSize, 1), &device_ = node_.allocate(Kind::Device, kSize, 1),
         &source_ = node_.allocate(Kind::Shared, kSize, 1);
  Descriptor lent_ = platform::create_shared_memory(kSize);
};

}  // namespace
}  // namespace farbuf::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace farbuf::test;
  static Target target;
  if (size < 2) return 0;
  std::span rest(data + 2, size - 2);
  if (data[0] == 4) {
    read_compressed_block(rest);
  } else if (data[0] % 4 == 3) {
    read_piece_lists(farbuf::Reader(rest));
  } else {
    target.feed(static_cast<Sort>(data[0] % 4), rest, data[1]);
  }
  return 0;
}
