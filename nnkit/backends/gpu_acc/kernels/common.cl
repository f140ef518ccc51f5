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
#if HALF  // float16 in memory, and float32 in registers
typedef half element;
#else
typedef ELEMENT element;
#endif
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

// What a kernel writes is what it reads, unless RESULT says otherwise. Halves are written as their bits.
#if HALF
#define RESULT ushort
#define HALF_RESULT true
#elif !defined(RESULT)
#define RESULT ELEMENT
#endif
typedef WIDE(RESULT) results;

// A load may run past the end of a tensor, into the slack that every buffer has.
#if X86  // Clang's own forms build several times faster than the library's
typedef elements loose_elements __attribute__((aligned(1)));
typedef results loose_results __attribute__((aligned(1)));
#define LOAD(pointer) (*(global const loose_elements *)(pointer))
#define STORE(value, pointer) (*(global loose_results *)(pointer) = (value))
#define CONVERT(type, value) __builtin_convertvector(value, WIDE(type))
#elif ALIGNED
#define LOAD(pointer) (*(global const elements *)(pointer))
#define STORE(value, pointer) (*(global results *)(pointer) = (value))
#define CONVERT(type, value) JOIN(convert_, WIDE(type))(value)
#else
#define LOAD(pointer) WIDE(vload)(0, pointer)
#define STORE(value, pointer) WIDE(vstore)(value, 0, pointer)
#define CONVERT(type, value) JOIN(convert_, WIDE(type))(value)
#endif
#if X86
#define ASSUME(condition) __builtin_assume(condition)
#define PREFETCH(pointer) __builtin_prefetch(pointer)
#else
#define ASSUME(condition)
#define PREFETCH(pointer)
#endif
#if CPU  // PoCL's vload_half crashes on a vector that is not aligned
#define READ_HALVES(pointer) from_half_bits(WIDE(vload)(0, (global const ushort *)(pointer)))
#else
#define READ_HALVES(pointer) WIDE(vload_half)(0, pointer)
#endif
#if HALF
#define READ(pointer) READ_HALVES(pointer)
#define READ_ONE(pointer) vload_half(0, pointer)
#else
#define READ(pointer) CONVERT(NUMBER, LOAD(pointer))
#define READ_ONE(pointer) (*(pointer))
#endif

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

typedef WIDE(ushort) ushorts;
INLINE ushorts half_bits(floats values) {
    ushorts bits;
    JOIN(WIDE(vstore_half), _rte)(values, 0, (private half *)&bits);
    return bits;
}

INLINE floats from_half_bits(ushorts bits) { return WIDE(vload_half)(0, (private const half *)&bits); }
INLINE floats rounded_to_half(floats values) { return from_half_bits(half_bits(values)); }

#if CPU  // a copy at every store would take long to build
#define RARELY_USED static __attribute__((noinline))
#else
#define RARELY_USED INLINE
#endif
RARELY_USED void store_some_lanes(results all, global RESULT *to, int count) {
#if LANES == 16
    if (count & 8) vstore8(all.lo, 0, to);
    const JOIN(RESULT, 8) eight = count & 8 ? all.hi : all.lo;
#elif LANES == 8
    const results eight = all;
#endif
#if LANES >= 8
    if (count & 4) vstore4(eight.lo, 0, to + (count & 8));
    const JOIN(RESULT, 4) four = count & 4 ? eight.hi : eight.lo;
#else
    const results four = all;
#endif
    if (count & 2) vstore2(four.lo, 0, to + (count & 12));
    if (count & 1) to[count & 14] = count & 2 ? four.z : four.x;
}

INLINE void store_lanes(results all, global RESULT *to, int count) {
#if RAGGED && X86 && LANES == 16 && defined(__AVX512BW__)
    const ushort mask = (1 << AT_MOST(count, LANES)) - 1;
    if (sizeof all == 64) __builtin_ia32_storedqusi512_mask((void *)(size_t)to, *(int16 *)&all, mask);
    if (sizeof all == 32) __builtin_ia32_storedquhi256_mask((void *)(size_t)to, *(short16 *)&all, mask);
    if (sizeof all == 16) __builtin_ia32_storedquqi128_mask((void *)(size_t)to, *(char16 *)&all, mask);
#else
    if (!RAGGED || count >= LANES) STORE(all, to);
    else store_some_lanes(all, to, count);
#endif
}

// Stores the first `count` lanes. Unless RAGGED, that is all of them.
#if HALF_RESULT
#define WRITE(values, to, count) store_lanes(half_bits(values), (global RESULT *)(to), count)
#else
#define WRITE(values, to, count) store_lanes(CONVERT(RESULT, values), to, count)
#endif
