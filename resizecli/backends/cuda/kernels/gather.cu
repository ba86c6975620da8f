// An exact copy of the samples that each axis's table picks. Described by gathers.py.
// A thread makes one element of ROWS rows, so it looks up every axis but Y once.
#include "batch.cuh"

constexpr int ROWS = 16, LEADING_AXES = 5;

struct Axis {
  const int* picks;  // Null where the axis is left alone. -1 picks the fill.
  i64 stride;        // In the source.
  i64 length;        // In the result.
};

struct alignas(16) Gather {
  Axis channels, x, y, leading[LEADING_AXES];  // Innermost first.
  const void* fill;                            // [channel]
  i64 items, row_groups, leading_axes;
};
static_assert(sizeof(Gather) == 224, "keep in step with gathers.py");

// Takes this axis's index off `rest`, and adds the sample that it picks to `offset`.
__device__ __forceinline__ i64 follow(const Axis& axis, u64& rest, i64& offset, bool& outside) {
  const u64 quotient = rest / u64(axis.length);
  const i64 index = rest - quotient * axis.length, picked = axis.picks ? __ldg(axis.picks + index) : index;
  rest = quotient;
  offset += picked * axis.stride;
  outside |= picked < 0;
  return index;
}

template <class Unit>
__global__ void __launch_bounds__(THREADS)
gather(const __grid_constant__ Batch batch, const Gather* __restrict__ samples) {
  const int sample = sample_of_block(batch);
  const Gather& s = samples[sample];
  u64 rest = u64(blockIdx.x - batch.first_block[sample]) * THREADS + threadIdx.x;
  if (rest >= u64(s.items)) return;

  i64 offset = 0;
  bool outside = false;
  const i64 channel = follow(s.channels, rest, offset, outside), x = follow(s.x, rest, offset, outside);
  const i64 plane = rest / u64(s.row_groups), top = (rest - plane * s.row_groups) * ROWS;
  rest = plane;
  for (int axis = 0; axis < s.leading_axes; axis++) follow(s.leading[axis], rest, offset, outside);

  const Axis y = s.y;
  const int rows = min(y.length - top, i64(ROWS));
  const Unit* source = (const Unit*)batch.buffers[sample].source + offset;
  const Unit fill = s.fill ? __ldg((const Unit*)s.fill + channel) : Unit(0);
  Unit values[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    const i64 picked = row >= rows || outside ? -1 : y.picks ? __ldg(y.picks + top + row) : top + row;
    values[row] = picked < 0 ? fill : __ldg(source + picked * y.stride);
  }

  const i64 pitch = s.x.length * s.channels.length;
  Unit* target = (Unit*)batch.buffers[sample].target;
  target += (plane * y.length + top) * pitch + x * s.channels.length + channel;
#pragma unroll
  for (int row = 0; row < ROWS; row++, target += pitch)
    if (row < rows) *target = values[row];
}
