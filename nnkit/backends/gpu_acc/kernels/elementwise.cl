// A work item makes VECTORS adjacent vectors of the output. INPUTS declares the inputs and RESULT is the formula.

#define READ(input) CONVERT(NUMBER, LOAD(input + index))

kernel void elementwise(INPUTS, global element *y) {
    for (int v = 0; v < VECTORS; v++) {
        const int index = (get_global_id(0) * VECTORS + v) * LANES;
        if (index < SIZE) finish(RESULT, y + index, SIZE % LANES ? SIZE - index : LANES);
    }
}
