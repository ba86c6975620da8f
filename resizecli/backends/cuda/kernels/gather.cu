// An exact copy of the samples that each axis's table picks. Described by gathers.py.
// A thread makes one element of ROWS rows, so it looks up every axis but Y once.
#include "batch.cuh"

constexpr int ROWS = 16, AXES = 8;
constexpr int CHANNELS = 0, X = 1, Y = 2;  // Leading axes follow, innermost first.

struct alignas(16) Gather {
  const int* picks[AXES];  // Null where the axis is left alone. -1 picks the fill.
  const void* fill;        // [channel]
  i64 strides[AXES];       // In the source.
  i64 lengths[AXES];       // In the result.
  i64 items, row_groups, axes;
};

// Takes this axis's index off `rest`, and adds the sample that it picks to `offset`.
__device__ __forceinline__ i64 follow(const Gather& s, int axis, u64& rest, i64& offset, bool& outside) {
  const u64 quotient = rest / u64(s.lengths[axis]);
  const i64 index = rest - quotient * s.lengths[axis];
  const i64 picked = s.picks[axis] ? __ldg(s.picks[axis] + index) : index;
  rest = quotient;
  offset += picked * s.strides[axis];
  outside |= picked < 0;
  return index;
}

template <class Unit>
__global__ void __launch_bounds__(THREADS)
gather(const READ_IN_PLACE Batch batch, const Gather* __restrict__ samples) {
  const int sample = sample_of_block(batch);
  const Gather& s = samples[sample];
  u64 rest = u64(blockIdx.x - batch.first_block[sample]) * THREADS + threadIdx.x;
  if (rest >= u64(s.items)) return;

  i64 offset = 0;
  bool outside = false;
  const i64 channel = follow(s, CHANNELS, rest, offset, outside), x = follow(s, X, rest, offset, outside);
  const i64 plane = rest / u64(s.row_groups), top = (rest - plane * s.row_groups) * ROWS;
  rest = plane;
  for (int axis = Y + 1; axis < s.axes; axis++) follow(s, axis, rest, offset, outside);

  const int* const picks = s.picks[Y];
  const i64 height = s.lengths[Y], stride = s.strides[Y];
  const int rows = min(height - top, i64(ROWS));
  const Unit* source = (const Unit*)batch.buffers[sample].source + offset;
  const Unit fill = s.fill ? __ldg((const Unit*)s.fill + channel) : Unit(0);
  Unit values[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    const i64 picked = row >= rows || outside ? -1 : picks ? __ldg(picks + top + row) : top + row;
    values[row] = picked < 0 ? fill : __ldg(source + picked * stride);
  }

  const i64 pitch = s.lengths[X] * s.lengths[CHANNELS];
  Unit* target = (Unit*)batch.buffers[sample].target;
  target += (plane * height + top) * pitch + x * s.lengths[CHANNELS] + channel;
#pragma unroll
  for (int row = 0; row < ROWS; row++, target += pitch)
    if (row < rows) *target = values[row];
}
