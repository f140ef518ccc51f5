// What a table of 256 bytes makes of each lane's byte.

INLINE ints look_up(ints indices, global const int *table) {
#if LANES == 16 && defined(__AVX512F__)  // the table fits four registers
    global const ints *parts = (global const ints *)table;
    const ints low = __builtin_ia32_vpermi2vard512(parts[0], indices >> 2, parts[1]);
    const ints high = __builtin_ia32_vpermi2vard512(parts[2], indices >> 2, parts[3]);
    return (indices < 128 ? low : high) >> (indices << 3) & 255;
#else
    union { ints all; int at[LANES]; } lanes = {indices};
    FOR_EACH_LANE lanes.at[lane] = ((global const uchar *)table)[lanes.at[lane]];
    return lanes.all;
#endif
}
