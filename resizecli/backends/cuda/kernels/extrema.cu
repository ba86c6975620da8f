// Each block's least and greatest finite sample; a block that saw none leaves least > greatest. Launched by backend.py.
#include "batch.cuh"

template <class T>
__global__ void __launch_bounds__(THREADS) extrema(const T* __restrict__ samples, i64 count, double nodata,
                                                   double* bounds) {
  constexpr double LARGEST = 1.7976931348623157e308;
  extern __shared__ uint4 shared[];
  double *const least = (double*)shared + threadIdx.x, *const greatest = least + THREADS;

  double low = LARGEST, high = -LARGEST;
#pragma unroll 8
  for (i64 i = i64(blockIdx.x) * THREADS + threadIdx.x; i < count; i += i64(gridDim.x) * THREADS) {
    const double value = widened<double>(samples[i]);
    if (value >= -LARGEST && value <= LARGEST && value != nodata) low = min(low, value), high = max(high, value);
  }
  *least = low, *greatest = high;
  for (u32 half = THREADS / 2; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) *least = min(*least, least[half]), *greatest = max(*greatest, greatest[half]);
  }
  if (threadIdx.x == 0) bounds[2 * blockIdx.x] = *least, bounds[2 * blockIdx.x + 1] = *greatest;
}
