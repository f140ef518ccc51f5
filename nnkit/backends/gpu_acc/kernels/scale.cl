// Multiplying integers by a real scale, exactly as LiteRT does. families/scales.py derives the constants.

#if LANES == 16
#define PAIRS(name) JOIN(name, 8)
#elif LANES == 8
#define PAIRS(name) JOIN(name, 4)
#else
#define PAIRS(name) JOIN(name, 2)
#endif
typedef PAIRS(long) longs;
typedef PAIRS(ulong) ulongs;

// Each `longs` is for the even lanes, then for the odd ones.
typedef struct {
    longs multiplier[2], nudge[2];
    ints right, left;
    longs sign[2];
} scale;

// Both of gemmlowp's roundings, as one 64-bit multiply-add and a shift. `rectified` says that negative results will
// be clamped away and that the scale is below a half, which saves a third of the work.
INLINE ints round_twice(ints values, IN(scale) by, bool rectified) {
    if (!rectified) values <<= by->left;
    longs halves[2] = {PAIRS(as_long)(values), PAIRS(as_long)(PAIRS(as_ulong)(values) >> 32)};
    UNROLL for (int i = 0; i < 2; i++) {
        const longs product = (halves[i] << 32 >> 32) * (by->multiplier[i] << 32 >> 32) + by->nudge[i];
        halves[i] = rectified ? product : product - (halves[i] & by->sign[i]);
    }
    ints high = WIDE(as_int)(halves[1]);
    high.even = WIDE(as_int)(halves[0]).odd;
    return high >> by->right;
}

#if FLOAT64_ROUNDING
// A float64 scale, as (high * 2^22 + low) / 2^(shift + 23), and as it is.
typedef struct {
    ints high, low, shift;
    longs bits[2];
} float64_scale;

#if DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
INLINE ints round_as_float64(ints values, IN(float64_scale) by) {
    const WIDE(double) factors = (WIDE(double))(PAIRS(as_double)(by->bits[0]), PAIRS(as_double)(by->bits[1]));
    const WIDE(double) product = CONVERT(double, values) * factors, size = AT_LEAST(product, -product);
    // Just under a half, since a half would lift the last number below it to 1.
    const ints steps = CONVERT(int, AT_MOST(size, (WIDE(double))(1 << 16)) + 0x1.fffffffffffffp-2);
    return values < 0 ? -steps : steps;
}
#else
// round((double)values * scale) in integers. Rounding the 84-bit product to float64 matters only when that lifts it
// onto a tie, so adding half of its last place and truncating comes to the same.
INLINE ints round_as_float64(ints values, IN(float64_scale) by) {
    const WIDE(ulong) magnitude = CONVERT(ulong, abs(values));
    const WIDE(ulong) high = magnitude * CONVERT(ulong, by->high), low = magnitude * CONVERT(ulong, by->low);
    const WIDE(ulong) half_place = (WIDE(ulong))(1UL << 32) >> clz((high + (low >> 22)) | 1);
    const WIDE(ulong) halves = (high + ((low + half_place) >> 22)) >> CONVERT(ulong, by->shift);
    const ints steps = CONVERT(int, min((halves + 1) >> 1, (WIDE(ulong))(1 << 16)));
    return values < 0 ? -steps : steps;
}
#endif
#endif

// The sum of two tensors' stored values. `scales` are those of `a`, of `b` and of their sum.
#if LINEAR_SUM
INLINE ints add(SIZES, ints a, ints b, IN(scale) scales) {
    return bound(((a * A_FACTOR + b * B_FACTOR + SUM_OFFSET) >> SUM_SHIFT) + SUM_ZERO_POINT, SUM_LOW, SUM_HIGH);
}
#elif ADDS && QUANTIZED && !WHOLE_SUMS
INLINE ints add(SIZES, ints a, ints b, IN(scale) scales) {
    a = round_twice((a - A_ZERO_POINT) << HEADROOM, scales, false);
    b = round_twice((b - B_ZERO_POINT) << HEADROOM, scales + 1, false);
    return bound(round_twice(a + b, scales + 2, false) + SUM_ZERO_POINT, SUM_LOW, SUM_HIGH);
}
#elif ADDS
INLINE floats add(SIZES, floats a, floats b, IN(scale) scales) {
    const floats sum = AT_LEAST(a + b, SUM_LOW);
    return AT_MOST(sum, SUM_HIGH);
}
#endif
