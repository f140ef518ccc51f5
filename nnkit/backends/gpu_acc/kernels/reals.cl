// Float functions that formulas.py needs. `real` is a float, or a vector of them.

// Unlike clamp, max and min, these keep a NaN.
static real limit(real x, real low, real high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}
static real larger(real a, real b) { return a > b || a != a ? a : b; }
static real smaller(real a, real b) { return a < b || a != a ? a : b; }

// OpenCL lets a quotient be 2.5 units in the last place off. One correction gives the one that the host gets.
static real divide(real a, real b) {
    const real quotient = a / b;
#if X86
    return quotient;
#else
    const real remainder = fma(-quotient, b, a);
    return isfinite(remainder) ? quotient + remainder / b : quotient;
#endif
}

#if CPU && defined(LANES)  // a CPU's driver makes a call for these, and for erf one for each lane
// These two round values of less than 2^22. Adding 1.5 * 2^23 leaves a whole number in the low bits.
INLINE real nearest_even(real x) { return CONVERT(float, WIDE(as_int)(x + 0x1.8p23f) - 0x4b400000); }
INLINE real nearest_away(real x) {
    const real almost_half = 0x1.fffffep-2f;  // since a half would lift the last number below it to 1
    return CONVERT(float, CONVERT(int, x + (x < 0 ? -almost_half : almost_half)));
}

// Within two units in the last place, except that results below 3e-38 are zero.
INLINE real exponential(real x) {
    const real bounded = AT_MOST(x, (real)89);
    const ints shifted = WIDE(as_int)(bounded * M_LOG2E_F + (0x1.8p23f + 126));
    const real twos = CONVERT(float, shifted - (0x4b400000 + 126));
    const real r = bounded - twos * 0.693359375f + twos * 2.12194440e-4f;  // ln 2, in an exact part and the rest
    const real high_terms = 8.33367761e-02f + r * (1.67374340e-02f + r * 2.76291971e-03f);
    const real doubled = 2 + r * (2 + r * (0.999999869f + r * (0.333330413f + r * high_terms)));
    const real half_power = WIDE(as_float)(shifted << 23);
    return x < -86.5f ? (real)0 : doubled * half_power;
}

// Within 4e-7 of its own size, from 3e-38 up. Its steps are fewer than `exponential` has, and fewer wait for each other.
INLINE real sigmoid(real x) {
    const real bounded = limit(x, -89, 86), shifted = (0x1.8p23f + 126) - bounded * M_LOG2E_F;
#ifdef __FAST_RELAXED_MATH__  // which would cancel the sum against the difference
    const real twos = CONVERT(float, WIDE(as_int)(shifted) - (0x4b400000 + 126));
#else
    const real twos = shifted - (0x1.8p23f + 126);
#endif
    const real r = bounded + twos * M_LN2_F, square = r * r;
    const real high_terms = (0.999982984f - r * 0.333352732f) + square * (8.37959522e-02f - r * 1.65806124e-02f);
    const real doubled = (2 - r * 1.99999941f) + square * high_terms;
    return 1 / (1 + doubled * WIDE(as_float)(WIDE(as_int)(shifted) << 23));
}

// A rational function, fitted up to where erf rounds to 1. It is within 4e-7.
INLINE real error_function(real x) {
    const real t = x * x;
    const real above = 1.12837915f + t * (0.190408570f + t * (5.27489208e-2f + t * (3.76568530e-3f
                       + t * (2.84880374e-4f + t * 2.05001932e-6f))));
    const real below = 1 + t * (0.502077943f + t * (0.114109907f + t * (1.49693566e-2f
                       + t * (1.16254486e-3f + t * 3.80908905e-5f))));
    return limit(t > 3.92f * 3.92f ? x : x * above / below, -1, 1);
}
#else
static real nearest_even(real x) { return rint(x); }
static real nearest_away(real x) { return round(x); }
static real exponential(real x) { return exp(x); }
static real sigmoid(real x) { return 1 / (1 + exp(-x)); }
static real error_function(real x) { return erf(x); }
#endif

// Dynamic range, as in ops/dynamic_range.py.
typedef struct {
    real scale, inverse, zero_point;
} quantization;

static quantization quantization_of(real low, real high, bool asymmetric) {
    const real reach = larger(-low, high), one = 1;
    if (!asymmetric) return (quantization){high > low ? divide(reach, 127) : one, high > low ? divide(127, reach) : one, 0};
    // The host subtracts and divides in float64, so what both steps round away is put back.
    const real span = high - low, lost = reach - span + smaller(-low, high), rough = divide(span, 255);
    const real scale = high > low ? rough + (fma(-rough, (real)255, span) + lost) / 255 : one;
    return (quantization){scale, divide(1, scale), round(-128 - divide(low, scale))};
}

static real steps_of(real x, quantization by) {
    const real scaled = x * by.inverse;  // a statement of its own, so that it is not fused with the sum
    return nearest_away(limit(by.zero_point + scaled, -128, 127)) - by.zero_point;
}
