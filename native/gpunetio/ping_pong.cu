// This kernel runs at both ends, which signal each other in turn. After editing it, run `node scripts/ptx.mjs`.
#include <farbuf_gpunetio.cuh>

using namespace farbuf::gpunetio;

// Launch with one thread. The peer's signals arrive in words[0]. words[N] gets round N's end time, in nanoseconds.
extern "C" __global__ void ping_pong(Channel channel, uint64_t* words, uint32_t rounds, uint32_t starts) {
  for (uint32_t round = 1; round <= rounds; round++) {
    if (starts && !signal(channel, 0, round)) return;
    if (!wait_for_signal(channel, words, round)) return;
    if (!starts && !signal(channel, 0, round)) return;
    words[round] = doca_gpu_dev_verbs_query_globaltimer();
  }
}
