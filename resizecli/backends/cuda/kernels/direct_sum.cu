// The weighted sum along Y and then X of 8-bit pixels whose windows have two or four taps. Described by sums.py.
//
// Such windows hardly overlap when a picture shrinks, so sharing sums between threads costs more than it saves. Here a
// thread makes ROWS pixels of one column straight from the source, and loads each window's row as whole words.
//
// With FIXED, Y is summed in integers, two taps to an instruction. Its weights then have 13 fraction bits.
#include "sums.cuh"

constexpr int ROWS = 16, DIRECT_THREADS = 128;
// Y's integer sums start from this, which keeps them from 0 to 2^24, where a float's bits are in proportion to it.
constexpr int FIXED_ZERO = 1 << 23;

struct alignas(16) DirectSum {
  const int* y_first;     // [row]
  const void* y_weights;  // [row][tap]
  const int* x_first;     // [column]
  const void* x_weights;  // [column][tap]
  Levels<float> levels;
  u32 planes, strips, source_height, source_pitch, height, width;
};

// Adds the low or the HIGH two `bytes`, times two signed 16-bit `weights`, to `sum`.
template <bool HIGH> __device__ __forceinline__ int add_two(u32 weights, u32 bytes, int sum) {
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 610
  if (HIGH) asm("dp2a.hi.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  else asm("dp2a.lo.s32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(weights), "r"(bytes));
  return sum;
#else
  bytes >>= 16 * HIGH;
  return sum + i16(weights) * int(bytes & 255) + i16(weights >> 16) * int(bytes >> 8 & 255);
#endif
}

// Loads one row of a window. Unless CAREFUL, it reads up to 6 bytes more, and does not look for the array's `end`.
template <bool CAREFUL, int WORDS>
__device__ __forceinline__ void load_row(const u8* start, const u8* end, u32 (&words)[WORDS]) {
  const u32* aligned = (const u32*)(u64(start) & ~3ull);
#pragma unroll
  for (int w = 0; w < WORDS; w++) {
    words[w] = CAREFUL ? 0 : __funnelshift_r(__ldg(aligned + w), __ldg(aligned + w + 1), 8 * u32(u64(start)));
#pragma unroll
    for (int i = 4 * w; CAREFUL && i < 4 * w + 4; i++)
      if (start + i < end) words[w] |= u32(__ldg(start + i)) << i % 4 * 8;
  }
}

// Sums each byte of a window along Y. Samples are read as denormals: see sums.cuh.
template <bool FIXED, int BYTES, int TAPS, int WORDS>
__device__ __forceinline__ void sum_down(const Pack<float, TAPS> weights, const u32 (&rows)[TAPS][WORDS],
                                         float (&sums)[BYTES]) {
#pragma unroll
  for (int i = 0; i < BYTES; i++) {
    int whole = FIXED_ZERO;
    sums[i] = 0;
#pragma unroll
    for (int tap = 0; tap < TAPS; tap += 1 + FIXED) {
      if constexpr (FIXED) {  // Adding 1.5 * 2^23 leaves a weight in the low bits, rounded.
        const u32 pair = __byte_perm(__float_as_uint(weights.at[tap] + 0x1.8p23f),
                                     __float_as_uint(weights.at[tap + 1] + 0x1.8p23f), 0x5410);
        const u32 bytes = __byte_perm(rows[tap][i / 4], rows[tap + 1][i / 4], i & 2 ? 0x7362 : 0x5140);
        whole = i & 1 ? add_two<true>(pair, bytes, whole) : add_two<false>(pair, bytes, whole);
        sums[i] = __uint_as_float(whole);
      } else {
        const float sample = __uint_as_float(__byte_perm(rows[tap][i / 4], 0, 0x4440 + i % 4));
        sums[i] = __fmaf_ieee_rn(weights.at[tap], sample, sums[i]);
      }
    }
  }
}

// Makes a column's pixels from row `top` on. `source` is where its windows would start in the plane's first row.
template <class Out, int CHANNELS, int TAPS, bool FIXED, int RUN, bool CAREFUL>
__device__ __forceinline__ void sum_column(const DirectSum& s, const u8* source, const u8* end, u32 x, u32 top, int rows,
                                           Out* target) {
  constexpr int BYTES = CHANNELS * TAPS, STORED = CHANNELS == 3 ? 1 : CHANNELS;
  typedef Pack<float, TAPS> Weights;
  const Weights across = ((const Weights*)s.x_weights)[x];
  const Weights* y_weights = (const Weights*)s.y_weights + top;
  const int* y_first = s.y_first + top;
  float zero = 0;
#pragma unroll
  for (int tap = 0; FIXED && tap < TAPS; tap++) zero -= across.at[tap] * __uint_as_float(FIXED_ZERO);

  // A run's rows are all summed before any is stored, so that their loads are in flight together.
#pragma unroll 1
  for (; rows > 0; rows -= RUN, y_first += RUN, y_weights += RUN) {
    float results[RUN][CHANNELS];
#pragma unroll
    for (int row = 0; row < RUN; row++) {
      const u8* start = source + u64(u32(__ldg(y_first + row))) * s.source_pitch;
      u32 words[TAPS][(BYTES + 3) / 4];
#pragma unroll
      for (int tap = 0; tap < TAPS; tap++, start += s.source_pitch) load_row<CAREFUL>(start, end, words[tap]);
      float sums[BYTES];
      sum_down<FIXED>(y_weights[row], words, sums);
#pragma unroll
      for (int i = 0; i < BYTES; i++) {
        float& result = results[row][i % CHANNELS];
        result = __fmaf_ieee_rn(across.at[i / CHANNELS], sums[i], i < CHANNELS ? zero : result);
      }
    }
#pragma unroll
    for (int row = 0; row < RUN; row++, target += s.width * CHANNELS) {
      Pack<Out, STORED> pixel[CHANNELS / STORED];
#pragma unroll
      for (int c = 0; c < CHANNELS; c++)
        pixel[c / STORED].at[c % STORED] = stored<Out>(results[row][c] * (FIXED ? 0x1p36f : 1), s.levels.bias);
#pragma unroll
      for (int c = 0; c < CHANNELS / STORED; c++) ((Pack<Out, STORED>*)target)[c] = pixel[c];
    }
  }
}

template <class Out, int CHANNELS, int TAPS, bool FIXED>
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
  const u64 plane_bytes = u64(s.source_height) * s.source_pitch;
  const u8* source = (const u8*)buffers.source + plane * plane_bytes + left;
  const u8* end = (const u8*)buffers.source + s.planes * plane_bytes;
  Out* target = (Out*)buffers.target + ((u64(plane) * s.height + top) * s.width + x) * CHANNELS;

  // Windows may reach past the array's end only in its last corner, or if it is smaller than they are.
  bool careful = s.source_height < TAPS || s.source_pitch < CHANNELS * TAPS + 6;
  if (plane == s.planes - 1 && left + CHANNELS * TAPS + 6 > s.source_pitch) {
#pragma unroll 1
    for (int row = 0; row < rows; row++) careful |= __ldg(s.y_first + top + row) + TAPS == s.source_height;
  }
  constexpr int RUN = 8 / TAPS;
  const int quick = careful ? 0 : rows - rows % RUN;
  sum_column<Out, CHANNELS, TAPS, FIXED, RUN, false>(s, source, end, x, top, quick, target);
  if (quick < rows)
    sum_column<Out, CHANNELS, TAPS, FIXED, 1, true>(s, source, end, x, top + quick, rows - quick,
                                                    target + u64(quick) * s.width * CHANNELS);
}
