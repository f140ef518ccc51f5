// Precedes every kernel. Given: LANES (the vector width), QUANTIZED, and the output's ZERO_POINT, LOW and HIGH.
// 8-bit tensors are unsigned on the device: int8 values and zero points are stored 128 higher.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define WIDE(name) JOIN(name, LANES)
#define UNROLL _Pragma("unroll")
#define INLINE static inline __attribute__((always_inline))

typedef WIDE(int) ints;
typedef WIDE(float) floats;

#if QUANTIZED
#define ELEMENT uchar
#define NUMBER int
#else
#define ELEMENT float
#define NUMBER float
#endif
typedef ELEMENT element;
typedef NUMBER number;
typedef WIDE(ELEMENT) elements;
typedef WIDE(NUMBER) numbers;

// A load may run past the end of a tensor, into the slack that every buffer has.
#define LOAD(pointer) WIDE(vload)(0, pointer)
#define CONVERT(type, value) JOIN(convert_, WIDE(type))(value)

// Adds the zero point, applies the activation, and stores the first `count` lanes.
INLINE void finish(numbers values, global element *to, int count) {
    values += ZERO_POINT;
    values = values < (numbers)(LOW) ? (numbers)(LOW) : values;  // unlike clamp, these keep a NaN
    values = values > (numbers)(HIGH) ? (numbers)(HIGH) : values;
    elements stored = CONVERT(ELEMENT, values);
    if (count >= LANES) {
        WIDE(vstore)(stored, 0, to);
    } else {
        element lanes[LANES];
        WIDE(vstore)(stored, 0, lanes);
        for (int lane = 0; lane < count; lane++) to[lane] = lanes[lane];
    }
}

// values * multiplier / 2^31, ties up.
INLINE ints multiply_high(ints values, ints multiplier) {
    return CONVERT(int, (CONVERT(long, values) * CONVERT(long, multiplier) + (1L << 30)) >> 31);
}

// values / 2^shift, ties away from zero. A true comparison of vectors is -1.
INLINE ints shift_right_half_away(ints values, ints shift) {
    ints mask = ~((ints)(-1) << shift);
    return (values >> shift) - ((values & mask) > (mask >> 1) - (values < 0));
}

// LiteRT's two roundings of values * multiplier / 2^(31 - left + right).
INLINE ints round_twice(ints values, ints multiplier, ints left, ints right) {
    return shift_right_half_away(multiply_high(values << left, multiplier), right);
}
