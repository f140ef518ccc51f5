// Precedes each kernel that generic/ writes, after reals.cl.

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

// Dynamic range: writes the values' steps from their zero point, and returns the scale.
static float quantize_on_the_fly(global const float *x, int count, bool asymmetric, global float *steps) {
    float low = 0, high = 0;
    for (int k = 0; k < count; k++) low = smaller(x[k], low), high = larger(x[k], high);
    const quantization by = quantization_of(low, high, asymmetric);
    for (int k = 0; k < count; k++) steps[k] = steps_of(x[k], by);
    return by.scale;
}
