// Kernels that reach a device's peaks. Given: LANES, CHAINS, and the PRODUCTS that one integer instruction adds to a lane.
// Operands come from memory and sums go back to it, so that the compiler can drop nothing.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define EACH_CHAIN _Pragma("unroll") for (int chain = 0; chain < CHAINS; chain++)

#if PRODUCTS == 4
#define ADD_PRODUCTS(sum, x) __asm__("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x))
#elif PRODUCTS == 2
#define ADD_PRODUCTS(sum, x) sum = __builtin_ia32_pmaddwd256(as_short16(sum), as_short16(x)) + x
#else
#define ADD_PRODUCTS(sum, x) sum = mad24(sum, x, x)
#endif
#define MULTIPLY_ADD(sum, x) sum = sum * x + x

#define ARITHMETIC(name, type, STEP)                       \
    kernel void name(global type *data, int steps) {       \
        type x = data[get_global_id(0)], sums[CHAINS];     \
        EACH_CHAIN sums[chain] = x + (type)(chain);        \
        for (int step = 0; step < steps; step++) {         \
            EACH_CHAIN STEP(sums[chain], x);               \
        }                                                  \
        type total = 0;                                    \
        EACH_CHAIN total += sums[chain];                   \
        data[get_global_id(0)] = total * x;                \
    }

ARITHMETIC(floats, JOIN(float, LANES), MULTIPLY_ADD)
ARITHMETIC(integers, JOIN(int, LANES), ADD_PRODUCTS)

kernel void copy(global const JOIN(int, LANES) *from, global JOIN(int, LANES) *to, int count) {
    for (int i = get_global_id(0) * count, end = i + count; i < end; i++) to[i] = from[i] + 1;
}
