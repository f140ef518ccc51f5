// The sum of two tensors of one shape.

kernel void addition(IN(size_table) table, IN(element) a, IN(element) b, IN(scale) scales, global element *restrict y) {
    SIZES = *table;
    FOR_EACH_VECTOR(index, COUNT) write(add(sizes, READ(a + index), READ(b + index), scales), y + index, COUNT - index);
}
