// The mean along the middle axis of [OUTER, COUNT, INNER].

kernel void mean(global const element *x, global element *y) {
    const int inner = get_global_id(0) * LANES, outer = get_global_id(1);
    if (inner >= INNER || outer >= OUTER) return;
    numbers sums = 0;
    for (int i = 0; i < COUNT; i++) sums += CONVERT(NUMBER, LOAD(x + (outer * COUNT + i) * INNER + inner));
#if QUANTIZED
    sums = round_twice(sums - INPUT_ZERO_POINT * COUNT, SCALE);
#else
    sums /= (float)COUNT;
#endif
    finish(sums, y + outer * INNER + inner, INNER - inner);
}
