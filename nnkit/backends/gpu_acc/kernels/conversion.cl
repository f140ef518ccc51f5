// Between float16 and float32.

kernel void conversion(IN(size_table) table, IN(SOURCE) x, global TARGET *restrict y) {
    SIZES = *table;
    FOR_EACH_VECTOR(index, COUNT) {
#if WIDENS
        write(WIDE(vload_half)(0, x + index), y + index, COUNT - index);
#else
        if (index + LANES <= COUNT) JOIN(WIDE(vstore_half), _rte)(LOAD(x + index), 0, y + index);
        else for (int i = index; i < COUNT; i++) vstore_half_rte(x[i], i, y);
#endif
    }
}
