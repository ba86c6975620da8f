// Sample types, and how a value is rounded into one.
#ifndef RESIZECLI_NUMBERS
#define RESIZECLI_NUMBERS

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef short i16;
typedef unsigned u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;

template <class T> struct Number { static constexpr bool INTEGER = false; };
template <class T, T LOW, T HIGH> struct Integer {
  static constexpr bool INTEGER = true;
  static constexpr T LOWEST = LOW, HIGHEST = HIGH;
};
template <> struct Number<u8> : Integer<u8, 0, 255> {};
template <> struct Number<i8> : Integer<i8, -128, 127> {};
template <> struct Number<u16> : Integer<u16, 0, 65535> {};
template <> struct Number<i16> : Integer<i16, -32768, 32767> {};
template <> struct Number<u32> : Integer<u32, 0, ~0u> {};
template <> struct Number<i32> : Integer<i32, -2147483647 - 1, 2147483647> {};
template <> struct Number<u64> : Integer<u64, 0, ~0ull> {};
template <> struct Number<i64> : Integer<i64, -9223372036854775807ll - 1, 9223372036854775807ll> {};

template <class T> constexpr bool IS_HALF = !Number<T>::INTEGER && sizeof(T) == 2;
template <class T> constexpr bool FITS_FLOAT = sizeof(T) <= (Number<T>::INTEGER ? 2 : 4);

template <class Real, class T> __device__ __forceinline__ Real widened(T sample) {
  if constexpr (IS_HALF<T>) return Real(float(sample));
  else return Real(sample);
}

// Into integers: floor(value + bias), saturated, with NaN as 0.
template <class T, class Real> __device__ __forceinline__ T stored(Real value, Real bias) {
  if constexpr (!Number<T>::INTEGER) {
    return T(value);
  } else if constexpr (sizeof(Real) == 4 && sizeof(T) <= 2) {
    constexpr int lowest = Number<T>::LOWEST, highest = Number<T>::HIGHEST;
    if constexpr (lowest == 0) return T(min(__float2uint_rd(value + bias), u32(highest)));
    else return T(min(max(__float2int_rd(value + bias), lowest), highest));
  } else {
    const double whole = floor(double(value) + double(bias));
    if (whole >= double(Number<T>::HIGHEST)) return Number<T>::HIGHEST;
    if (whole <= double(Number<T>::LOWEST)) return Number<T>::LOWEST;
    return whole == whole ? T(whole) : T(0);
  }
}

#endif
