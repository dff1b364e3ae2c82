// A kernel that computes, sends the result and signals the peer, with no help from the CPU.
#include <farbuf_gpunetio.cuh>

using namespace farbuf::gpunetio;

// Each block squares its numbers and puts them at the same place in the peer's memory. After all the numbers, the
// peer has a word for each block, which becomes 1 once that block's part is there.
extern "C" __global__ void squares(Channel channel, uint32_t* numbers) {
  const uint64_t part = blockDim.x * sizeof *numbers;
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  numbers[index] = index * index;
  __syncthreads();
  if (threadIdx.x == 0 && put(channel, blockIdx.x * part, blockIdx.x * part, part)) {
    signal(channel, gridDim.x * part + blockIdx.x * sizeof(uint64_t), 1);
  }
}
