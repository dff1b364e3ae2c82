// A kernel that computes, sends the result and signals the peer, with no help from the CPU.
#include <farbuf_gpunetio.cuh>

using namespace farbuf::gpunetio;

// Each block squares its numbers and writes them at the same offset in the peer's memory. The numbers are followed
// there by one 64-bit flag per block, which becomes 1 when that block's numbers have arrived.
extern "C" __global__ void squares(Channel channel, uint32_t* numbers) {
  const uint64_t part = blockDim.x * sizeof *numbers;
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  numbers[index] = index * index;
  __syncthreads();
  if (threadIdx.x == 0 && put(channel, blockIdx.x * part, blockIdx.x * part, part)) {
    signal(channel, gridDim.x * part + blockIdx.x * sizeof(uint64_t), 1);
  }
}
