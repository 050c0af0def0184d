// The arithmetic that takes more than one C++ expression.
#pragma once
#include "types.h"

namespace ptx {

// ---- Integers

template <class T> constexpr int width = 8 * sizeof(T);
template <class T> constexpr bool is_signed = T(-1) < 0;

inline int highest_bit(u64 value) { return value ? 63 - __builtin_clzll(value) : -1; }

template <class T> T reversed_bits(T value) {
  T reversed = 0;
  for (int bit = 0; bit < width<T>; bit++) reversed = reversed << 1 | (value >> bit & 1);
  return reversed;
}

// A field ends with its register at the latest. A signed one is extended from its last bit.
template <class T> T extract_field(T value, int start, int length) {
  if (length == 0) return 0;
  if (start >= width<T>) return is_signed<T> && value < 0 ? -1 : 0;
  if (length > width<T> - start) length = width<T> - start;
  return T(u64(value) << (width<T> - start - length)) >> (width<T> - length);
}

template <class T> T insert_field(T field, T into, int start, int length) {
  if (start >= width<T>) return into;
  T mask = (length < width<T> ? (T(1) << length) - 1 : ~T(0)) << start;
  return (into & ~mask) | (field << start & mask);
}

// Each four bits of `selectors` pick one of eight bytes, or with the top bit set, its sign.
inline b32 permute_bytes(b32 low, b32 high, b32 selectors) {
  b32 result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    s8 byte = (b64(high) << 32 | low) >> 8 * (selectors & 7);
    result |= b32(b8(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

// ---- Floats

enum class Rounding { rn, rm, rp, rz };  // as x86 numbers them

inline void set_rounding(Rounding mode) {
  constexpr int field = 13;
  __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~(3 << field)) | int(mode) << field);
}

// Single precision keeps neither the sign nor the payload of a NaN.
inline f32 canonical(f32 value) { return value == value ? value : float_of(0x7fffffff); }

inline f32 flush_denormal(f32 value) {
  return __builtin_fabsf(value) < 0x1p-126f ? __builtin_copysignf(0, value) : value;
}

inline f64 upper_half(f64 value) {
  if (__builtin_fabs(value) < 0x1p-1022) return __builtin_copysign(0, value);
  b64 bits = value == value ? __builtin_bit_cast(b64, value) : 0x7fffffffffffffff;
  return __builtin_bit_cast(f64, bits >> 32 << 32);
}

template <class T> T saturate(T value) { return value >= 1 ? 1 : value > 0 ? value : 0; }

// The reciprocal of a divisor above 2^126 counts as zero.
inline f32 approximate_quotient(f32 dividend, f32 divisor) {
  bool is_huge = __builtin_fabsf(divisor) > 0x1p126f;
  return canonical(is_huge ? dividend * __builtin_copysignf(0, divisor) : dividend / divisor);
}

// Only in global memory does an atomic addition flush denormals.
inline f32 atomic_sum(bool is_global, f32 a, f32 b) {
  return canonical(is_global ? flush_denormal(flush_denormal(a) + flush_denormal(b)) : a + b);
}

template <class Integer, class Source> Integer clamped_to(f64 whole) {
  constexpr Integer top_bit = Integer(u64(1) << (width<Integer> - 1));
  constexpr Integer least = is_signed<Integer> ? top_bit : 0, most = Integer(~least);
  if (whole != whole) return width<Integer> == 64 || width<Source> == 64 ? top_bit : 0;
  return whole <= f64(least) ? least : whole >= f64(most) ? most : Integer(whole);
}

enum class Extreme { min, max };

// -0 is below 0. A number beats a NaN, unless NaNs are kept.
template <class T> T extreme(T a, T b, Extreme which, bool keeps_nan) {
  if (keeps_nan ? a != a || b != b : a != a && b != b) return float_of(0x7fffffff);
  if (a != a || b != b) return a == a ? a : b;
  bool a_is_less = a < b || (a == b && __builtin_signbit(a));
  return a_is_less == (which == Extreme::min) ? a : b;
}

template <class Format> b32 extremes_of_pairs(b32 a, b32 b, Extreme which, bool keeps_nan) {
  auto half = [=](int shift) -> b32 {
    f32 chosen = extreme(Format::widen(a >> shift), Format::widen(b >> shift), which, keeps_nan);
    return b32(Format::narrow(chosen)) << shift;
  };
  return half(0) | half(16);
}

}  // namespace ptx
