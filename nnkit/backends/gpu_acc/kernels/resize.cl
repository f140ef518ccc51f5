// Resizing images. `rows` and `columns` give, for each of the output's, the two input ones around it and the second
// one's weight: a float or, for int8, a number of 1024ths. A work item makes ROWS adjacent pixels.

#if FIXED_POINT
#define WEIGHT int
#else
#define WEIGHT float
#endif
typedef struct {
    int low, high;
    WEIGHT weight;
} neighbours;

INLINE numbers blend(numbers top_left, numbers bottom_left, numbers top_right, numbers bottom_right,
                     WEIGHT down, WEIGHT right) {
    const WEIGHT whole = FIXED_POINT ? 1024 : 1, up = whole - down, left = whole - right;
#if QUANTIZED && !FIXED_POINT  // LiteRT's uint8 kernel, whose ties depend on every rounding
    {
#pragma OPENCL FP_CONTRACT OFF
        const floats terms[4] = {CONVERT(float, top_left) * up * left, CONVERT(float, bottom_left) * down * left,
                                 CONVERT(float, top_right) * up * right, CONVERT(float, bottom_right) * down * right};
        return CONVERT(int, terms[0] + terms[1] + terms[2] + terms[3] + 0.5f);
    }
#else
    const numbers sum = top_left * (up * left) + bottom_left * (down * left)
                      + top_right * (up * right) + bottom_right * (down * right);
#if FIXED_POINT  // ties go away from int8's zero. A true comparison of vectors is -1.
    return (sum + (1 << 19) + (sum < (128 << 20))) >> 20;
#else
    return sum;
#endif
#endif
}

kernel void resize(IN(size_table) table, IN(element) x, IN(neighbours) rows, IN(neighbours) columns,
                   global element *restrict y) {
    SIZES = *table;
    const uint first_column = get_global_id(1) * ROWS, line = get_global_id(2), image = line / (uint)OUT_H;
    if (line >= LINES) return;
    const neighbours row = rows[line - image * OUT_H];
    global const element *above = x + (image * IN_H + row.low) * IN_W * CHANNELS;
    global const element *below = x + (image * IN_H + row.high) * IN_W * CHANNELS;

    UNROLL_BY(1) for (int column = first_column; column < AT_MOST(first_column + ROWS, OUT_W); column++) {
        const neighbours sides = columns[column];
        const size_t left = sides.low * CHANNELS, right = sides.high * CHANNELS;
        FOR_EACH_VECTOR(channel, CHANNELS) {
            numbers value = READ(above + left + channel);
            if (BILINEAR) {
                value = blend(value, READ(below + left + channel), READ(above + right + channel),
                              READ(below + right + channel), row.weight, sides.weight);
            }
            WRITE(value, y + (line * OUT_W + column) * CHANNELS + channel, CHANNELS - channel);
        }
    }
}
