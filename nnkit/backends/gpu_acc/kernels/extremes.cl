// The least and the greatest of zero and each part of each row. A work item takes a part: SWEEP vectors.

kernel void extremes(IN(size_table) table, IN(float) x, global float *restrict y) {
    SIZES = *table;
    const size_t part = get_global_id(0), row = get_global_id(1);
    if (part >= PART_COUNT || row >= ROW_COUNT) return;
    const union { int lane[16]; ints all; } numbered = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    union { floats all; float lane[LANES]; } low = {0}, high = {0};
    FOR_EACH_VECTOR(index, LENGTH) {
        floats values = LOAD(x + row * LENGTH + index);
        if (RAGGED) values = numbered.all < LENGTH - index ? values : 0;
        low.all = smaller(values, low.all);
        high.all = larger(values, high.all);
    }
    floats least = 0, greatest = 0;
    UNROLL for (int i = 0; i < LANES; i++) {
        least = smaller(low.lane[i], least);
        greatest = larger(high.lane[i], greatest);
    }
    vstore2((float2)(least.x, greatest.x), row * PART_COUNT + part, y);
}
