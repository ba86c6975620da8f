// Runs a grid on the CPU, one fiber for each CUDA thread, and checks every memory access.
// Kernels are built with -fsanitize=thread,... but linked against these hooks instead of a sanitizer's runtime, so
// nothing is preloaded and a fault comes back as a message.
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>

enum { STACK = 64 << 10, MAX_THREADS = 1024, MAX_SHARED = 48 << 10, CELL = 2, DONE = -1, SEVERAL = -1 };

struct uint3 { unsigned x, y, z; };
struct Range {
  uintptr_t start, size;
  bool holds(uintptr_t address, size_t n) const { return address - start < size && n <= size - (address - start); }
};
// Two bytes of shared memory. An epoch is the stretch between two barriers.
struct Cell { uint64_t written, read; int writer, reader; };

extern "C" {
uint3 threadIdx, blockIdx, blockDim, gridDim;
alignas(16) char shared[2 * MAX_SHARED];  // The slack lets an overrun be named as one.
}

static char stacks[MAX_THREADS][STACK], message[256];
static jmp_buf scheduler, fibers[MAX_THREADS], fiber_starts[MAX_THREADS];
static int current, started, stopped_at[MAX_THREADS];
static bool votes, last_votes;
static uint64_t epoch, block_epoch;
static void (*body)(void**);
static void** arguments;
static const Range *allocations, *last_hit;
static size_t allocation_count, shared_bytes;
static Cell cells[MAX_SHARED / CELL];

static void fail(const char* what) {
  snprintf(message, sizeof message, "%s (block %u, thread %d)", what, blockIdx.x, current);
  _longjmp(scheduler, 1);
}

static void access_shared(size_t offset, size_t size, bool write) {
  if (offset + size > shared_bytes) fail("out-of-bounds shared access");
  for (Cell* cell = cells + offset / CELL; cell <= cells + (offset + size - 1) / CELL; cell++) {
    if (cell->written == epoch && cell->writer != current) fail("shared race: no barrier after a write");
    if (write) {
      if (cell->read == epoch && cell->reader != current) fail("shared race: no barrier after a read");
      cell->written = epoch, cell->writer = current;
    } else {
      if (cell->written < block_epoch) fail("unwritten shared memory was read: is a barrier missing?");
      cell->reader = cell->read == epoch && cell->reader != current ? SEVERAL : current, cell->read = epoch;
    }
  }
}

static inline void access(void* pointer, size_t size, bool write) {
  const uintptr_t address = uintptr_t(pointer);
  if (Range{uintptr_t(stacks[current]), STACK}.holds(address, size) || last_hit->holds(address, size)) return;
  if (address - uintptr_t(shared) < sizeof shared) return access_shared(address - uintptr_t(shared), size, write);
  for (const uint3* builtin : (const uint3*[]){&threadIdx, &blockIdx, &blockDim, &gridDim})
    if (address - uintptr_t(builtin) < sizeof *builtin) return;
  const Range* found = allocations;
  for (size_t count = allocation_count; count > 1; count -= count / 2)
    if (found[count / 2].start <= address) found += count / 2;
  if (!found->holds(address, size)) fail(write ? "out-of-bounds write" : "out-of-bounds read");
  last_hit = found;
}

// A fiber is made once. Each thread that it runs starts by jumping back to the top.
static void fiber() {
  if (_setjmp(fiber_starts[current])) {
    body(arguments);
    stopped_at[current] = DONE;
  }
  _longjmp(scheduler, 1);
}

static void start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[current], 0, STACK};
  makecontext(&context, fiber, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(jmp_buf where) {
  if (!_setjmp(scheduler)) _longjmp(where, 1);
}

static const char* run_block(bool reverse) {
  const int threads = blockDim.x;
  block_epoch = epoch + 1;
  do {
    epoch++, last_votes = votes, votes = false;
    for (int i = 0; i < threads; i++) {
      threadIdx = {unsigned(current = reverse ? threads - 1 - i : i), 0, 0};
      resume(epoch == block_epoch ? fiber_starts[current] : fibers[current]);
      if (message[0]) return message;
    }
    for (int thread = 1; thread < threads; thread++)
      if (stopped_at[thread] != stopped_at[0]) return "divergent barrier";
  } while (stopped_at[0] != DONE);
  return nullptr;
}

extern "C" {
#define ACCESS_HOOKS(size)                                  \
  void __tsan_read##size(void* p) { access(p, size, false); } \
  void __tsan_write##size(void* p) { access(p, size, true); }
ACCESS_HOOKS(1) ACCESS_HOOKS(2) ACCESS_HOOKS(4) ACCESS_HOOKS(8) ACCESS_HOOKS(16)
void __tsan_read_range(void* p, size_t size) { access(p, size, false); }
void __tsan_write_range(void* p, size_t size) { access(p, size, true); }
void __tsan_init() {}
void __ubsan_handle_type_mismatch_v1() { fail("misaligned access"); }
void __ubsan_handle_out_of_bounds() { fail("out-of-bounds array index"); }
#define OVERFLOW_HOOK(name) void __ubsan_handle_##name##_overflow() { fail("signed overflow or division by zero"); }
OVERFLOW_HOOK(add) OVERFLOW_HOOK(sub) OVERFLOW_HOOK(mul) OVERFLOW_HOOK(negate) OVERFLOW_HOOK(divrem)

int emulator_barrier(int line, bool vote) {
  stopped_at[current] = line, votes |= vote;
  if (!_setjmp(fibers[current])) _longjmp(scheduler, 1);
  return last_votes;
}

// `ranges` are sorted, and are all the memory that the kernel may touch. Returns the fault, or null.
const char* emulator_launch(void (*kernel)(void**), void** values, unsigned blocks, unsigned threads, size_t bytes,
                            const Range* ranges, size_t range_count, bool reverse) {
  body = kernel, arguments = values, shared_bytes = bytes, message[0] = 0;
  gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
  allocations = last_hit = ranges, allocation_count = range_count;
  for (; started < int(threads); started++) current = started, start_fiber();
  for (unsigned i = 0; i < blocks; i++) {
    blockIdx = {reverse ? blocks - 1 - i : i, 0, 0};
    if (const char* fault = run_block(reverse)) return fault;
  }
  return nullptr;
}
}
