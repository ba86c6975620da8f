// Sampling at an angle. Described by warps.py. A thread makes one sample.
#include "batch.cuh"
#include "pointwise.cu"

constexpr int POSITION_BITS = 32, WEIGHED_BITS = 24;

struct alignas(16) Warp {
  const void* fill;  // [channel]
  i64 matrix[12];
  i64 source_lengths[3], lengths[3];  // x, y, z
  i64 channels, planes;               // `planes` counts the axes between z and y.
  i64 items;
  double cubic_a, most_missing;       // `most_missing` is 0 without no-data.
  double source_nodata, nodata, below, above;
};

template <int TAPS, class Real> struct Window {
  i64 index[TAPS];
  Real weight[TAPS];

  __device__ __forceinline__ Window(i64 position, i64 length, Real a) {
    const i64 first = TAPS == 1 ? (position + (1ll << (POSITION_BITS - 1))) >> POSITION_BITS
                                : (position >> POSITION_BITS) + 1 - TAPS / 2;
#pragma unroll
    for (int t = 0; t < TAPS; t++) index[t] = first + t < 0 ? 0 : first + t < length ? first + t : length - 1;
    const Real past = Real(u32(position) >> (POSITION_BITS - WEIGHED_BITS)) / (1 << WEIGHED_BITS), before = 1 - past;
    if constexpr (TAPS == 1) {
      weight[0] = 1;
    } else if constexpr (TAPS == 2) {
      weight[0] = before, weight[1] = past;
    } else {  // Keys's cubic, in factors, so that its zeros are exact.
      const Real both = before * past;
      weight[0] = both * before * a, weight[1] = before + both * (1 - past * (a + 2));
      weight[3] = both * past * a, weight[2] = past + both * (1 - before * (a + 2));
    }
  }
};

__device__ __forceinline__ i64 take(u64& rest, i64 length) {
  const u64 quotient = rest / u64(length);
  const i64 index = rest - quotient * length;
  rest = quotient;
  return index;
}

template <class In, class Out, class Real, int TAPS_X, int TAPS_Y, int TAPS_Z>
__global__ void __launch_bounds__(THREADS, 2)
warp(const READ_IN_PLACE Batch batch, const Warp* __restrict__ samples) {
  const int sample = sample_of_block(batch);
  const Warp& s = samples[sample];
  u64 rest = u64(blockIdx.x - batch.first_block[sample]) * THREADS + threadIdx.x;
  if (rest >= u64(s.items)) return;

  Out* const target = (Out*)batch.buffers[sample].target + rest;
  const i64 channel = take(rest, s.channels), i = take(rest, s.lengths[0]), j = take(rest, s.lengths[1]);
  const i64 plane = take(rest, s.planes), k = take(rest, s.lengths[2]);
  i64 position[3];
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    const i64* const row = s.matrix + 4 * axis;
    position[axis] = row[0] * i + row[1] * j + row[2] * k + row[3];
    if (u64(position[axis] + (1ll << (POSITION_BITS - 1))) >> POSITION_BITS >= u64(s.source_lengths[axis])) {
      *target = ((const Out*)s.fill)[channel];
      return;
    }
  }

  const Window<TAPS_X, Real> x(position[0], s.source_lengths[0], Real(s.cubic_a));
  const Window<TAPS_Y, Real> y(position[1], s.source_lengths[1], Real(s.cubic_a));
  const Window<TAPS_Z, Real> z(position[2], s.source_lengths[2], Real(s.cubic_a));
  const i64 pitch = s.source_lengths[0] * s.channels, area = pitch * s.source_lengths[1], slab = area * s.planes;
  const In* const source =
      (const In*)batch.buffers[sample].source + i64(rest) * slab * s.source_lengths[2] + plane * area + channel;
  if constexpr (TAPS_X * TAPS_Y * TAPS_Z == 1) {
    *target = source[z.index[0] * slab + y.index[0] * pitch + x.index[0] * s.channels];
  } else {
    const bool has_nodata = s.most_missing > 0;
    const Real nodata = Real(s.source_nodata);
    Real total = 0, missing = 0;
#pragma unroll
    for (int tap = 0; tap < TAPS_X * TAPS_Y * TAPS_Z; tap++) {
      const int tx = tap % TAPS_X, ty = tap / TAPS_X % TAPS_Y, tz = tap / (TAPS_X * TAPS_Y);
      const Real weight = z.weight[tz] * y.weight[ty] * x.weight[tx];
      const Real value = widened<Real>(source[z.index[tz] * slab + y.index[ty] * pitch + x.index[tx] * s.channels]);
      if (has_nodata && (value == nodata || value != value)) missing += weight;
      else if (weight != 0) total += weight * value;
    }
    *target = has_nodata ? marked<Out>(total / (1 - missing), missing > s.most_missing, s.nodata, s.below, s.above)
                         : stored<Out>(total, Real(0.5));
  }
}
