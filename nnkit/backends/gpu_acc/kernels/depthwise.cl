// Depthwise convolution. A work item makes ROWS adjacent pixels of one vector of channels, loading each input once.
// Bytes are summed as floats too: that is exact below 2^24, and faster than multiplying integers.

#define SPAN ((ROWS - 1) * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1)

kernel void depthwise(global const element *x, global const element *blank, global const float *weights,
                      global const number *bias, global const scale *scales, global element *y) {
    const int channel = get_global_id(0) * LANES, first_column = get_global_id(1) * ROWS;
    const uint line = get_global_id(2), image = line / OUT_H;
    if (channel >= OUT_CHANNELS || first_column >= OUT_W || line >= PIXELS / OUT_W) return;

    floats sums[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) sums[r] = 0;

    for (int ky = 0; ky < KERNEL_H; ky++) {
        const uint row = line % OUT_H * STRIDE_H + ky * DILATION_H - PAD_TOP;
        floats inputs[SPAN];
        UNROLL for (int offset = 0; offset < SPAN; offset++) {
            const uint column = first_column * STRIDE_W + offset - PAD_LEFT;
            const bool inside = row < IN_H && column < IN_W;
            global const element *pixel = inside ? x + ((image * IN_H + row) * IN_W + column) * IN_CHANNELS : blank;
            inputs[offset] = CONVERT(float, CONVERT(NUMBER, LOAD(pixel + channel)));
        }
        UNROLL for (int kx = 0; kx < KERNEL_W; kx++) {
            const floats weight = LOAD(weights + (ky * KERNEL_W + kx) * PADDED_CHANNELS + channel);
            UNROLL for (int r = 0; r < ROWS; r++) sums[r] += inputs[r * STRIDE_W + kx * DILATION_W] * weight;
        }
    }

    UNROLL for (int r = 0; r < ROWS; r++) {
        if (OUT_W % ROWS && first_column + r >= OUT_W) continue;
        finish(rescale(CONVERT(NUMBER, sums[r]) + LOAD(bias + channel), scales + channel),
               y + (line * OUT_W + first_column + r) * OUT_CHANNELS + channel,
               OUT_CHANNELS % LANES ? OUT_CHANNELS - channel : LANES);
    }
}
