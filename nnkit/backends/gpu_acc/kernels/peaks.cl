// Kernels that reach a device's peaks, for a roofline. Given: CHAINS, the number of independent sums.
// Operands come from memory and sums go back to it, so that the compiler can drop nothing.

kernel void arithmetic(global numbers *data, int steps) {
    const numbers x = data[get_global_id(0)];
    numbers sums[CHAINS], total = 0;
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = x + (number)i;
    for (int step = 0; step < steps; step++) {
        UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = multiply_add(sums[i], x.s0, sums[i]);
    }
    UNROLL for (int i = 0; i < CHAINS; i++) total += sums[i];
    data[get_global_id(0)] = total * x;
}

kernel void copy(global const ints *from, global ints *to, int count) {
    for (int i = get_global_id(0) * count, end = i + count; i < end; i++) to[i] = from[i] + 1;
}
