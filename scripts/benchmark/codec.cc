// Usage: codec FILE... Prints the compression ratio and single-core speed of farbuf's codec, zstd and LZ4 on each file.
// docs/performance.md has the command that builds this program.
#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "payload/float_codec.h"

namespace {

using namespace farbuf;
using In = std::span<const uint8_t>;
using Out = std::span<uint8_t>;

constexpr size_t kSlice = 4 << 20;

struct Codec {
  const char* name;
  size_t (*encode)(In, Out);
  void (*decode)(In, Out);
};

char* text(In bytes) { return reinterpret_cast<char*>(const_cast<uint8_t*>(bytes.data())); }

const Codec kCodecs[] = {
    {"farbuf", [](In in, Out out) { return codec::encode(in, out); },
     [](In in, Out out) {
       codec::each_block(in, out.size(), [&](const auto& block, size_t at) { codec::decode(block, &out[at]); });
     }},
    {"zstd -1", [](In in, Out out) { return ZSTD_compress(out.data(), out.size(), in.data(), in.size(), 1); },
     [](In in, Out out) { ZSTD_decompress(out.data(), out.size(), in.data(), in.size()); }},
    {"LZ4", [](In in, Out out) -> size_t { return LZ4_compress_default(text(in), text(out), in.size(), out.size()); },
     [](In in, Out out) { LZ4_decompress_safe(text(in), text(out), in.size(), out.size()); }},
};

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

bool measure(const char* file, In input, const Codec& codec) {
  Bytes encoded(2 * kSlice), output(input.size());
  double encoding = 0, decoding = 0, total = 0;
  for (size_t start = 0; start < input.size(); start += kSlice) {
    size_t length = std::min(kSlice, input.size() - start);
    double first = cpu_seconds();
    size_t size = codec.encode(input.subspan(start, length), encoded);
    double second = cpu_seconds();
    codec.decode({encoded.data(), size}, {&output[start], length});
    decoding += cpu_seconds() - second;
    encoding += second - first;
    total += static_cast<double>(size);
  }
  auto bytes = static_cast<double>(input.size());
  std::printf("%s, %s: %.3fx, encodes %.2f GB/s, decodes %.2f GB/s\n", file, codec.name, bytes / total,
              bytes / encoding / 1e9, bytes / decoding / 1e9);
  return std::ranges::equal(output, input);
}

}  // namespace

int main(int count, char** arguments) {
  for (const char* file : std::span(arguments + 1, count - 1)) {
    Bytes input(std::filesystem::file_size(file));
    std::ifstream(file, std::ios::binary).read(text(input), static_cast<std::streamsize>(input.size()));
    for (const Codec& codec : kCodecs) {
      if (!measure(file, input, codec)) return std::fputs("the round trip changed the bytes\n", stderr), 1;
    }
  }
}
