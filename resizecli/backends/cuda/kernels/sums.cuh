// What the weighted-sum kernels do before and after they sum. They add the same terms in the same order, with
// explicit fused multiply-adds, so the choice between them never changes a result.
#ifndef RESIZECLI_SUMS
#define RESIZECLI_SUMS
#include "batch.cuh"

constexpr int ALPHA = 1, LINEAR = 2;   // Bits of LOAD and STORE.
constexpr int VALID = 4, MISSING = 8;  // LOADs that leave out no-data, and that count it. `white` is then its value.
constexpr int BUNDLE = 4;              // Outputs that share each load of a sample.

struct NoOperand {};
template <class T> constexpr bool IS_OPERAND = true;
template <> constexpr bool IS_OPERAND<NoOperand> = false;

template <class In_, class Real_, class Out_, class Operand_, int LOAD_, int STORE_> struct Pass {
  typedef In_ In;
  typedef Real_ Real;
  typedef Out_ Out;
  typedef Operand_ Operand;
  static constexpr int LOAD = LOAD_, STORE = STORE_;
};

// A small unsigned integer's bits, read as a float, are that integer times 2^-149. The host scales the weights to
// match, by powers of two, so the samples need no conversion and the sums round exactly as they otherwise would.
template <class P> constexpr bool AS_DENORMAL = false;
template <class Out, class Operand> constexpr bool AS_DENORMAL<Pass<u8, float, Out, Operand, 0, 0>> = true;
template <class Out, class Operand> constexpr bool AS_DENORMAL<Pass<u16, float, Out, Operand, 0, 0>> = true;

template <class Real, int COUNT> struct alignas(sizeof(Real) * COUNT < 16 ? sizeof(Real) * COUNT : 16) Pack {
  Real at[COUNT];
};

// Calls `tap` that many times, in runs of RUN with no branch inside, so that a run's loads are in flight together.
template <int RUN, class Tap> __device__ __forceinline__ void repeat(int times, Tap tap) {
#pragma unroll 1
  for (; times >= RUN; times -= RUN) {
#pragma unroll
    for (int i = 0; i < RUN; i++) tap();
  }
#pragma unroll
  for (int run = RUN / 2; run; run /= 2)
    if (times & run) {
#pragma unroll
      for (int i = 0; i < run; i++) tap();
    }
}

template <class Real> struct alignas(16) Levels { Real white, per_white, bias, sign; };

__device__ __forceinline__ float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
__device__ __forceinline__ double multiply_add(double a, double b, double c) { return fma(a, b, c); }
__device__ __forceinline__ float power(float base, float exponent) { return __powf(base, exponent); }
__device__ __forceinline__ double power(double base, double exponent) { return pow(base, exponent); }

template <class Real> __device__ __forceinline__ Real linear_from_srgb(Real v) {
  return v <= Real(0.04045) ? v * Real(1 / 12.92) : power((v + Real(0.055)) * Real(1 / 1.055), Real(2.4));
}

template <class Real> __device__ __forceinline__ Real srgb_from_linear(Real v) {
  return v <= Real(0.0031308) ? v * Real(12.92) : multiply_add(Real(1.055), power(v, Real(1 / 2.4)), Real(-0.055));
}

// `to_alpha` is the distance from this sample to its pixel's last channel.
template <class P, class Real>
__device__ __forceinline__ Real loaded(const typename P::In* sample, int to_alpha, const Levels<Real>& levels) {
  Real value = widened<Real>(__ldg(sample));
  if constexpr (P::LOAD & (VALID | MISSING)) {
    const bool missing = value == levels.white || value != value;
    return P::LOAD & MISSING ? Real(missing) : missing ? Real(0) : value;
  }
  if (P::LOAD & ALPHA && to_alpha == 0) return value;
  if constexpr (P::LOAD & LINEAR) value = levels.white * linear_from_srgb(value * levels.per_white);
  if constexpr (P::LOAD & ALPHA) value *= widened<Real>(__ldg(sample + to_alpha)) * levels.per_white;
  return value;
}

template <class P, class Real>
__device__ __forceinline__ typename P::Out finished(Real sum, Real alpha, int to_alpha, const Levels<Real>& levels,
                                                    const typename P::Operand* operand) {
  typedef typename P::Out Out;
  if (!(P::STORE & ALPHA) || to_alpha) {
    if constexpr (P::STORE & ALPHA) {
      const bool visible = widened<Real>(stored<Out>(alpha, levels.bias)) > 0;
      sum = multiply_add(sum, visible ? levels.white / alpha : Real(0), Real(0));
    }
    if constexpr (P::STORE & LINEAR)
      sum = multiply_add(levels.white, srgb_from_linear(sum * levels.per_white), Real(0));
  }
  if constexpr (!IS_OPERAND<typename P::Operand>) {
    return stored<Out>(sum, levels.bias);
  } else {
    if constexpr (Number<Out>::INTEGER) sum = floor(sum + levels.bias);
    if constexpr (FITS_FLOAT<typename P::Operand> && FITS_FLOAT<Out>)
      return stored<Out>(multiply_add(levels.sign, sum, widened<Real>(__ldg(operand))), Real(0.5));
    else
      return stored<Out>(multiply_add(double(levels.sign), double(sum), widened<double>(__ldg(operand))), 0.5);
  }
}

#endif
