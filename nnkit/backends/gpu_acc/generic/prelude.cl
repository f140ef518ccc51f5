// Unlike clamp, max and min, these keep a NaN.
static float limit(float x, float low, float high) { return x < low ? low : x > high ? high : x; }
static float larger(float a, float b) { return a > b || a != a ? a : b; }
static float smaller(float a, float b) { return a < b || a != a ? a : b; }

// OpenCL lets a quotient be 2.5 units in the last place off. One correction gives the one that the host gets.
static float divide(float a, float b) {
    const float quotient = a / b, remainder = fma(-quotient, b, a);
    return isfinite(remainder) ? quotient + remainder / b : quotient;
}

// These three are ops/fixed_point.py's.
static long round_once(long value, long multiplier, int shift) {
    return (value * multiplier + (1L << shift >> 1)) >> shift;
}
static long shift_half_away(long value, int shift) {
    return (value + (1L << shift >> 1) - (value < 0 && shift > 0)) >> shift;
}
static long round_twice(long value, long multiplier, int shift) {
    return shift_half_away(round_once(value, multiplier, min(shift, 31)), max(shift - 31, 0));
}

// value * multiplier / 2^shift as float64 gives it, without float64: the 128-bit product is rounded to 53 bits,
// and then to an integer with ties away from zero.
static long round_float64(long value, ulong multiplier, int shift) {
    const ulong high = mul_hi(abs(value), multiplier), low = abs(value) * multiplier;
    const int dropped = max((int)(high ? 128 - clz(high) : 64 - clz(low)) - 53, 0);
    ulong mantissa = low;
    if (dropped) {
        const ulong rest = low << (64 - dropped), tie = 1UL << 63;
        mantissa = high << (64 - dropped) | low >> dropped;
        mantissa += rest > tie || (rest == tie && mantissa & 1);
    }
    const long steps = shift_half_away(mantissa, clamp(shift - dropped, 0, 60));
    return value < 0 ? -steps : steps;
}

// Dynamic range, as in ops/dynamic_range.py: writes the values' steps from their zero point, and returns the scale.
static float quantize_on_the_fly(global const float *x, int count, bool asymmetric, global float *steps) {
    float low = 0, high = 0;
    for (int k = 0; k < count; k++) low = fmin(low, x[k]), high = fmax(high, x[k]);
    const float reach = high == low ? 127 : fmax(-low, high);
    const float scale = !asymmetric ? divide(reach, 127) : high == low ? 1 : divide(high - low, 255);
    const float inverse = asymmetric ? divide(1, scale) : divide(127, reach);
    const float zero_point = asymmetric ? round(-128 - divide(low, scale)) : 0;
    for (int k = 0; k < count; k++) {
        const float scaled = x[k] * inverse;  // a statement of its own, so that it is not fused with the sum
        steps[k] = clamp(round(zero_point + scaled), -128.0f, 127.0f) - zero_point;
    }
    return scale;
}
