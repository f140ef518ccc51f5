// Depthwise convolution. A work item makes TILES tiles of ROWS adjacent pixels, a vector of channels at a time,
// loading each input once for all the pixels that use it.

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
    const uint line = get_global_id(2), image = line / (uint)OUT_H, first = get_global_id(1) * TILES * ROWS;
    if (first >= OUT_W || line >= LINES) return;
    const int top = (line - image * OUT_H) * STRIDE_H - PAD_TOP;
    const bool has_all_rows = top >= 0 && top + (KERNEL_H - 1) * DILATION_H < IN_H;
    global const element *pixels[KERNEL_H][SPAN];
    int found_at = -1;  // the `left` of `pixels`, if none of them is padding

    UNROLL_BY(1) for (uint wanted = first; wanted < AT_MOST(first + TILES * ROWS, (uint)OUT_W); wanted += ROWS) {
        // The last tile of a line moves left rather than stick out. It then repeats pixels of the one before.
        const uint first_column = AT_MOST(wanted, (uint)OUT_W - ROWS), repeated = wanted - first_column;
        const int left = first_column * STRIDE_W - PAD_LEFT;
        global const element *corner = x + IN_START + (((long)image * IN_H + top) * IN_W + left) * IN_PITCH;
#if CPU  // an item sweeps many channels, so it finds its pixels once. On a GPU they would take most of its registers.
#define PIXEL pixels[ky][offset] + shift
        size_t shift = 0;
        if (!has_all_rows || left < 0 || left + SPAN > IN_W) {
            UNROLL_BY(1) for (int ky = 0; ky < KERNEL_H; ky++) FOR_EACH_OFFSET pixels[ky][offset] = INPUT_OR_BLANK;
        } else if (found_at < 0) {
            UNROLL for (int ky = 0; ky < KERNEL_H; ky++) FOR_EACH_OFFSET pixels[ky][offset] = INPUT;
            found_at = left;
        } else {
            shift = (size_t)(left - found_at) * IN_PITCH;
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
}
