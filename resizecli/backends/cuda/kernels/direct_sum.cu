// The weighted sum along Y and then X of 8-bit pixels whose windows have two or four taps. Described by sums.py.
//
// Such windows hardly overlap when a picture shrinks, so sharing sums between threads costs more than it saves. Here a
// thread makes ROWS pixels of one column straight from the source, and loads each window's row as whole words.
//
// Precondition, which `sums.direct_work` checks: a row has at least 8 bytes, and a plane fewer than 2^31.
#include "sums.cuh"

constexpr int ROWS = 16, DIRECT_THREADS = 128;

struct alignas(16) DirectSum {
  const int* y_first;     // [row]
  const void* y_weights;  // [row][tap]
  const int* x_first;     // [column]
  const void* x_weights;  // [column][tap]
  Levels<float> levels;
  u32 planes, strips, source_height, source_pitch, height, width;
};

// `offset` is where the column's windows start in a row, counted from `source`, which lies on a word.
template <class P, int CHANNELS, int TAPS, bool BY_BYTE>
__device__ __forceinline__ void sum_column(const DirectSum& s, const u8* source, u32 offset, u32 x, u32 top, int rows,
                                           typename P::Out* target) {
  constexpr int BYTES = CHANNELS * TAPS, WORDS = (BYTES + 3) / 4 + 1, STORED = CHANNELS == 3 ? 1 : CHANNELS;
  typedef Pack<float, TAPS> Weights;
  const Weights across = ((const Weights*)s.x_weights)[x];
  const Weights* y_weights = (const Weights*)s.y_weights + top;
  const int* y_first = s.y_first + top;
  const u32 pitch = s.source_pitch, target_pitch = s.width * CHANNELS;
  const float bias = s.levels.bias;
  // All the rows of a run are summed before any is stored, so that their loads are in flight together.
  constexpr int RUN = BY_BYTE ? 1 : 8 / TAPS;
#pragma unroll 1
  for (; rows > 0; rows -= RUN, y_first += RUN, y_weights += RUN) {
    float results[RUN][CHANNELS] = {};
#pragma unroll
    for (int row = 0; row < RUN; row++) {
      const Weights down = y_weights[row];
      u32 at = __ldg(y_first + row) * pitch + offset;
      float sums[BYTES] = {};
#pragma unroll
      for (int tap = 0; tap < TAPS; tap++, at += pitch) {
        u32 words[WORDS];
#pragma unroll
        for (int w = 0; w < WORDS && !BY_BYTE; w++) words[w] = __ldg((const u32*)source + at / 4 + w);
#pragma unroll
        for (int i = 0; i < BYTES; i++) {
          u32 bits;
          if constexpr (BY_BYTE) bits = __ldg(source + at + i);
          else bits = __byte_perm(__funnelshift_r(words[i / 4], words[i / 4 + 1], 8 * at), 0, 0x4440 + i % 4);
          sums[i] = __fmaf_ieee_rn(down.at[tap], __uint_as_float(bits), sums[i]);  // A denormal: see sums.cuh.
        }
      }
#pragma unroll
      for (int i = 0; i < BYTES; i++)
        results[row][i % CHANNELS] = fmaf(across.at[i / CHANNELS], sums[i], results[row][i % CHANNELS]);
    }
#pragma unroll
    for (int row = 0; row < RUN; row++, target += target_pitch) {
      Pack<typename P::Out, STORED> pixel[CHANNELS / STORED];
#pragma unroll
      for (int c = 0; c < CHANNELS; c++) pixel[c / STORED].at[c % STORED] = stored<typename P::Out>(results[row][c], bias);
#pragma unroll
      for (int c = 0; c < CHANNELS / STORED; c++) ((Pack<typename P::Out, STORED>*)target)[c] = pixel[c];
    }
  }
}

template <class P, int CHANNELS, int TAPS>
__global__ void __launch_bounds__(DIRECT_THREADS, 6)
direct_sum(const READ_IN_PLACE Batch batch, const DirectSum* __restrict__ samples) {
  const int sample = sample_of_block(batch);
  const DirectSum s = samples[sample];
  const Buffers& buffers = batch.buffers[sample];
  const u32 item = (blockIdx.x - batch.first_block[sample]) * DIRECT_THREADS + threadIdx.x;
  const u32 strip = item / s.width, x = item - strip * s.width, plane = strip / s.strips;
  if (plane >= s.planes) return;
  const u32 top = (strip - plane * s.strips) * ROWS, left = __ldg(s.x_first + x) * CHANNELS;
  const int rows = min(s.height - top, u32(ROWS));
  const u8* source = (const u8*)buffers.source + u64(plane) * (s.source_height * s.source_pitch);
  auto* target = (typename P::Out*)buffers.target + ((u64(plane) * s.height + top) * s.width + x) * CHANNELS;
  const u32 skew = u64(source) % 4;

  // Word loads reach up to 6 bytes past a window, which must not take them past the array's end.
  bool at_end = false;
  if (plane == s.planes - 1 && left + CHANNELS * TAPS + 6 > s.source_pitch) {
#pragma unroll 1
    for (int row = 0; row < rows; row++) at_end |= __ldg(s.y_first + top + row) + TAPS == s.source_height;
  }
  const int by_word = at_end ? 0 : rows - rows % (8 / TAPS);
  sum_column<P, CHANNELS, TAPS, false>(s, source - skew, left + skew, x, top, by_word, target);
  if (by_word < rows)
    sum_column<P, CHANNELS, TAPS, true>(s, source, left, x, top + by_word, rows - by_word,
                                        target + u64(by_word) * s.width * CHANNELS);
}
