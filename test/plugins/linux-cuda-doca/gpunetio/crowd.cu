#include <farbuf_gpunetio.cuh>

using namespace farbuf::gpunetio;

// In each round, every thread updates its word, writes it to the peer and flushes. `shift` offsets the destination.
extern "C" __global__ void crowd(Channel channel, uint32_t* words, uint32_t rounds, uint32_t shift) {
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
  for (uint32_t round = 0; round < rounds; round++) {
    words[index] = round * all + index;
    uint64_t to = (round * all + index + shift) * sizeof *words;
    if (!put(channel, to, index * sizeof *words, sizeof *words) || !flush(channel)) return;
  }
}
