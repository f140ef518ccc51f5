// A 3x3 convolution by Winograd's F(2x2, 3x3), for CPUs: 16 products for 4 outputs, in place of 36.
// A work item transforms the 4x4 inputs of ROWS tiles, and then sweeps SWEEP blocks of VECTORS vectors of channels.
// The weights come transformed and four times too large, which makes them whole: integer results are exact.

#if QUANTIZED
#define RUN 16
typedef short16 run;
#define READ_RUN(pointer) convert_short16(vload16(0, pointer))
#define QUARTER(values) ((values) >> 2)
#else
#define RUN LANES
typedef floats run;
#define READ_RUN(pointer) READ(pointer)
#define QUARTER(values) ((values) * 0.25f)
#endif
typedef union {
    run runs[MOST_DEPTH / RUN + 2];  // the odd part keeps rows in different cache sets
    number lanes[MOST_DEPTH / PACK];
} staged_row;
#define FOR_EACH_OF_FOUR(i) UNROLL for (int i = 0; i < 4; i++)

// Where a tile's first output is.
typedef struct {
    int image, row, column;
} corner;

INLINE corner corner_of(SIZES, uint tile) {
    const uint across = (OUT_W + 1) / 2, down = (OUT_H + 1) / 2, line = tile / across;
    return (corner){line / down, line % down * 2, tile % across * 2};
}

INLINE void stage(SIZES, IN(element) x, IN(element) blank, corner at, staged_row rows[16]) {
    global const element *pixels[16];
    UNROLL_BY(1) for (int i = 0; i < 16; i++) {
        const uint row = at.row + i / 4 - PAD_TOP, column = at.column + i % 4 - PAD_LEFT;
        pixels[i] = (row < IN_H) & (column < IN_W) ? x + ((at.image * IN_H + row) * IN_W + column) * IN_PITCH : blank;
    }
    UNROLL_BY(1) for (size_t index = 0; index * RUN < IN_CHANNELS; index++) {
        run d[4][4];
        FOR_EACH_OF_FOUR(i) {
            run in[4];
            FOR_EACH_OF_FOUR(j) in[j] = READ_RUN(pixels[4 * i + j] + index * RUN);
            d[i][0] = in[0] - in[2], d[i][1] = in[1] + in[2], d[i][2] = in[2] - in[1], d[i][3] = in[1] - in[3];
        }
        FOR_EACH_OF_FOUR(j) {
            rows[j].runs[index] = d[0][j] - d[2][j];
            rows[4 + j].runs[index] = d[1][j] + d[2][j];
            rows[8 + j].runs[index] = d[2][j] - d[1][j];
            rows[12 + j].runs[index] = d[1][j] - d[3][j];
        }
    }
}

kernel void winograd(IN(size_table) table, IN(element) x, IN(element) blank, IN(numbers) weights,
                     IN(channels) constants, IN(element) residual, IN(scale) sum_scales,
                     IN(float) p0, IN(float) p1, IN(float) p2, IN(float) p3, global RESULT *restrict y) {
    SIZES = *table;
    const int first_tile = get_global_id(1) * ROWS, tiles = AT_MOST(TILES - first_tile, ROWS);
    if (tiles <= 0) return;
    staged_row staged[ROWS][16];
    corner corners[ROWS];
    UNROLL_BY(1) for (int r = 0; r < ROWS; r++) {
        corners[r] = corner_of(sizes, first_tile + AT_MOST(r, tiles - 1));
        stage(sizes, x + IN_START, blank, corners[r], staged[r]);
    }

    const int first_block = get_global_id(2) * SWEEP, end = AT_MOST(first_block + SWEEP, BLOCKS);
    weights += (size_t)first_block * 16 * DEPTH * VECTORS;
    UNROLL_BY(1) for (int block = first_block; block < end; block++) {
        numbers products[ROWS][VECTORS][16];
        UNROLL_BY(1) for (int place = 0; place < 16; place++) {
            numbers sums[ROWS][VECTORS];
            FOR_EACH_ROW FOR_EACH_COLUMN sums[r][v] = 0;
            ASSUME(DEPTH > 0);
            UNROLL_BY(STEPS) for (size_t k = 0; k < DEPTH; k++, weights += VECTORS) {
                PREFETCH(weights + 64);
                FOR_EACH_ROW {
                    const number inputs = staged[r][place].lanes[k];
                    FOR_EACH_COLUMN sums[r][v] = multiply_add(sums[r][v], inputs, weights[v]);
                }
            }
            FOR_EACH_ROW FOR_EACH_COLUMN products[r][v][place] = sums[r][v];
        }

        UNROLL_BY(1) for (int v = 0, vector = block * VECTORS; v < VECTORS && vector * LANES < OUT_CHANNELS; v++, vector++) {
            UNROLL_BY(1) for (int r = 0; r < tiles; r++) {
                const numbers *m = products[r][v];
                const corner at = corners[r];
                numbers lines[2][4];
                FOR_EACH_OF_FOUR(j) {
                    lines[0][j] = m[j] + m[4 + j] + m[8 + j];
                    lines[1][j] = m[4 + j] - m[8 + j] - m[12 + j];
                }
                UNROLL for (int i = 0; i < 2; i++) {
                    if (at.row + i >= OUT_H) break;
                    const numbers *line = lines[i], bias = constants[vector].bias;
                    const size_t pixel = (at.image * OUT_H + at.row + i) * OUT_W + at.column;
                    FINISH(QUARTER(line[0] + line[1] + line[2]) + bias, vector, pixel);
                    if (at.column + 1 < OUT_W) FINISH(QUARTER(line[1] - line[2] - line[3]) + bias, vector, pixel + 1);
                }
            }
        }
    }
}
