// Copies runs of RUN values in a pattern that repeats. `repeats` says where each repetition starts, and `runs` where
// each of its runs then lies: first in x, and then in y. A work item copies SWEEP runs in each of ROWS repetitions.

typedef struct {
    RESULT at[RUN];
} run;
typedef struct {
    int from, to;
} offsets;

kernel void copy(IN(size_table) table, IN(RESULT) x, IN(offsets) repeats, IN(offsets) runs, IN(RESULT) translation,
                 global RESULT *restrict y) {
    SIZES = *table;
    const size_t first_run = get_global_id(0) * SWEEP, end = AT_MOST(first_run + SWEEP, (size_t)RUN_COUNT);
    const size_t first = get_global_id(1) * ROWS;
    UNROLL_BY(1) for (size_t repeat = first; repeat < AT_MOST(first + ROWS, (size_t)REPEATS); repeat++) {
        global const RESULT *from = x + repeats[repeat].from;
        global RESULT *to = y + repeats[repeat].to;
        UNROLL_BY(4) for (size_t i = first_run; i < end; i++) {
            run values = *(global const run *)(from + runs[i].from);
            if (TRANSLATED) UNROLL for (int k = 0; k < RUN; k++) values.at[k] = translation[values.at[k]];
            *(global run *)(to + runs[i].to) = values;
        }
    }
}
