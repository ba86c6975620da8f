// Included ahead of unmodified CUDA source, so that g++ can compile it. It includes nothing, which keeps builds quick.
#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
// Only `extern __shared__ uint4 shared[]` is modelled. Static shared memory cannot be weak, so it does not compile.
#define __shared__ __attribute__((weak))
#define __syncthreads() emulator_barrier(__LINE__, false)
#define __syncthreads_or(vote) emulator_barrier(__LINE__, vote)

struct uint3 { unsigned x, y, z; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
int emulator_barrier(int line, bool vote);
}

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
template <class T> T __ldg(const T* address) { return *address; }

inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float __fmaf_ieee_rn(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline float __powf(float base, float exponent) { return __builtin_powf(base, exponent); }
inline double pow(double base, double exponent) { return __builtin_pow(base, exponent); }
inline float floor(float v) { return __builtin_floorf(v); }
inline double floor(double v) { return __builtin_floor(v); }
inline double ceil(double v) { return __builtin_ceil(v); }
inline double fabs(double v) { return __builtin_fabs(v); }
inline double sqrt(double v) { return __builtin_sqrt(v); }
inline double exp(double v) { return __builtin_exp(v); }

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float v) { return __builtin_bit_cast(unsigned, v); }
inline unsigned __float2uint_rd(float v) { return v >= 0x1p32f ? ~0u : v > 0 ? unsigned(v) : 0; }
inline int __float2int_rd(float v) { return v >= 0x1p31f ? 0x7fffffff : v == v ? int(floor(max(v, -0x1p31f))) : 0; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> shift % 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

// Calls a kernel with an array of pointers to its arguments, as cuLaunchKernel does, and describes its parameters.
namespace emulator {
template <int... INDEX> struct Indices {};
template <class... Parameter, int... INDEX>
void call(void (*kernel)(Parameter...), void** arguments, Indices<INDEX...>) {
  kernel(*(Parameter*)arguments[INDEX]...);
}
template <class... Parameter> void call(void (*kernel)(Parameter...), void** arguments) {
  call(kernel, arguments, Indices<__integer_pack(int(sizeof...(Parameter)))...>{});
}

template <class T> struct Kind {  // As NumPy spells it, with p for a pointer.
  static constexpr int letter() {
    if constexpr (__is_class(T)) return 'V';
    else return T(0.5) ? 'f' : T(-1) < 0 ? 'i' : 'u';
  }
};
template <class T> struct Kind<T*> { static constexpr int letter() { return 'p'; } };

template <class... Parameter> const int* signature(void (*)(Parameter...)) {
  static const int codes[] = {int(sizeof(Parameter)) << 8 | Kind<Parameter>::letter()..., 0};
  return codes;
}
}  // namespace emulator
