// Any function of one byte, from a table of 256 results for each of PERIOD channels. An item makes SWEEP pixels.

kernel void lookup(IN(size_table) table, IN(uchar) x, IN(RESULT) tables, global RESULT *restrict y) {
    SIZES = *table;
    const size_t first = get_global_id(0) * SWEEP, end = AT_MOST(first + SWEEP, (size_t)PIXELS);
#if VECTORIZED
    for (size_t i = first; i < end; i += LANES) WRITE(look_up(READ(x + i), (global const int *)tables), y + i, end - i);
#else
    UNROLL_BY(4) for (size_t pixel = first; pixel < end; pixel++) {
        UNROLL for (int c = 0; c < PERIOD; c++) y[pixel * PERIOD + c] = tables[c * 256 + x[pixel * PERIOD + c]];
    }
#endif
}
