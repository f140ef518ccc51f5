// Depthwise convolution. A work item makes ROWS adjacent pixels, a vector of channels at a time, loading each input
// once for all the pixels that use it.

#define SPAN ((ROWS - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1)

#if QUANTIZED && AVX512_VNNI
typedef ints terms;
#define BIAS_FIRST true
#define TERMS(values) (values)
INLINE terms add_product(terms sums, terms inputs, terms weights) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
}
#else  // bytes are summed as floats too: that is exact below 2^24, and faster than multiplying integers
typedef floats terms;
#define BIAS_FIRST !QUANTIZED
#define TERMS(values) CONVERT(float, values)
INLINE terms add_product(terms sums, terms inputs, terms weights) { return sums + inputs * weights; }
#endif

INLINE void accumulate(terms *sums, global const element *const *pixels, int channel, IN(terms) weights) {
    UNROLL for (int offset = 0; offset < SPAN; offset++) {
        const terms inputs = TERMS(READ(pixels[offset] + channel));
        UNROLL for (int kx = 0; kx < KERNEL_W; kx++) {
            const int left = offset - kx * DILATION_W, r = left / STRIDE_W;
            if (left >= 0 && left % STRIDE_W == 0 && r < ROWS) sums[r] = add_product(sums[r], inputs, weights[kx]);
        }
    }
}

kernel void depthwise(SIZES, IN(element) x, IN(element) blank, IN(terms) weights, EPILOGUE_PARAMETERS) {
    // The last tile of a line moves left rather than stick out. It then repeats pixels of the one before.
    const uint wanted_column = get_global_id(1) * ROWS, line = get_global_id(2), image = line / (uint)OUT_H;
    if (wanted_column >= OUT_W || line >= LINES) return;
    const uint first_column = AT_MOST(wanted_column, (uint)OUT_W - ROWS), repeated = wanted_column - first_column;

    global const element *pixels[KERNEL_H][SPAN];
    UNROLL for (int ky = 0; ky < KERNEL_H; ky++) {
        const uint row = (line - image * OUT_H) * STRIDE_H + ky * DILATION_H - PAD_TOP;
        const uint left = first_column * STRIDE_W - PAD_LEFT, width = row < IN_H ? IN_W : 0;
        global const element *pixel = x + (long)(int)((image * IN_H + row) * IN_W + left) * OUT_CHANNELS;
        UNROLL for (int offset = 0; offset < SPAN; offset++, pixel += OUT_CHANNELS) {
            pixels[ky][offset] = left + offset < width ? pixel : blank;
        }
    }

    FOR_EACH_VECTOR(channel, OUT_CHANNELS) {
        const int vector = (uint)channel / LANES;
        terms sums[ROWS];
        UNROLL for (int r = 0; r < ROWS; r++) sums[r] = BIAS_FIRST ? TERMS(constants[vector].bias) : 0;
        UNROLL_BY(STEPS) for (int ky = 0; ky < KERNEL_H; ky++) {
            accumulate(sums, pixels[ky], channel, weights + (vector * KERNEL_H + ky) * KERNEL_W);
        }
        UNROLL for (int r = 0; r < ROWS; r++) {
            const numbers total = BIAS_FIRST ? CONVERT(NUMBER, sums[r]) : CONVERT(NUMBER, sums[r]) + constants[vector].bias;
            if (r >= repeated || r == ROWS - 1) FINISH(total, vector, line * OUT_W + first_column + r);
        }
    }
}
