// Layers that reduce each row of floats and compute with the result, as a normalization does.
// STATEMENTS has a pass over the row for each reduction, and one to write. `kept` holds each layer's result.

#define WHOLE(n) LOAD(x##n + row * DEPTH + i)
#define REPEATED(n) LOAD(x##n + i)
#define JOIN_sum(a, b) ((a) + (b))
#define JOIN_max(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define JOIN_min(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
// Along a row, NaN is noted apart, so that each step need not wait for the test.
#define STEP_sum JOIN_sum
#define STEP_max(a, b) (has_nan |= (b) != (b), AT_LEAST(a, b))
#define STEP_min(a, b) (has_nan |= (b) != (b), AT_MOST(a, b))
#define START_sum 0.0f
#ifdef __FAST_RELAXED_MATH__  // where an infinity is undefined
#define START_min FLT_MAX
#else
#define START_min INFINITY
#endif
#define START_max (-START_min)

// Around the statements that leave a vector of the row in `value`. After them, `total` is the row's.
#define BEGIN_REDUCING(kind) \
    lanes.all = START_##kind, has_nan = 0; \
    FOR_EACH_RUN {
#define END_REDUCING(kind) \
        value = first_lanes(value, DEPTH - i, START_##kind); \
        lanes.all = STEP_##kind(lanes.all, value); \
    } \
    lanes.all = has_nan ? (floats)NAN : lanes.all; \
    total = START_##kind; \
    FOR_EACH_LANE total = JOIN_##kind(total, lanes.at[lane]); \
    COMBINE(total, JOIN_##kind(total, other))

kernel void rows(IN(size_table) table, IN(float) x0, IN(float) x1, IN(float) x2, IN(float) x3,
                 global float *restrict y) {
    SIZES = *table;
#if GROUP_W > 1
    local number shares[GROUP_W];
#endif
    const int member = GROUP_W > 1 ? get_global_id(0) : 0;
    const size_t row = get_global_id(1);
    if (GROUP_W == 1 && row >= ROW_COUNT) return;
    floats a, b, value, kept[LAYER_COUNT];
    float_lanes lanes;
    ints has_nan;
    float total;
    STATEMENTS
}
