// Usage: gpu_codec FILE... Prints the speed of the codec's kernels on each file, from GPU memory to GPU memory.
// Each launch covers 4 MiB, as in the engine. Run from the repository's root; docs/performance.md has the build line.
#include <cuda.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <vector>

#include "cuda/codec_arguments.h"

namespace {

using namespace farbuf::cuda;
using farbuf::codec::kBlockBytes;

constexpr u32 kSlice = 4 << 20, kSlices = 64, kBlocks = kSlice / kBlockBytes, kStreams = 8, kRounds = 7;
constexpr u64 kTotal = u64{kSlice} * kSlices;

void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "CUDA error %d\n", result);
  std::exit(1);
}

// Allocates zeroed device memory, which is never freed.
u64 allocate(size_t size) {
  CUdeviceptr address;
  check(cuMemAlloc(&address, size));
  check(cuMemsetD8(address, 0, size));
  return address;
}

template <typename T>
u64 upload(const std::vector<T>& values) {
  u64 address = allocate(values.size() * sizeof(T));
  check(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
  return address;
}

template <typename T>
std::vector<T> download(u64 address, size_t count) {
  std::vector<T> values(count);
  check(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
  return values;
}

DeviceSpan slice_of(u64 memory, u32 slice) {
  return {upload<DeviceRun>({{memory + u64{slice} * kSlice, 0, 0, 0, kSlice, 0, 0}}), 1};
}

struct Gpu {
  CUfunction encode, join, decode;
  CUstream streams[kStreams];

  Gpu() {
    CUcontext context;
    CUmodule module;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));
    check(cuModuleLoad(&module, "native/cuda/codec.ptx"));
    check(cuModuleGetFunction(&encode, module, "farbuf_encode"));
    check(cuModuleGetFunction(&join, module, "farbuf_join"));
    check(cuModuleGetFunction(&decode, module, "farbuf_decode"));
    for (CUstream& stream : streams) check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  }

  void launch(CUfunction kernel, u32 stream, void* arguments) const {
    check(cuLaunchKernel(kernel, kBlocks, 1, 1, kBlockThreads, 1, 1, 0, streams[stream], &arguments, nullptr));
  }
};

// Prints the median rate of `launch(slice, stream)` over all slices, first on one CUDA stream and then on kStreams.
void measure(const char* what, auto launch) {
  for (u32 streams : {1u, kStreams}) {
    std::vector<double> seconds;
    for (u32 round = 0; round < kRounds; round++) {
      check(cuCtxSynchronize());
      auto started = std::chrono::steady_clock::now();
      for (u32 slice = 0; slice < kSlices; slice++) launch(slice, slice % streams);
      check(cuCtxSynchronize());
      seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count());
    }
    std::ranges::sort(seconds);
    std::printf("  %s %.0f GB/s, streams: %u\n", what, kTotal / seconds[kRounds / 2] / 1e9, streams);
  }
}

// Times encoding and decoding, and returns whether the decoded bytes equal the input.
bool run(const Gpu& gpu, const std::vector<char>& input) {
  constexpr u32 kRoom = kBlocks * kSlotBytes;
  u64 from = upload(input), to = allocate(kTotal), encoded = 0;
  std::vector<EncodeArguments> encodings;
  std::vector<JoinArguments> joinings;
  for (u32 slice = 0; slice < kSlices; slice++) {
    encodings.push_back({slice_of(from, slice), allocate(kRoom), allocate(4 * kBlocks), kSlice});
    joinings.push_back({encodings.back().slots, encodings.back().sizes, allocate(kRoom), allocate(4), kRoom});
  }
  measure("encodes", [&](u32 slice, u32 stream) {
    gpu.launch(gpu.encode, stream, &encodings[slice]);
    gpu.launch(gpu.join, stream, &joinings[slice]);
  });

  std::vector<DecodeArguments> decodings;
  for (u32 slice = 0; slice < kSlices; slice++) {
    std::vector<BlockPlace> places;
    u32 offset = 0;
    for (u32 size : download<u32>(encodings[slice].sizes, kBlocks)) {
      places.push_back({offset, static_cast<u32>(places.size()) * kBlockBytes});
      offset += size;
    }
    encoded += offset;
    decodings.push_back({slice_of(to, slice), joinings[slice].to, upload(places), allocate(4)});
  }
  measure("decodes", [&](u32 slice, u32 stream) { gpu.launch(gpu.decode, stream, &decodings[slice]); });
  std::printf("  %.3fx\n", static_cast<double>(kTotal) / static_cast<double>(encoded));
  return download<char>(to, kTotal) == input;
}

}  // namespace

int main(int count, char** arguments) {
  Gpu gpu;
  for (int index = 1; index < count; index++) {
    std::ifstream file(arguments[index], std::ios::binary);
    std::vector<char> once(std::istreambuf_iterator<char>(file), {}), input;
    if (once.empty()) return std::fprintf(stderr, "cannot read %s\n", arguments[index]), 1;
    // Blocks are compressed independently, so repeating the file does not change the compression ratio.
    while (input.size() < kTotal) input.insert(input.end(), once.begin(), once.end());
    input.resize(kTotal);
    std::puts(arguments[index]);
    if (!run(gpu, input)) return std::fputs("the round trip changed the bytes\n", stderr), 1;
  }
}
