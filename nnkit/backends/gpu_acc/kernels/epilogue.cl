// From a weighted sum to memory: requantization, the activation, and the addition of a residual.

// The constants of one vector of output channels.
typedef struct {
    numbers bias;
#if FLOAT64_ROUNDING
    float64_scale to_steps;
#elif QUANTIZED
    scale to_steps;
#elif LEAKY
    floats slope;
#endif
} channels;

#define FINISH(sums, vector, pixel) finish(sizes, sums, vector, pixel, constants + (vector), residual, sum_scales, y)

INLINE void finish(SIZES, numbers values, int vector, size_t pixel,
                   IN(channels) constants, IN(element) residual, IN(scale) sum_scales, global element *restrict y) {
#if FLOAT64_ROUNDING
    values = round_as_float64(values, &constants->to_steps) + ZERO_POINT;
#elif QUANTIZED
    values = round_twice(values, &constants->to_steps, RECTIFIED) + ZERO_POINT;
#endif
    values = bound(values, LOW, HIGH);
#if LEAKY
    values = values >= 0 ? values : values * constants->slope;
#elif HARD_SWISH
    values *= bound(values + 3, 0, 6) * (1.0f / 6);
#endif
    const size_t index = pixel * OUT_CHANNELS + vector * LANES;
    if (ADDS) values = add(sizes, values, READ(residual + index), sum_scales);
    write(values, y + index, OUT_CHANNELS - vector * LANES);
}
