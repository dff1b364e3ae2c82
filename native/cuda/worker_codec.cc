// Runs the kernels of codec.cu.
#include "cuda/codec_arguments.h"
#include "cuda/device.h"
#include "payload/float_codec.h"

namespace farbuf::cuda {
namespace {

// A launch lists its codec blocks in half of a PieceTable. Without this limit, many tiny blocks could overflow it.
constexpr size_t kMostBlocksInLaunch = 4096;

Address address_of(const void* pinned) { return reinterpret_cast<Address>(pinned); }

}  // namespace

size_t Worker::encode(farbuf_span from, uint8_t* pinned, size_t room) {
  auto length = static_cast<u32>(from.length);
  if (PieceTable::fitting(from) < length) return 0;
  u32 blocks = (length + codec::kBlockBytes - 1) / codec::kBlockBytes;
  const CodecKernels& kernels = device_.codec_kernels();
  PieceTable table = empty_table();
  EncodeArguments encoding{table.add(from, length), staging(), table.reserve<u32>(blocks).device, length};
  u32* total = table.reserve<u32>(1).host;
  JoinArguments joining{encoding.slots, encoding.sizes, address_of(pinned), address_of(total), static_cast<u32>(room)};
  launch(kernels.encode, table, blocks * kBlockThreads, &encoding);
  launch(kernels.join, blocks * kBlockThreads, &joining);
  check(finish(), "compress on the GPU");
  return *total <= room ? *total : 0;
}

void Worker::decode(farbuf_span to, std::span<const uint8_t> encoded) {
  std::vector<BlockPlace> places;
  codec::each_block(encoded, to.length, [&](const codec::Block& block, uint64_t position) {
    places.push_back({static_cast<u32>(block.bytes.data() - encoded.data()), static_cast<u32>(position)});
  });
  places.push_back({0, static_cast<u32>(to.length)});
  check(api().upload(staging(), encoded.data(), encoded.size(), stream_), "copy to the GPU");

  // One kernel launch is enough unless `to` has very many pieces. Each launch decodes at least one codec block.
  for (auto first = places.begin(), end = first; to.length > 0; first = end) {
    u32 start = first->position, fitting = PieceTable::fitting(to);
    while (end + 1 != places.end() && end[1].position - start <= fitting && size_t(end - first) < kMostBlocksInLaunch)
      end++;
    u32 length = end->position - start;
    PieceTable table = empty_table();
    DeviceSpan span = table.add(to, length);
    auto listed = table.reserve<BlockPlace>(end - first);
    std::transform(first, end, listed.host, [&](BlockPlace at) { return BlockPlace{at.offset, at.position - start}; });
    u32* malformed = table.reserve<u32>(1).host;
    *malformed = 0;
    DecodeArguments decoding{span, staging(), listed.device, address_of(malformed)};
    launch(device_.codec_kernels().decode, table, (end - first) * kBlockThreads, &decoding);
    check(finish(), "decompress on the GPU");
    if (*malformed) codec::refuse_block();
    farbuf_span_skip(&to, length);
  }
}

}  // namespace farbuf::cuda
