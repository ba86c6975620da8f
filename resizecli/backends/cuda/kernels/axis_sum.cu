// The weighted sum along one axis: right for every shape, type and table. Described by sums.py.
// An array is seen as (outer, axis, inner), and a thread makes one bundle of outputs along the axis.
#include "sums.cuh"

template <class Real> struct alignas(16) AxisSum {
  const int* first;                   // [bundle]
  const Pack<Real, BUNDLE>* weights;  // [bundle][span]
  Levels<Real> levels;
  i64 items, inner;
  int source_length, length, bundles, bundle_size, span, channels;
};

template <class P>
__global__ void __launch_bounds__(THREADS)
axis_sum(const READ_IN_PLACE Batch batch, const AxisSum<typename P::Real>* __restrict__ samples) {
  typedef typename P::Real Real;
  const int sample = sample_of_block(batch);
  const AxisSum<Real> s = samples[sample];
  const Buffers& buffers = batch.buffers[sample];
  const u64 item = u64(blockIdx.x - batch.first_block[sample]) * THREADS + threadIdx.x;
  if (item >= u64(s.items)) return;

  const u64 line = item / u64(s.inner), outer = line / u32(s.bundles);
  const i64 inner = item - line * s.inner;
  const int bundle = line - outer * s.bundles;
  const int to_alpha = (P::LOAD | P::STORE) & ALPHA ? s.channels - 1 - inner % s.channels : 0;
  const auto* source = (const typename P::In*)buffers.source;
  source += (outer * s.source_length + __ldg(s.first + bundle)) * s.inner + inner;
  const Pack<Real, BUNDLE>* weights = s.weights + i64(bundle) * s.span;

  Real sums[BUNDLE] = {}, alphas[BUNDLE] = {};
  repeat<P::LOAD ? 2 : 8>(s.span, [&] {
    const Pack<Real, BUNDLE> weight = *weights++;
    const Real value = loaded<P>(source, to_alpha, s.levels);
    const Real alpha = P::STORE & ALPHA ? widened<Real>(__ldg(source + to_alpha)) : Real(0);
#pragma unroll
    for (int j = 0; j < BUNDLE; j++) {
      if (!Number<typename P::In>::INTEGER && weight.at[j] == 0) continue;  // Or a NaN would spread.
      sums[j] = multiply_add(weight.at[j], value, sums[j]);
      if constexpr (P::STORE & ALPHA) alphas[j] = multiply_add(weight.at[j], alpha, alphas[j]);
    }
    source += s.inner;
  });

  const int start = bundle * s.bundle_size, count = min(s.bundle_size, s.length - start);
  i64 at = (outer * s.length + start) * s.inner + inner;
#pragma unroll
  for (int j = 0; j < BUNDLE; j++, at += s.inner)
    if (j < count)
      ((typename P::Out*)buffers.target)[at] =
          finished<P>(sums[j], alphas[j], to_alpha, s.levels, (const typename P::Operand*)buffers.operand + at);
}
