// The weighted sum along Y and then X in one launch, with the intermediate in shared memory. Described by sums.py.
//
// Precondition, which `sums.plane_work` checks: sums are float32, X's windows move one way, those of one column
// bundle fit a tile, and a tile's rows can be indexed in 32 bits.
//
// A row is a flat run of elements (pixels times channels), so one kernel serves every channel count. A block makes
// a tile of BANDS bands, each of four output rows. Shared memory holds [band][element], a band's rows side by side.
#include "sums.cuh"

typedef Pack<float, BUNDLE> Band;

template <int THREADS_, int LOADS_, int CHUNKS_, int LANE_BANDS_, int THREAD_BANDS_, int COLUMNS_, int RESIDENT_,
          int RUN_>
struct Tiling {
  static constexpr int THREADS = THREADS_;
  // Blocks that should fit a multiprocessor's registers. Before Ampere, its shared memory holds fewer.
  static constexpr int RESIDENT = RESIDENT_ - (__CUDA_ARCH__ < 800);
  static constexpr int LOADS = LOADS_;                // Along Y: elements of a row that one thread sums,
  static constexpr int CHUNK = 32 * LOADS;            // those that one warp sums,
  static constexpr int RUN = RUN_;                    // and the rows that it has in flight.
  static constexpr int LANE_BANDS = LANE_BANDS_;      // Along X: bands that neighbouring lanes share out,
  static constexpr int THREAD_BANDS = THREAD_BANDS_;  // bands that one thread sums,
  static constexpr int COLUMNS = COLUMNS_;            // and the columns that it makes from the same loads.
  static constexpr int BANDS = LANE_BANDS * THREAD_BANDS;
  // The padding puts lanes that read different bands on different banks.
  static constexpr int PITCH = CHUNK * CHUNKS_ + (LANE_BANDS > 1 ? 8 / LANE_BANDS : 0);
};

struct alignas(16) PlaneSum {
  const int* y_first;     // [band]
  const Band* y_weights;  // [band][span]
  const int* x_first;     // [bundle]
  const void* x_weights;  // [span][bundle][column]
  Levels<float> levels;
  i64 source_size;
  int source_height, source_pitch, height, width;
  int y_bundles, y_span, x_bundles, x_span;
  int channels, tiles_across, tiles_down, tile_bundles;
  u32 per_channel;  // 2^31 / channels, rounded up.
};

// 8-bit RGBA comes a pixel to a word.
template <class P> constexpr bool AS_RGBA = false;
template <class Out, class Operand, int STORE>
constexpr bool AS_RGBA<Pass<u8, float, Out, Operand, ALPHA, STORE>> = true;

// Through the mantissa of 2^23, which is quicker than the conversion instruction.
__device__ __forceinline__ float byte_of(u32 word, int byte) {
  return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7440 + byte)) - 0x1p23f;
}

__device__ __forceinline__ float premultiplied(u32 pixel, int channel, const Levels<float>& levels) {
  return byte_of(pixel, channel) * (channel == 3 ? 1.f : byte_of(pixel, 3) * levels.per_white);
}

// `weights` are zero-padded, which is harmless until a sample is not finite. CAREFUL skips the padding.
template <bool CAREFUL, bool DENORMAL> __device__ __forceinline__ void add_term(float& sum, float weight, float value) {
  if (CAREFUL && weight == 0) return;
  sum = DENORMAL ? __fmaf_ieee_rn(weight, value, sum) : fmaf(weight, value, sum);
}

template <int COUNT> __device__ __forceinline__ bool any_nan(const Band (&sums)[COUNT]) {
  float total = 0;
#pragma unroll
  for (int i = 0; i < COUNT * BUNDLE; i++) total += sums[i / BUNDLE].at[i % BUNDLE];
  return total != total;
}

__device__ __forceinline__ int pixel_of(int element, const PlaneSum& s) {
  return __umulhi(2 * element, s.per_channel);
}

