// Usage: codec FILE. Prints the codec's gain on a file, and its speed on one core. docs/performance.md says how to
// build it.
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iterator>

#include "payload/float_codec.h"

int main(int, char** arguments) {
  using namespace farbuf;
  using Clock = std::chrono::steady_clock;
  constexpr size_t kSlice = 1 << 20;
  std::ifstream file(arguments[1], std::ios::binary);
  Bytes input(std::istreambuf_iterator<char>(file), {}), encoded, output(input.size());
  std::chrono::duration<double> encoding{}, decoding{};
  size_t total = 0;
  for (size_t start = 0; start < input.size(); start += kSlice) {
    size_t size = std::min(kSlice, input.size() - start);
    encoded.clear();
    auto first = Clock::now();
    codec::encode({&input[start], size}, encoded);
    auto second = Clock::now();
    Reader blocks(encoded);
    for (size_t done = 0; done < size;) done += codec::decode_block(blocks, {&output[start + done], size - done});
    decoding += Clock::now() - second;
    encoding += second - first;
    total += encoded.size();
  }
  auto bytes = static_cast<double>(input.size());
  std::printf("%.3fx, encodes %.1f GB/s, decodes %.1f GB/s\n", bytes / total, bytes / encoding.count() / 1e9,
              bytes / decoding.count() / 1e9);
  return output != input;
}
