// A work item makes one row of DEPTH values. The 8-bit form is gemmlowp's, as in ops/softmax.py.

#if QUANTIZED
INLINE int multiply(int a, int b) { return ((long)a * b + (1L << 30)) >> 31; }
INLINE int shift_right_rounding(int value, int shift) { return ((long)value + (1L << (shift - 1))) >> shift; }

INLINE int one_over_one_plus(int x) {
    const int half_denominator = ((long)x + (1L << 31)) >> 1;
    int estimate = NEWTON_OFFSET + multiply(half_denominator, NEWTON_SLOPE);
    for (int i = 0; i < 3; i++) estimate += 4 * multiply(estimate, (1 << 29) - multiply(half_denominator, estimate));
    return add_sat(estimate, estimate);
}
#endif

kernel void softmax(global const element *x, global const int *exponentials, global element *y) {
    if (get_global_id(0) >= ROW_COUNT) return;
    x += get_global_id(0) * DEPTH;
    y += get_global_id(0) * DEPTH;
    element largest = x[0];
    for (int i = 1; i < DEPTH; i++) largest = x[i] > largest ? x[i] : largest;

    number total = 0;
#if QUANTIZED
    for (int i = 0; i < DEPTH; i++) total += shift_right_rounding(exponentials[largest - x[i]], SUM_BITS);
    const int headroom = clz(total), reciprocal = one_over_one_plus(((uint)total << headroom) - (1U << 31));
    for (int i = 0; i < DEPTH; i++) {
        const int share = multiply(exponentials[largest - x[i]], reciprocal);
        y[i] = min(shift_right_rounding(share, SUM_BITS - headroom + 31 - 8), 255);
    }
#else
    for (int i = 0; i < DEPTH; i++) total += y[i] = exp((x[i] - largest) * BETA);
    for (int i = 0; i < DEPTH; i++) y[i] /= total;
#endif
}
