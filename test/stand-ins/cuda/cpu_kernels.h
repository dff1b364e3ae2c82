#pragma once

#include <span>
#include <vector>

#include "stand_in.h"

namespace farbuf::cuda {

// The bytes of each argument of a launch.
using Arguments = std::vector<std::vector<uint8_t>>;

// A kernel compiled for the CPU. The stand-in never compiles PTX: it finds a CpuKernel for each entry point by name.
struct CpuKernel {
  const char* name;
  std::vector<size_t> parameter_sizes;
  std::function<void(const Arguments& arguments)> run_thread;
  // Set if the kernel's threads wait for each other, so that they must be interleaved instead of run in sequence.
  bool together = false;
};

std::span<const CpuKernel> cpu_kernels();

// Runs a one-dimensional grid, last thread first. Fails at the first access that the device could not make.
void run_grid(const CpuKernel& kernel, int device, unsigned blocks, unsigned threads, const Arguments& arguments);

}  // namespace farbuf::cuda
