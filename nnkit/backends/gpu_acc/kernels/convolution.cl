// Convolution as a matrix product. A work item keeps ROWS pixels by VECTORS vectors of channels in registers, and
// sweeps SWEEP such blocks of channels. The GROUP_W items that share pixels take every GROUP_W-th vector, so that
// they read adjacent weights. Weights are packed in the order of reading: TAPS taps of DEPTH lanes of PACK values.
// On a GPU, where a deep sum would leave a few items waiting on memory, PARTS items each take a part of it.

#if STAGED
#define TAPS_H 1
#define TAPS_W 1
#define ROW_SPACE STAGE
typedef STAGE const STAGED_ELEMENT *row_pointer;
#else
#define TAPS_H KERNEL_H
#define TAPS_W KERNEL_W
#define ROW_SPACE global
typedef global const element *row_pointer;
#endif

#if HALF_PRODUCTS  // a GPU multiplies halves twice as fast. Only STEPS products are summed so, to keep the error small.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef WIDE(half) factors;
#else
typedef numbers factors;
#endif

#if HALF && !STAGED && !HALF_PRODUCTS
#define READ_LANE(pointer) READ_ONE(pointer)
#elif !QUANTIZED
#define READ_LANE(pointer) *(pointer)
#elif STAGED && (X86 || GROUP_W > 1)
#define READ_LANE(pointer) *(STAGE const int *)(pointer)
#elif PACK == 2 && STAGED
#define READ_LANE(pointer) as_int(vload2(0, pointer))
#elif PACK == 2
#define READ_LANE(pointer) ((pointer)[0] | (pointer)[1] << 16)
#elif X86
typedef int loose_int __attribute__((aligned(1)));
#define READ_LANE(pointer) *(global const loose_int *)(pointer)
#elif ALIGNED_INPUT
#define READ_LANE(pointer) *(global const int *)(pointer)
#else
#define READ_LANE(pointer) as_int(vload4(0, pointer))
#endif

#if STAGED
#define ROW(r, ky, kx) patches[r]
#else
#define ROW(r, ky, kx) tap(sizes, x, blank, at[r], ky, kx)
#endif
#if PARTS > 1  // one block, so that no loop or condition surrounds the barrier
#define PART get_local_id(2)
#define FIRST_BLOCK get_group_id(2)
#define FOR_EACH_BLOCK const int block = first_block;
#else
#define PART 0
#define FIRST_BLOCK get_global_id(2) * SWEEP
#define FOR_EACH_BLOCK UNROLL_BY(1) for (int block = first_block; block < end; block++)
#endif
#if CPU && ((QUANTIZED && ADDS) || defined(CURVE))  // a long epilogue would take most of the time to build
#define EPILOGUES 1
#else
#define EPILOGUES VECTORS
#endif
#define FOR_EACH_TAP(step) \
    UNROLL_BY(1) for (int ky = 0; ky < TAPS_H; ky++) UNROLL_BY(1) for (int kx = 0; kx < TAPS_W; kx += step)

#if SUMS_INPUTS
// The sum of a row's bytes. `ones` has a 1 for each of them, and then zeros.
INLINE int sum_of(SIZES, row_pointer row, IN(int) ones, int part) {
#if AVX512_VNNI
    typedef int16 loose_int16 __attribute__((aligned(1)));
    int16 sums = 0;
    UNROLL_BY(1) for (size_t k = 0; k < DEPTH; k += 16) {
        const int16 inputs = *(ROW_SPACE const loose_int16 *)(row + k * PACK);
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(*(global const int16 *)(ones + k)));
    }
    return __builtin_reduce_add(sums);
#else
    int sum = 0;
    for (int k = part; k < DEPTH; k += PARTS) sum = add_dot_product(sum, READ_LANE(row + k * PACK), ones[k]);
    return sum;
#endif
}
#endif

