// The bodies of the ElementwiseKernels in sources.py.
#include "numbers.cuh"

template <class Out, class In> __device__ __forceinline__ Out converted(In sample, double scale, double offset) {
  // Not fused, so that halves round as they do on the CPU.
  return stored<Out>(__dadd_rn(__dmul_rn(widened<double>(sample), scale), offset), 0.5);
}

template <class T> __device__ __forceinline__ T finite_or_zero(T sample) {
  if constexpr (IS_HALF<T>) return T(finite_or_zero(float(sample)));
  else return sample - sample == 0 ? sample : T(0);
}

template <class T> __device__ __forceinline__ T mixed(T a, T b, T mask) {
  if constexpr (IS_HALF<T>) return T(mixed(float(a), float(b), float(mask)));
  else return b + mask * (a - b);
}
