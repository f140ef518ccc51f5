// The product of ROW_COUNT rows of LENGTH bytes, and one such row.

kernel void multiplication(IN(size_table) table, IN(uchar) a, IN(uchar) b, IN(scale) to_steps, global uchar *restrict y) {
    SIZES = *table;
    if (get_global_id(1) >= ROW_COUNT) return;
    const size_t start = get_global_id(1) * LENGTH;
    FOR_EACH_VECTOR(index, LENGTH) {
        const ints product = (READ(a + start + index) - A_ZERO_POINT) * (READ(b + index) - B_ZERO_POINT);
        WRITE(bound(round_twice(product, to_steps, false) + ZERO_POINT, LOW, HIGH), y + start + index, LENGTH - index);
    }
}
