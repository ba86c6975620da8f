// A function of backends/pixels.py, with a thread for each pixel. Launched by backend.py.
#include "numbers.cuh"

namespace pixels {
typedef float float32;
__device__ __forceinline__ double abs(double x) { return fabs(x); }
__device__ __forceinline__ i64 times(i64 a, i64 b) { return a * b; }
template <class A, class B> __device__ __forceinline__ double times(A a, B b) { return __dmul_rn(a, b); }
#include "pixels.py"
}

template <class Function, int CHANNELS, int COLOURS, class First, class Second, class Last>
__global__ void per_pixel(i64 count, double white, First* first, const Second* second, const Last* last) {
  const i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) Function::apply(i, pixels::Form{CHANNELS, COLOURS, white}, first, second, last);
}