// One warp sums a chunk of one band along Y. Each load brings PACKED elements. Returns whether it stored the sums.
// Unless CAREFUL, it may read past the `count` elements that are wanted.
template <class P, class T, int PACKED, bool CAREFUL>
__device__ __forceinline__ bool sum_down(const PlaneSum& s, const typename P::In* source, const Band* weights,
                                         int element, int count, Band* target) {
  constexpr int WORDS = T::LOADS / PACKED;
  const int lane = threadIdx.x % 32;
  if (lane * PACKED >= count) return true;
  source += lane * PACKED;

  // Lanes take a word's elements in different orders, so that their stores fall on different banks.
  int order[PACKED], to_alpha[WORDS];
  u32 selectors[PACKED];
#pragma unroll
  for (int j = 0; j < PACKED; j++) {
    order[j] = (j + lane * PACKED / 8) % PACKED;
    selectors[j] = PACKED == 4 ? 0x4440 + order[j] : 0x4410 + 0x22 * order[j];
  }
#pragma unroll
  for (int w = 0; w < WORDS; w++)
    to_alpha[w] = P::LOAD & ALPHA ? s.channels - 1 - (element + 32 * w + lane) % s.channels : 0;

  Band sums[T::LOADS] = {};
  const u32 pitch = s.source_pitch;
  constexpr int RUN = CAREFUL || (P::LOAD && PACKED == 1) ? 1 : PACKED > 1 && !P::LOAD ? T::RUN : T::RUN / 2;
  repeat<RUN>(s.y_span, [&] {
    const Band weight = *weights++;
#pragma unroll
    for (int w = 0; w < WORDS; w++) {
      if (CAREFUL && 32 * w + lane >= count) break;
      u32 bits = 0;
      if constexpr (PACKED > 1) bits = __ldg((const u32*)source + 32 * w);
#pragma unroll
      for (int j = 0; j < PACKED; j++) {
        float value;
        if constexpr (PACKED > 1 && P::LOAD) value = premultiplied(bits, order[j], s.levels);
        else if constexpr (PACKED > 1) value = __uint_as_float(__byte_perm(bits, 0, selectors[j]));
        else if constexpr (AS_DENORMAL<P>) value = __uint_as_float(__ldg(source + 32 * w));
        else value = loaded<P>(source + 32 * w, to_alpha[w], s.levels);
#pragma unroll
        for (int row = 0; row < BUNDLE; row++)
          add_term<CAREFUL, AS_DENORMAL<P>>(sums[w * PACKED + j].at[row], weight.at[row], value);
      }
    }
    source += pitch;
  });
  if (!CAREFUL && !Number<typename P::In>::INTEGER && any_nan(sums)) return false;
#pragma unroll
  for (int i = 0; i < T::LOADS; i++) target[(i / PACKED * 32 + lane) * PACKED + order[i % PACKED]] = sums[i];
  return true;
}

// One thread sums one channel of one bundle of columns along X.
template <class T, bool CAREFUL>
__device__ __forceinline__ void sum_across(const PlaneSum& s, const Band* source, int bundle,
                                           Band (&sums)[T::THREAD_BANDS * T::COLUMNS]) {
  const auto* weights = (const Pack<float, T::COLUMNS>*)s.x_weights + bundle;
#pragma unroll
  for (Band& sum : sums) sum = Band{};
  const u32 channels = s.channels, bundles = s.x_bundles;
  repeat<CAREFUL ? 1 : T::THREAD_BANDS <= 2 ? 4 : 2>(s.x_span, [&] {
    const Pack<float, T::COLUMNS> weight = *weights;
#pragma unroll
    for (int band = 0; band < T::THREAD_BANDS; band++) {
      const Band values = source[band * T::LANE_BANDS * T::PITCH];
#pragma unroll
      for (int i = 0; i < T::COLUMNS * BUNDLE; i++)
        add_term<CAREFUL, false>(sums[band * T::COLUMNS + i / BUNDLE].at[i % BUNDLE], weight.at[i / BUNDLE],
                                 values.at[i % BUNDLE]);
    }
    source += channels, weights += bundles;
  });
}

template <class P, class T>
__device__ __forceinline__ void sum_across_safely(const PlaneSum& s, const Band* source, int bundle,
                                                  Band (&sums)[T::THREAD_BANDS * T::COLUMNS]) {
  sum_across<T, false>(s, source, bundle, sums);
  if (!Number<typename P::In>::INTEGER && any_nan(sums)) sum_across<T, true>(s, source, bundle, sums);
}

// One thread's results for one element of a row. Unless WHOLE, some lie below the picture's last row.
template <class P, class T, bool WHOLE>
__device__ __forceinline__ void store_column(const PlaneSum& s, const Buffers& buffers, i64 at, int rows,
                                             const Band* sums, const Band* alphas, int to_alpha) {
  const u32 pitch = s.width * s.channels;
  const Levels<float> levels = s.levels;
#pragma unroll
  for (int band = 0; band < T::THREAD_BANDS; band++, at += T::LANE_BANDS * BUNDLE * pitch) {
    const int count = WHOLE ? BUNDLE : rows - band * T::LANE_BANDS * BUNDLE, slot = band * T::COLUMNS;
    const auto* operand = (const typename P::Operand*)buffers.operand + at;
    auto* target = (typename P::Out*)buffers.target + at;
    typename P::Out results[BUNDLE];  // Operands are read before any result is written, so that the reads overlap.
#pragma unroll
    for (int row = 0; row < BUNDLE; row++, operand += pitch)
      if (row < count) results[row] = finished<P>(sums[slot].at[row], alphas[slot].at[row], to_alpha, levels, operand);
#pragma unroll
    for (int row = 0; row < BUNDLE; row++, target += pitch)
      if (row < count) *target = results[row];
  }
}

