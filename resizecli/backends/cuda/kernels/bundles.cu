// Every weight table of a batch, in bundles. A block makes one table, and a thread one output's weights: from a
// formula, or from numbers that the host has stored. Described by tables.py.
#include "numbers.cuh"

namespace rows {
constexpr double pi = 3.141592653589793;
__device__ __forceinline__ i64 floor(double x) { return i64(::floor(x)); }
__device__ __forceinline__ i64 ceil(double x) { return i64(::ceil(x)); }
__device__ __forceinline__ double abs(double x) { return fabs(x); }
__device__ __forceinline__ i64 times(i64 a, i64 b) { return a * b; }
template <class A, class B> __device__ __forceinline__ double times(A a, B b) { return __dmul_rn(a, b); }
#include "rows.py"
}

struct alignas(16) Bundling {
  int* first;  // [bundle]
  void* weights;
  const int* stored_first;  // Null where the formula is used.
  const void* stored_weights;
  rows::Formula formula;
  double scale;
  int source_length, outputs, taps, size, width, span, by_tap, is_double;
};

struct Heights {  // Worked out as they are read.
  const rows::Formula& f;
  i64 output;
  __device__ __forceinline__ double operator[](i64 k) const {
    return rows::curve(f.curve, rows::distance(f, output, k), f.cubic_a);
  }
};

__device__ __forceinline__ i64 first_of(const Bundling& s, i64 output) {
  return s.stored_first ? s.stored_first[output] : rows::first_sample(s.formula, output, s.taps);
}

template <class Real> __device__ __forceinline__ void fill_slot(const Bundling& s, i64 slot, i64 slots) {
  const i64 bundle = slot / s.width, column = slot % s.width, output = bundle * s.size + column;
  const i64 end = min((bundle + 1) * s.size, i64(s.outputs)), step = s.by_tap ? slots : s.width;
  i64 first = max(s.source_length - s.span, 0);  // Only direct_sum asks for a span longer than the source.
  for (i64 j = bundle * s.size; j < end; j++) first = min(first, first_of(s, j));
  if (column == 0) s.first[bundle] = first;

  Real* row = (Real*)s.weights + (s.by_tap ? slot : bundle * s.span * s.width + column);
  for (i64 t = 0; t < s.span; t++) row[t * step] = 0;
  if (output >= end) return;
  // Rounding may put a window one sample past the span that the host expects. Its last weight is then about 0.
  const i64 offset = min(first_of(s, output) - first, i64(s.span - s.taps));
  row += offset * step;
  if (!s.stored_first) rows::fill_row(s.formula, output, Heights{s.formula, output}, first + offset, s.taps, row, step);
  const Real* stored = s.stored_first ? (const Real*)s.stored_weights + output * s.taps : nullptr;
  for (i64 t = 0; t < s.taps; t++) row[t * step] = Real(s.scale) * (stored ? stored[t] : row[t * step]);
}

template <int THREADS> __global__ void __launch_bounds__(THREADS, 1) bundles(const Bundling* __restrict__ tables) {
  const Bundling s = tables[blockIdx.x];
  const i64 slots = (i64(s.outputs) + s.size - 1) / s.size * s.width;
  for (i64 slot = threadIdx.x; slot < slots; slot += THREADS)
    s.is_double ? fill_slot<double>(s, slot, slots) : fill_slot<float>(s, slot, slots);
}
