// A work item pools the windows of ROWS adjacent pixels.

#if HALF  // ONE hides from LLVM that these are halves, or it compares them as such: one by one, and twenty times slower
#define VALUES(pointer) (READ(pointer) * ONE)
#else
#define VALUES(pointer) READ(pointer)
#endif

kernel void pooling(IN(size_table) table, IN(element) x, global element *restrict y) {
    SIZES = *table;
    const uint first_column = get_global_id(1) * ROWS, line = get_global_id(2), image = line / (uint)OUT_H;
    if (line >= LINES) return;
    const int top = (line - image * OUT_H) * STRIDE_H - PAD_TOP;
    const int first_row = AT_LEAST(top, 0), height = AT_MOST(top + KERNEL_H, IN_H) - first_row;

    UNROLL_BY(1) for (int column = first_column; column < AT_MOST(first_column + ROWS, OUT_W); column++) {
        const int left = column * STRIDE_W - PAD_LEFT;
        const int first = AT_LEAST(left, 0), width = AT_MOST(left + KERNEL_W, IN_W) - first, count = height * width;
        global const element *corner = x + ((image * IN_H + first_row) * IN_W + first) * OUT_CHANNELS;
        FOR_EACH_VECTOR(channel, OUT_CHANNELS) {
            numbers pooled = MAXIMUM ? VALUES(corner + channel) : 0;
            ints has_nan = 0;  // noted apart, so that each maximum need not wait for the test
            UNROLL_BY(1) for (int ky = 0; ky < height; ky++) {
                UNROLL_BY(1) for (int kx = 0; kx < width; kx++) {
                    const numbers value = VALUES(corner + (ky * IN_W + kx) * OUT_CHANNELS + channel);
                    pooled = MAXIMUM ? AT_LEAST(pooled, value) : pooled + value;
                    has_nan |= value != value;
                }
            }
#if !MAXIMUM && QUANTIZED
            pooled -= STORAGE_OFFSET * count;
            pooled = (pooled + (pooled < 0 ? (ints)(-(count / 2)) : (ints)(count / 2))) / count + STORAGE_OFFSET;
#elif !MAXIMUM
            pooled /= (float)count;
#elif !QUANTIZED
            pooled = has_nan ? (floats)NAN : pooled;
#endif
            const size_t pixel = line * OUT_W + column;
            WRITE(bound(pooled, LOW, HIGH), y + pixel * OUT_CHANNELS + channel, OUT_CHANNELS - channel);
        }
    }
}