kernel void convolution(IN(size_table) table, IN(element) x, IN(element) blank, IN(factors) weights, IN(int) ones,
                        IN(channels) constants, IN(other_input) residual, IN(scale) sum_scales,
                        IN(float) p0, IN(float) p1, IN(float) p2, IN(float) p3, global RESULT *restrict y) {
    SIZES = *table;
    x += IN_START;
    const uint member = GROUP_W > 1 ? get_global_id(0) : 0, part = PART;
    const uint first_pixel = get_global_id(1) * ROWS;
#if PARTS > 1
    local numbers partial_sums[PARTS][ROWS][VECTORS][GROUP_W];
#endif
#if STAGED && GROUP_W > 1
    patch shared[GROUP_H][ROWS] __attribute__((aligned(16)));
    patch *patches = shared[get_local_id(1)];
    if (first_pixel < PIXELS) stage(sizes, x, blank, patches, first_pixel, member);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (first_pixel >= PIXELS) return;
#elif STAGED
    if (first_pixel >= PIXELS) return;
    patch patches[ROWS] __attribute__((aligned(64)));
    stage(sizes, x, blank, patches, first_pixel, 0);
#else
    if (PARTS == 1 && first_pixel >= PIXELS) return;
    position at[ROWS] = {position_of(sizes, first_pixel)};
    UNROLL for (int r = 1; r < ROWS; r++) at[r] = first_pixel + r < PIXELS ? following(sizes, at[r - 1]) : at[r - 1];
#endif
#if CPU && !STAGED && !POINTWISE  // away from the edges, each row of a window is as one long tap
    const int joined = IN_CHANNELS % PACK == 0 && are_runs(sizes, at[0], ROWS) ? KERNEL_W : 1;
#else
    const int joined = 1;
#endif

    number offsets[ROWS] = {0};  // what the weights' zero point adds to each pixel's sums
#if SUMS_INPUTS
    FOR_EACH_TAP(1) FOR_EACH_ROW offsets[r] += WEIGHT_ZERO_POINT * sum_of(sizes, ROW(r, ky, kx), ones, part);
#endif

    const int first_block = FIRST_BLOCK, end = AT_MOST(first_block + SWEEP, BLOCKS);
    weights += (size_t)first_block * TAPS_H * TAPS_W * DEPTH * VECTORS * GROUP_W + member;
    FOR_EACH_BLOCK {
        const int first_vector = block * VECTORS * GROUP_W + member;
        numbers sums[ROWS][VECTORS];
        FOR_EACH_COLUMN {
            const numbers bias = part ? 0 : constants[first_vector + v * GROUP_W].bias;
            FOR_EACH_ROW sums[r][v] = bias - offsets[r];
        }

        FOR_EACH_TAP(joined) {
            row_pointer rows[ROWS] = {ROW(0, ky, kx)};
            if (joined > 1) {
                const size_t step = (size_t)rows[0] == (size_t)blank ? 0 : STRIDE_W * IN_PITCH;
                FOR_EACH_ROW rows[r] = rows[0] + r * step;
            } else {
                FOR_EACH_ROW rows[r] = ROW(r, ky, kx);
            }
            const int depth = joined * DEPTH;
            ASSUME(depth > 0);
            global const factors *next = weights + part * VECTORS * GROUP_W;
#if HALF_PRODUCTS
            for (int k = part; k < DEPTH;) {
                factors few[ROWS][VECTORS];
                FOR_EACH_ROW FOR_EACH_COLUMN few[r][v] = 0;
                UNROLL for (int n = 0; n < STEPS; n++, k += PARTS, next += PARTS * VECTORS * GROUP_W) {
                    if (k < DEPTH) FOR_EACH_ROW FOR_EACH_COLUMN few[r][v] += (half)rows[r][k] * next[v * GROUP_W];
                }
                FOR_EACH_ROW FOR_EACH_COLUMN sums[r][v] += CONVERT(float, few[r][v]);
            }
#else
            UNROLL_BY(STEPS) for (size_t k = part; k < depth; k += PARTS, next += PARTS * VECTORS * GROUP_W) {
                FOR_EACH_ROW {
                    const number inputs = READ_LANE(rows[r] + k * PACK);
                    FOR_EACH_COLUMN sums[r][v] = multiply_add(sums[r][v], inputs, next[v * GROUP_W]);
                }
            }
#endif
            weights += depth * VECTORS * GROUP_W;
        }

#if PARTS > 1  // the group then has one tile of pixels
        FOR_EACH_ROW FOR_EACH_COLUMN partial_sums[part][r][v][member] = sums[r][v];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int other = 1; other < PARTS && !part; other++) {
            FOR_EACH_ROW FOR_EACH_COLUMN sums[r][v] += partial_sums[other][r][v][member];
        }
#endif

        // A copy, so that `sums` stays in registers where the loop below is not unrolled.
        numbers totals[VECTORS][ROWS];
        FOR_EACH_COLUMN FOR_EACH_ROW totals[v][r] = sums[r][v];
        UNROLL_BY(EPILOGUES) for (int v = 0; v < VECTORS; v++) {
            const int vector = first_vector + v * GROUP_W;
            if (part || ((v > 0 || GROUP_W > 1) && vector * LANES >= OUT_CHANNELS)) break;
            // Rows past the last pixel repeat it, so they may store over it.
            FOR_EACH_ROW FINISH(totals[v][r], vector, AT_MOST(first_pixel + r, PIXELS - 1u));
        }
    }
}
