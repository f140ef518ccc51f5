// A dense layer on floats, whose weights stay BITS wide in memory. A work item keeps ROWS rows by VECTORS vectors of
// channels in registers. A lane of `weights` has a channel's next PACK weights, and WORDS such lanes share a scale.

#define PACK (32 / BITS)
typedef struct {
    floats scale, zero_point;
} block_scales;

kernel void narrow(IN(size_table) table, IN(float) x, IN(ints) weights, IN(block_scales) scales,
                   IN(channels) constants, IN(float) residual, IN(scale) sum_scales,
                   IN(float) p0, IN(float) p1, IN(float) p2, IN(float) p3, global RESULT *restrict y) {
    SIZES = *table;
    const int first_vector = get_global_id(0) * VECTORS, first_row = get_global_id(1) * ROWS;
    if (first_vector * LANES >= OUT_CHANNELS || first_row >= ROW_COUNT) return;
    weights += (size_t)first_vector * BLOCKS * WORDS;
    scales += (size_t)first_vector * BLOCKS;

    global const float *rows[ROWS];
    floats sums[ROWS][VECTORS];
    FOR_EACH_ROW {
        rows[r] = x + (size_t)AT_MOST(first_row + r, ROW_COUNT - 1) * BLOCKS * WORDS * PACK;
        FOR_EACH_COLUMN sums[r][v] = constants[first_vector + v].bias;
    }
    size_t k = 0;
    UNROLL_BY(1) for (int block = 0; block < BLOCKS; block++, scales += VECTORS) {
        UNROLL_BY(1) for (int word = 0; word < WORDS; word++, weights += VECTORS) {
            UNROLL for (int bit = 0; bit < 32; bit += BITS, k++) FOR_EACH_COLUMN {
                const floats stored = CONVERT(float, weights[v] >> bit & ((1 << BITS) - 1));
                const floats weight = (stored - scales[v].zero_point) * scales[v].scale;
                FOR_EACH_ROW sums[r][v] += rows[r][k] * weight;
            }
        }
    }
    FOR_EACH_COLUMN FOR_EACH_ROW {
        const int vector = first_vector + v;
        if (vector * LANES < OUT_CHANNELS && first_row + r < ROW_COUNT) FINISH(sums[r][v], vector, first_row + r);
    }
}
