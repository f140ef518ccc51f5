// Between [batch, FEW, MANY] and [batch, MANY, FEW], as when an image's channels go first or last.
// A work item moves SWEEP of the many. FEW is a constant, so that the compiler can interleave whole vectors.

kernel void transposition(IN(size_table) table, IN(element) x, global element *restrict y) {
    SIZES = *table;
    const size_t first = get_global_id(0) * SWEEP, end = AT_MOST(first + SWEEP, (size_t)MANY), many = MANY;
    x += get_global_id(1) * FEW * many;
    y += get_global_id(1) * FEW * many;
    for (size_t i = first; i < end; i++) {
        UNROLL for (int j = 0; j < FEW; j++) {
            const size_t interleaved = i * FEW + j, planar = j * many + i;
            y[FEW_FIRST ? interleaved : planar] = x[FEW_FIRST ? planar : interleaved];
        }
    }
}
