// The bodies of the ElementwiseKernels in sources.py.
#include "numbers.cuh"

// Stores a value, or `nodata` if it is missing. A valid result that would equal `nodata` becomes a neighbour.
template <class Out>
__device__ __forceinline__ Out marked(double value, bool missing, double nodata, double below, double above) {
  const Out result = stored<Out>(missing ? nodata : value, 0.5);
  return missing || widened<double>(result) != nodata ? result : stored<Out>(value < nodata ? below : above, 0.5);
}

template <class Out, class In>
__device__ __forceinline__ Out converted(In sample, double scale, double offset, bool clips, double low, double high,
                                         double source_nodata, double nodata, double below, double above) {
  const double wide = widened<double>(sample);
  double value = __dadd_rn(__dmul_rn(wide, scale), offset);  // Not fused, so that halves round as they do on the CPU.
  if (clips) value = value < low ? low : value > high ? high : value;
  return marked<Out>(value, wide == source_nodata || wide != wide, nodata, below, above);
}

template <class T> __device__ __forceinline__ T finite_or_zero(T sample) {
  if constexpr (IS_HALF<T>) return T(finite_or_zero(float(sample)));
  else return sample - sample == 0 ? sample : T(0);
}

template <class T> __device__ __forceinline__ T mixed(T a, T b, T mask) {
  if constexpr (IS_HALF<T>) return T(mixed(float(a), float(b), float(mask)));
  else return b + mask * (a - b);
}
