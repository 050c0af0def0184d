// Conversions between float and the bits of an 8-bit float. They use ordinary instructions, so
// every card gives the same bits. Only kernels that cast to or from float8 include this.
#pragma once
#include "common/floats.cuh"

// `top` is the code that a value too large becomes: infinity, or with none the largest number.
// Codes above it are NaN.
template <int fraction_bits, u32 top, bool has_infinity> struct Float8 {
  static constexpr int shift = 23 - fraction_bits, bias = (1 << (6 - fraction_bits)) - 1;
  static constexpr u32 least_exponent = 128 - bias;  // of a normal number, with float's bias

  static DEVICE float decoded(u8 bits) {
    u32 code = bits & 0x7f, sign = u32(bits & 0x80) << 24;
    // Scaling by the difference of the biases is right for subnormals too.
    u32 number = __float_as_uint(__uint_as_float(code << shift) * __uint_as_float((254 - bias) << 23));
    u32 special = code > top ? 0x7fc00000 | code << shift : 0x7f800000;
    return __uint_as_float(sign | (code + has_infinity > top ? special : number));
  }

  // Adding a number 2^shift times as large makes the hardware round to nearest even, and leaves
  // the bits that are kept at the bottom of the sum. Subnormals share one exponent.
  static DEVICE u8 encoded(float value, bool is_negative) {
    constexpr u32 limit = (top << shift) + ((127 - bias) << 23), infinite = 0x7f800000;
    u32 magnitude = __float_as_uint(value) & 0x7fffffff;
    u32 clamped = magnitude < limit ? magnitude : limit;
    u32 exponent = clamped >> 23 > least_exponent ? clamped >> 23 : least_exponent;
    u32 addend = (exponent + shift) << 23;
    u32 steps = __float_as_uint(__uint_as_float(clamped) + __uint_as_float(addend)) - addend;
    u32 code = magnitude > infinite ? 0x7f : steps + ((exponent - least_exponent) << fraction_bits);
    return code | u32(is_negative) << 7;
  }
};

using float8_e4m3fn = Float8<3, 0x7e, false>;
using float8_e5m2 = Float8<2, 0x7c, true>;
