// Dynamic range: each row's values as steps from its own zero point, and its scale. `bounds` is from extremes.cl.

kernel void quantize(IN(size_table) table, IN(float) x, IN(float) bounds, global float *restrict steps,
                     global float *restrict scales) {
    SIZES = *table;
    const size_t row = get_global_id(1);
    if (get_global_id(0) >= PART_COUNT || row >= ROW_COUNT) return;
    floats low = 0, high = 0;
    for (int part = 0; part < PART_COUNT; part++) {
        const float2 pair = vload2(row * PART_COUNT + part, bounds);
        low = smaller(pair.x, low);
        high = larger(pair.y, high);
    }
    const quantization by = quantization_of(low, high, ASYMMETRIC);
    if (get_global_id(0) == 0) scales[row] = by.scale.x;
    FOR_EACH_VECTOR(index, LENGTH) {
        write(steps_of(LOAD(x + row * LENGTH + index), by), steps + row * LENGTH + index, LENGTH - index);
    }
}
