// The least and the greatest of zero and each part of each row. A work item takes a part: SWEEP vectors.

kernel void extremes(IN(size_table) table, IN(float) x, global float *restrict y) {
    SIZES = *table;
    const size_t part = get_global_id(0), row = get_global_id(1);
    if (part >= PART_COUNT || row >= ROW_COUNT) return;
    float_lanes low = {(floats)(0)}, high = low;
    ints has_nan = 0;
    FOR_EACH_VECTOR(index, LENGTH) {
        const floats values = first_lanes(LOAD(x + row * LENGTH + index), LENGTH - index, 0);
        low.all = AT_MOST(low.all, values);
        high.all = AT_LEAST(high.all, values);
        has_nan |= values != values;
    }
    high.all = has_nan ? (floats)NAN : high.all;
    floats least = 0, greatest = 0;
    FOR_EACH_LANE least = smaller(low.at[lane], least), greatest = larger(high.at[lane], greatest);
    vstore2((float2)(least.x, greatest.x), row * PART_COUNT + part, y);
}
