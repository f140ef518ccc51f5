// Convolution as a matrix product. A work item keeps ROWS pixels by VECTORS vectors of channels in registers.
// Weights are packed in the order that it reads them. A lane holds one float, or four bytes of adjacent channels.

#if QUANTIZED
#define PACK 4
#define READ_LANE(pointer) as_int(vload4(0, pointer))
#else
#define PACK 1
#define READ_LANE(pointer) *(pointer)
#endif
// Weights with a zero point bring an extra column of ones, which sums the inputs.
#define COLUMNS (VECTORS + (WEIGHT_ZERO_POINT != 0))
#define DEPTH ((IN_CHANNELS + PACK - 1) / PACK)

#if QUANTIZED && AVX512_VNNI
INLINE numbers multiply_add(numbers sums, number inputs, numbers weights) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"((numbers)(inputs)), "v"(weights));
    return sums;
}
#elif QUANTIZED && AVX2
// Bytes 0 and 2 of each lane, then bytes 1 and 3, as pairs of 16-bit products.
INLINE numbers multiply_add(numbers sums, number inputs, numbers weights) {
    const ushort16 x = as_ushort16((numbers)(inputs));
    const short16 w = as_short16(weights);
    return sums + __builtin_ia32_pmaddwd256(as_short16(x & (ushort)255), w << (short)8 >> (short)8)
                + __builtin_ia32_pmaddwd256(as_short16(x >> (ushort)8), w >> (short)8);
}
#elif QUANTIZED
INLINE numbers multiply_add(numbers sums, number inputs, numbers weights) {
    UNROLL for (int bit = 0; bit < 32; bit += 8) sums += ((inputs >> bit) & 255) * (weights << (24 - bit) >> 24);
    return sums;
}
#else
INLINE numbers multiply_add(numbers sums, number input, numbers weights) { return sums + input * weights; }
#endif

kernel void convolution(global const element *x, global const element *blank, global const numbers *weights,
                        global const number *bias, global const scale *scales, global element *y) {
    const int block = get_global_id(0), first_pixel = get_global_id(1) * ROWS, first_channel = block * VECTORS * LANES;
    if (first_channel >= OUT_CHANNELS || first_pixel >= PIXELS) return;
    weights += block * KERNEL_H * KERNEL_W * DEPTH * COLUMNS;

    numbers sums[ROWS][COLUMNS];
    int image[ROWS], top[ROWS], left[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        const uint pixel = first_pixel + r < PIXELS ? first_pixel + r : PIXELS - 1;
        image[r] = pixel / (OUT_H * OUT_W);
        top[r] = pixel / OUT_W % OUT_H * STRIDE_H - PAD_TOP;
        left[r] = pixel % OUT_W * STRIDE_W - PAD_LEFT;
        UNROLL for (int v = 0; v < COLUMNS; v++) sums[r][v] = v < VECTORS ? LOAD(bias + first_channel + v * LANES) : 0;
    }

    for (int ky = 0; ky < KERNEL_H; ky++) {
        for (int kx = 0; kx < KERNEL_W; kx++) {
            global const element *pixels[ROWS];
            UNROLL for (int r = 0; r < ROWS; r++) {
                const uint row = top[r] + ky * DILATION_H, column = left[r] + kx * DILATION_W;
                const bool inside = !PADDED || (row < IN_H && column < IN_W);
                pixels[r] = inside ? x + ((image[r] * IN_H + row) * IN_W + column) * IN_CHANNELS : blank;
            }
            for (size_t k = 0; k < DEPTH; k++, weights += COLUMNS) {
                UNROLL for (int r = 0; r < ROWS; r++) {
                    const number inputs = READ_LANE(pixels[r] + k * PACK);
                    UNROLL for (int v = 0; v < COLUMNS; v++) sums[r][v] = multiply_add(sums[r][v], inputs, weights[v]);
                }
            }
        }
    }

    UNROLL for (int v = 0; v < VECTORS; v++) {
        const int channel = first_channel + v * LANES;
        UNROLL for (int r = 0; r < ROWS; r++) {
            if (PIXELS % ROWS && first_pixel + r >= PIXELS) continue;
#if WEIGHT_ZERO_POINT
            sums[r][v] -= WEIGHT_ZERO_POINT * sums[r][VECTORS];
#endif
            finish(rescale(sums[r][v], scales + channel), y + (first_pixel + r) * OUT_CHANNELS + channel,
                   OUT_CHANNELS % (VECTORS * LANES) ? OUT_CHANNELS - channel : LANES);
        }
    }
}
