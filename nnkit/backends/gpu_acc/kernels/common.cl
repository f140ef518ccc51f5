// Precedes every kernel. Names in capitals that no file defines come from Python: as constants where they shape the
// code, and otherwise from `sizes`, so that layers of different shapes share one build.
// 8-bit tensors are unsigned on the device: int8 values and zero points are stored 128 higher.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define WIDE(name) JOIN(name, LANES)
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define INLINE static inline __attribute__((always_inline))
#define IN(type) global const type *restrict
#ifdef SIZE_COUNT
// A kernel copies its sizes first, so that the compiler knows that no store changes them.
typedef struct {
    int at[SIZE_COUNT];
} size_table;
#define SIZES const size_table sizes
#endif
// Unlike min and max, these keep a NaN in `a`, and each is one instruction.
#define AT_LEAST(a, b) ((a) < (b) ? (b) : (a))
#define AT_MOST(a, b) ((a) > (b) ? (b) : (a))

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
typedef WIDE(int) ints;
typedef WIDE(float) floats;
typedef floats real;
typedef union {
    floats all;
    float at[LANES];
} float_lanes;

// A load may run past the end of a tensor, into the slack that every buffer has.
#if X86  // Clang's own forms build several times faster than the library's
typedef elements loose_elements __attribute__((aligned(1)));
#define LOAD(pointer) (*(global const loose_elements *)(pointer))
#define STORE(value, pointer) (*(global loose_elements *)(pointer) = (value))
#define CONVERT(type, value) __builtin_convertvector(value, WIDE(type))
#elif ALIGNED
#define LOAD(pointer) (*(global const elements *)(pointer))
#define STORE(value, pointer) (*(global elements *)(pointer) = (value))
#define CONVERT(type, value) JOIN(convert_, WIDE(type))(value)
#else
#define LOAD(pointer) WIDE(vload)(0, pointer)
#define STORE(value, pointer) WIDE(vstore)(value, 0, pointer)
#define CONVERT(type, value) JOIN(convert_, WIDE(type))(value)
#endif
#if X86
#define ASSUME(condition) __builtin_assume(condition)
#else
#define ASSUME(condition)
#endif
#define READ(pointer) CONVERT(NUMBER, LOAD(pointer))

#define FOR_EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)
#define FOR_EACH_COLUMN UNROLL for (int v = 0; v < VECTORS; v++)
#define FOR_EACH_LANE UNROLL for (int lane = 0; lane < LANES; lane++)
// The work item's share of `count` channels, a vector at a time.
#define FOR_EACH_VECTOR(channel, count) \
    for (int channel = get_global_id(0) * SWEEP * LANES, end = AT_MOST(channel + SWEEP * LANES, count); \
         channel < end; channel += LANES)

INLINE numbers bound(numbers values, number low, number high) {
    values = AT_LEAST(values, (numbers)(low));
    return AT_MOST(values, (numbers)(high));
}

// Keeps the first `count` lanes. Unless RAGGED, that is all of them.
INLINE floats first_lanes(floats values, int count, float rest) {
    float_lanes positions;
    FOR_EACH_LANE positions.at[lane] = lane;
    return !RAGGED ? values : positions.all < (float)count ? values : (floats)(rest);
}

// Stores the first `count` lanes. Unless RAGGED, that is all of them.
INLINE void write(numbers values, global element *to, int count) {
    const elements all = CONVERT(ELEMENT, values);
    if (!RAGGED || count >= LANES) {
        STORE(all, to);
        return;
    }
#if LANES == 16
    if (count & 8) vstore8(all.lo, 0, to);
    const JOIN(ELEMENT, 8) eight = count & 8 ? all.hi : all.lo;
#elif LANES == 8
    const elements eight = all;
#endif
#if LANES >= 8
    if (count & 4) vstore4(eight.lo, 0, to + (count & 8));
    const JOIN(ELEMENT, 4) four = count & 4 ? eight.hi : eight.lo;
#else
    const elements four = all;
#endif
    if (count & 2) vstore2(four.lo, 0, to + (count & 12));
    if (count & 1) to[count & 14] = count & 2 ? four.z : four.x;
}
