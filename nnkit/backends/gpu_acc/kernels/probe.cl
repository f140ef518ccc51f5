// Shows that a device can build and run a kernel, with the dot product that is asked for.

kernel void probe(global int *values) {
    values[0] = multiply_add((ints)(values[0]), values[1], (ints)(values[2])).s3;
}
