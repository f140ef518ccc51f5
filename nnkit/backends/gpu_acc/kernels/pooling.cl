// A work item pools one window, for one vector of channels.

kernel void pooling(global const element *x, global element *y) {
    const int channel = get_global_id(0) * LANES, pixel = get_global_id(1), image = pixel / (OUT_H * OUT_W);
    if (channel >= OUT_CHANNELS || pixel >= PIXELS) return;
    const int top = pixel / OUT_W % OUT_H * STRIDE_H - PAD_TOP, left = pixel % OUT_W * STRIDE_W - PAD_LEFT;

    numbers pooled = 0;
    int count = 0;
    for (int row = max(top, 0); row < min(top + KERNEL_H, IN_H); row++) {
        for (int column = max(left, 0); column < min(left + KERNEL_W, IN_W); column++, count++) {
            numbers value = CONVERT(NUMBER, LOAD(x + ((image * IN_H + row) * IN_W + column) * IN_CHANNELS + channel));
#if MAXIMUM
            pooled = count ? (value > pooled || value != value ? value : pooled) : value;
#else
            pooled += value - STORAGE_OFFSET;
#endif
        }
    }
#if !MAXIMUM && QUANTIZED
    pooled = (pooled + (pooled < 0 ? (numbers)(-(count / 2)) : (numbers)(count / 2))) / count + STORAGE_OFFSET;
#elif !MAXIMUM
    pooled /= (float)count;
#endif
    finish(pooled - ZERO_POINT, y + pixel * OUT_CHANNELS + channel, OUT_CHANNELS - channel);
}
