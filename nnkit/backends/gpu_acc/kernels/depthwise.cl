// Depthwise convolution. A work item makes ROWS adjacent pixels, a vector of channels at a time, loading each input
// once for all the pixels that use it.

#define SPAN ((ROWS - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1)
#define FOR_EACH_OFFSET UNROLL for (int offset = 0; offset < SPAN; offset++)
#define INPUT corner + ((long)ky * DILATION_H * IN_W + offset) * IN_PITCH
#define INPUT_OR_BLANK (((uint)(top + ky * DILATION_H) < IN_H) & ((uint)(left + offset) < IN_W) ? INPUT : blank)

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
#define BIAS_FIRST (!QUANTIZED)
#define TERMS(values) CONVERT(float, values)
INLINE terms add_product(terms sums, terms inputs, terms weights) { return sums + inputs * weights; }
#endif

kernel void depthwise(IN(size_table) table, IN(element) x, IN(element) blank, IN(terms) weights,
                      IN(channels) constants, IN(element) residual, IN(scale) sum_scales,
                      IN(float) p0, IN(float) p1, IN(float) p2, IN(float) p3, global RESULT *restrict y) {
    SIZES = *table;
    // The last tile of a line moves left rather than stick out. It then repeats pixels of the one before.
    const uint wanted_column = get_global_id(1) * ROWS, line = get_global_id(2), image = line / (uint)OUT_H;
    if (wanted_column >= OUT_W || line >= LINES) return;
    const uint first_column = AT_MOST(wanted_column, (uint)OUT_W - ROWS), repeated = wanted_column - first_column;

    const int left = first_column * STRIDE_W - PAD_LEFT, top = (line - image * OUT_H) * STRIDE_H - PAD_TOP;
    global const element *corner = x + IN_START + (((long)image * IN_H + top) * IN_W + left) * IN_PITCH;
#if CPU  // an item sweeps many channels, so it finds its pixels once. On a GPU they would take most of its registers.
#define PIXEL pixels[ky][offset]
    global const element *pixels[KERNEL_H][SPAN];
    if (left >= 0 && left + SPAN <= IN_W && top >= 0 && top + (KERNEL_H - 1) * DILATION_H < IN_H) {
        UNROLL for (int ky = 0; ky < KERNEL_H; ky++) FOR_EACH_OFFSET PIXEL = INPUT;
    } else {
        UNROLL_BY(1) for (int ky = 0; ky < KERNEL_H; ky++) FOR_EACH_OFFSET PIXEL = INPUT_OR_BLANK;
    }
#else
#define PIXEL INPUT_OR_BLANK
#endif

    FOR_EACH_VECTOR(channel, OUT_CHANNELS) {
        const int vector = (uint)channel / LANES;
        terms sums[ROWS];
        FOR_EACH_ROW sums[r] = BIAS_FIRST ? TERMS(constants[vector].bias) : 0;
        UNROLL_BY(STEPS) for (int ky = 0; ky < KERNEL_H; ky++) {
            global const terms *taps = weights + (vector * KERNEL_H + ky) * KERNEL_W;
            FOR_EACH_OFFSET {
                const terms inputs = TERMS(READ(PIXEL + channel));
                UNROLL for (int kx = 0; kx < KERNEL_W; kx++) {
                    const int start = offset - kx * DILATION_W, r = start / STRIDE_W;
                    if (start >= 0 && start % STRIDE_W == 0 && r < ROWS) sums[r] = add_product(sums[r], inputs, taps[kx]);
                }
            }
        }
        FOR_EACH_ROW {
            numbers total = CONVERT(NUMBER, sums[r]);
            if (!BIAS_FIRST) total += constants[vector].bias;
            if (r >= repeated || r == ROWS - 1) FINISH(total, vector, line * OUT_W + first_column + r);
        }
    }
}
