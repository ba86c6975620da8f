// Whether a baseline JPEG's scan holds exactly the blocks that its header promises. Described by huffman.py.
//
// GPU decoders make pixels out of damaged data without a word, so the codes are walked here first. A block takes a
// file, and each thread a stretch of it. A thread cannot know the state at its stretch's start, but Huffman codes
// fall into step by themselves. So it guesses, and walks again from where its neighbour
// really ended, until nothing changes.
#include "numbers.cuh"

constexpr int TABLES = 4, QUICK_BITS = 10, MAX_UNIT_BLOCKS = 10, SHORTEST_STRETCH = 256;

struct alignas(16) Scan {
  const u8* codes;  // Up to the end-of-image marker.
  i64 length;
  i64 tables[TABLES];  // Where each DHT entry's 16 counts are, from `codes`: DC 0, DC 1, AC 0, AC 1. 0 if absent.
  int blocks, unit_blocks;
  int restart_blocks;  // 0 if there are no restart markers.
  int selectors;       // Two bits for each block of a unit: which DC table, and which AC table.
};
static_assert(sizeof(Scan) == 64 && 2 * MAX_UNIT_BLOCKS < 32, "keep in step with huffman.py");

struct State {
  u64 bits;  // Read but not used yet, from the top.
  int next, count, block, coefficient;

  __device__ bool operator!=(const State& other) const {
    return bits != other.bits || next != other.next || count != other.count || block != other.block ||
           coefficient != other.coefficient;
  }
};

template <int THREADS> struct Shared {
  State ends[THREADS];
  int blocks[THREADS];
  u16 quick[TABLES][1 << QUICK_BITS];
};
static_assert(sizeof(Shared<512>) == 22528, "keep in step with huffman.py");

// The length of the code that `peek`'s 16 bits start with, times 256, plus its symbol; or 0.
__device__ __forceinline__ int look_up(const u8* table, int peek, int longest) {
  int code = 0, index = 16;
  for (int length = 1; length <= longest; length++) {
    const int count = table[length - 1], rank = (peek >> (16 - length)) - code;
    if (rank < count) return rank < 0 ? 0 : length << 8 | table[index + rank];
    index += count, code = (code + count) * 2;
  }
  return 0;
}

// Walks until `stop`, counting blocks from `blocks`, and returns whether all was well. Past a fault it carries on,
// since a guessed start meets faults in a sound file.
template <class Shared>
__device__ __forceinline__ bool walk(const Scan& scan, const Shared& shared, State& s, int stop, int& blocks) {
  const int length = scan.length;
  bool sound = true;
  while (true) {
    bool at_marker = false;
    while (s.count < 32) {
      const u64 byte = s.next < length ? scan.codes[s.next] : 0;
      at_marker = s.next >= length || (byte == 0xFF && scan.codes[s.next + 1]);
      if (at_marker) break;
      s.bits |= byte << (56 - s.count);
      s.count += 8, s.next += byte == 0xFF ? 2 : 1;
    }
    if (s.next >= stop) return sound;

    const bool between_units = s.block == 0 && s.coefficient == 0;
    const bool only_padding = at_marker && s.count < 8 && (s.bits | ~0ull >> s.count) == ~0ull;
    const int which = s.coefficient ? 2 + (scan.selectors >> (2 * s.block + 1) & 1) : scan.selectors >> 2 * s.block & 1;
    int entry = shared.quick[which][s.bits >> (64 - QUICK_BITS)];
    if (!entry) entry = look_up(scan.codes + scan.tables[which], s.bits >> 48, 16);
    const int size = entry & 15, run = entry >> 4 & 15, used = entry ? (entry >> 8) + size : 1;

    if (only_padding || used > s.count) {
      sound &= only_padding && between_units;
      if (s.next >= length) return sound;
      const int interval = scan.restart_blocks;
      sound &= interval && blocks && blocks % interval == 0 &&
               scan.codes[s.next + 1] == 0xD0 + (blocks / interval - 1) % 8;
      s = State{0, s.next + 2, 0, 0, 0};
      continue;
    }
    s.bits <<= used, s.count -= used;
    s.coefficient = s.coefficient == 0 ? 1 : size || run == 15 ? s.coefficient + run + 1 : 64;
    sound &= entry && s.coefficient <= 64 && (s.coefficient > 1 || run == 0);
    if (s.coefficient >= 64) {
      s.coefficient = 0, s.block = s.block + 1 == scan.unit_blocks ? 0 : s.block + 1;
      // Where a restart is due, at most a byte's padding may be left.
      blocks++;
      if (scan.restart_blocks && blocks % scan.restart_blocks == 0) sound &= s.count < 8;
    }
  }
}

template <int THREADS>
__global__ void __launch_bounds__(THREADS) huffman(const Scan* __restrict__ scans, u8* __restrict__ verdicts) {
  extern __shared__ uint4 shared[];
  auto& all = *(Shared<THREADS>*)shared;
  const Scan& scan = scans[blockIdx.x];
  const int me = threadIdx.x, length = scan.length;
  for (int i = me; i < TABLES << QUICK_BITS; i += THREADS) {
    const int which = i >> QUICK_BITS, peek = i % (1 << QUICK_BITS);
    const i64 table = scan.tables[which];
    all.quick[which][peek] = table ? look_up(scan.codes + table, peek << (16 - QUICK_BITS), QUICK_BITS) : 0;
  }

  const int stretch = max(length / THREADS + 1, SHORTEST_STRETCH), last = max(length - 1, 0) / stretch;
  const int stop = me == last ? length + 2 : (me + 1) * stretch;
  State start{0, me * stretch, 0, 0, 0};
  for (bool stale = me <= last;;) {
    __syncthreads();
    if (stale) {
      State end = start;
      int blocks = 0;
      walk(scan, all, end, stop, blocks);
      all.ends[me] = end, all.blocks[me] = blocks;
    }
    __syncthreads();
    stale = me && me <= last && all.ends[me - 1] != start;
    if (stale) start = all.ends[me - 1];
    if (!__syncthreads_or(stale)) break;
  }

  // Each thread now knows how many blocks precede it, and so where restart markers belong.
  bool sound = true;
  if (me <= last) {
    int blocks = 0;
    for (int i = 0; i < me; i++) blocks += all.blocks[i];
    sound = walk(scan, all, start, stop, blocks) && (me < last || blocks == scan.blocks);
  }
  const bool faulty = __syncthreads_or(!sound);
  if (me == 0) verdicts[blockIdx.x] = !faulty;
}
