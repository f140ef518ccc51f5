// The sum of two tensors of one shape.

kernel void addition(SIZES, IN(element) a, IN(element) b, IN(scale) scales, global element *restrict y) {
    FOR_EACH_VECTOR(index, COUNT) write(add(sizes, READ(a + index), READ(b + index), scales), y + index, COUNT - index);
}