// Float samples need more registers, for their second, careful sum.
template <class P, class T>
__global__ void __launch_bounds__(T::THREADS, T::RESIDENT - !Number<typename P::In>::INTEGER)
plane_sum(const READ_IN_PLACE Batch batch, const PlaneSum* __restrict__ samples) {
  typedef typename P::In In;
  extern __shared__ uint4 shared[];
  Band* const tile = (Band*)shared;

  const int sample = sample_of_block(batch);
  const PlaneSum& s = samples[sample];
  const Buffers& buffers = batch.buffers[sample];
  const u32 block = blockIdx.x - batch.first_block[sample], strip = block / s.tiles_across;
  const u32 plane = strip / s.tiles_down;
  const int first_band = (strip - plane * s.tiles_down) * T::BANDS;
  const int first_bundle = (block - strip * s.tiles_across) * s.tile_bundles;
  const int bundles = min(s.tile_bundles, s.x_bundles - first_bundle);
  const int one_end = __ldg(s.x_first + first_bundle), other_end = __ldg(s.x_first + first_bundle + bundles - 1);
  const int origin = min(one_end, other_end) * s.channels & ~3;
  const int elements = (max(one_end, other_end) + s.x_span) * s.channels - origin;

  constexpr int PACKED = AS_DENORMAL<P> || AS_RGBA<P> ? 4 / sizeof(In) : 1;
  const bool aligned = (u64(buffers.source) | s.source_pitch * sizeof(In)) % 4 == 0 && (!AS_RGBA<P> || s.channels == 4);
  for (u32 item = threadIdx.x / 32; int(item / T::BANDS * T::CHUNK) < elements; item += T::THREADS / 32) {
    const int band = item % T::BANDS, offset = item / T::BANDS * T::CHUNK;
    const int y_bundle = min(first_band + band, s.y_bundles - 1), element = origin + offset, count = elements - offset;
    const i64 at = (i64(plane) * s.source_height + __ldg(s.y_first + y_bundle)) * s.source_pitch + element;
    const In* source = (const In*)buffers.source + at;
    const Band* weights = s.y_weights + i64(y_bundle) * s.y_span;
    Band* target = tile + band * T::PITCH + offset;
    const i64 reach = at + i64(s.y_span - 1) * s.source_pitch + T::CHUNK + (P::LOAD & ALPHA ? s.channels : 0);
    const bool done = reach <= s.source_size &&
                      (PACKED > 1 && aligned ? sum_down<P, T, PACKED, false>(s, source, weights, element, count, target)
                                             : sum_down<P, T, 1, false>(s, source, weights, element, count, target));
    if (!done) sum_down<P, T, 1, true>(s, source, weights, element, count, target);
  }
  __syncthreads();

  const int pitch = s.width * s.channels, lane_band = threadIdx.x % T::LANE_BANDS;
  const int top = (first_band + lane_band) * BUNDLE, rows = s.height - top;
  const i64 corner = (i64(plane) * s.height + top) * pitch;
  for (int item = threadIdx.x / T::LANE_BANDS; item < bundles * s.channels; item += T::THREADS / T::LANE_BANDS) {
    const int pixel = pixel_of(item, s), channel = item - pixel * s.channels, bundle = first_bundle + pixel;
    const int to_alpha = s.channels - 1 - channel;
    const Band* source = tile + (lane_band * T::PITCH + __ldg(s.x_first + bundle) * s.channels + channel - origin);
    Band sums[T::THREAD_BANDS * T::COLUMNS], alphas[T::THREAD_BANDS * T::COLUMNS] = {};
    sum_across_safely<P, T>(s, source, bundle, sums);
    if constexpr (P::STORE & ALPHA) sum_across_safely<P, T>(s, source + to_alpha, bundle, alphas);

#pragma unroll
    for (int column = 0; column < T::COLUMNS; column++) {
      const int x = bundle * T::COLUMNS + column;
      if (column && x >= s.width) break;
      const i64 at = corner + (x * s.channels + channel);
      if (rows >= (T::BANDS - T::LANE_BANDS + 1) * BUNDLE)
        store_column<P, T, true>(s, buffers, at, rows, sums + column, alphas + column, to_alpha);
      else
        store_column<P, T, false>(s, buffers, at, rows, sums + column, alphas + column, to_alpha);
    }
  }
}
