// From accumulators to output steps. `scales` has rows of PADDED_CHANNELS values, one for each output channel.

#if FLOAT64_SCALE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double scale;
#else
typedef int scale;
#endif

INLINE numbers rescale(numbers sums, global const scale *scales) {
#if !QUANTIZED
    return sums;
#elif FLOAT64_SCALE
    return CONVERT(int, clamp(round(CONVERT(double, sums) * LOAD(scales)), -65536.0, 65536.0));
#else
    return round_twice(sums, LOAD(scales), LOAD(scales + PADDED_CHANNELS), LOAD(scales + 2 * PADDED_CHANNELS));
#endif
}
