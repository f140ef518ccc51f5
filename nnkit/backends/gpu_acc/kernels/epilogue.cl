// From a weighted sum to memory: requantization, the activation, a curve, and the addition of a residual.
// CURVE is statements that change `value`, and may read the operands p0 to p3.

// The constants of one vector of output channels.
typedef struct {
    numbers bias;
#if WHOLE_SUMS
    ints weight_sums;
#elif FLOAT64_ROUNDING
    float64_scale to_steps;
#elif QUANTIZED
    scale to_steps;
#endif
} channels;

#if WHOLE_SUMS  // the sums become floats, and p3 has the input's zero points
typedef float other_input;
#define READ_RESIDUAL(pointer) WIDE(vload)(0, pointer)
#else
typedef element other_input;
#define READ_RESIDUAL READ
#endif
#define FINISH(sums, vector, pixel) \
    finish(sizes, sums, vector, pixel, constants + (vector), residual, sum_scales, p0, p1, p2, p3, y)

INLINE void finish(SIZES, numbers total, size_t vector, size_t pixel, IN(channels) constants, IN(other_input) residual,
                   IN(scale) sum_scales, IN(float) p0, IN(float) p1, IN(float) p2, IN(float) p3,
                   global RESULT *restrict y) {
#if WHOLE_SUMS
    floats value = CONVERT(float, total - (int)p3[ZERO_POINT_INDEX] * constants->weight_sums);
#elif FLOAT64_ROUNDING
    ints value = round_as_float64(total, &constants->to_steps) + ZERO_POINT;
#elif QUANTIZED
    ints value = round_twice(total, &constants->to_steps, RECTIFIED) + ZERO_POINT;
#else
    floats value = total;
#endif
    value = AT_LEAST(value, LOW);
    value = AT_MOST(value, HIGH);
#ifdef CURVE
    CURVE
#endif
#if ADDS
#if HALF
    value = rounded_to_half(value);
#endif
    residual += RESIDUAL_START + pixel * RESIDUAL_PITCH;
    value = add(sizes, value, READ_RESIDUAL(residual + vector * LANES), sum_scales);
#endif
    WRITE(value, y + OUT_START + pixel * OUT_PITCH + vector * LANES, OUT_CHANNELS - (int)vector * LANES);
}
