// Float functions that formulas.py needs. `real` is a float, or a vector of them.

// Unlike clamp, max and min, these keep a NaN.
static real limit(real x, real low, real high) { return x < low ? low : x > high ? high : x; }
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
    return limit(round(by.zero_point + scaled), -128, 127) - by.zero_point;
}
