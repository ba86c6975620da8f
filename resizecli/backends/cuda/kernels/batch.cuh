// One launch serves many samples of different shapes. Mirrored in programs.py.
#ifndef RESIZECLI_BATCH
#define RESIZECLI_BATCH
#include "numbers.cuh"
#ifdef WITH_HALF
#include <cuda_fp16.h>
#endif

#if __CUDA_ARCH__ >= 700
#define READ_IN_PLACE __grid_constant__
#else
#define READ_IN_PLACE  // Older cards lack the attribute.
#endif

constexpr int THREADS = 256, BATCH_LIMIT = 128;

struct Buffers {
  const void* source;
  void* target;
  const void* operand;
};

// What changes from call to call travels as a kernel argument, so a steady loop copies nothing to the device.
struct Batch {
  Buffers buffers[BATCH_LIMIT];
  int first_block[BATCH_LIMIT];  // Past the last sample, the largest int.
};
static_assert(sizeof(Batch) == 3584, "keep in step with BATCH");

__device__ __forceinline__ int sample_of_block(const Batch& batch) {
  int sample = 0;
#pragma unroll
  for (int step = BATCH_LIMIT / 2; step; step /= 2)
    if (batch.first_block[sample + step] <= int(blockIdx.x)) sample += step;
  return sample;
}

#endif
