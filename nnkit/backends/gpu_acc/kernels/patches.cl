// Finding the input under each output pixel's window, and staging it: copying it, padding included, into one row.

typedef struct {
    uint image, row, column;
} position;

INLINE position position_of(SIZES, uint pixel) {
    const uint line = POINTWISE ? 0 : pixel / (uint)OUT_W;
    return (position){line / (uint)OUT_H, line % (uint)OUT_H, pixel - line * OUT_W};
}

INLINE position following(SIZES, position at) {
    if (POINTWISE || at.column + 1 < OUT_W) return (position){at.image, at.row, at.column + 1};
    return at.row + 1 < OUT_H ? (position){at.image, at.row + 1, 0} : (position){at.image + 1, 0, 0};
}

// The input pixel under one tap of the window, or `blank` if that is padding.
INLINE global const element *tap(SIZES, global const element *x, global const element *blank, position at,
                                 int ky, int kx) {
    if (POINTWISE) return x + (size_t)at.column * IN_PITCH;
    const uint row = at.row * STRIDE_H + ky * DILATION_H - PAD_TOP;
    const uint column = at.column * STRIDE_W + kx * DILATION_W - PAD_LEFT;
    return (row < IN_H) & (column < IN_W) ? x + ((at.image * IN_H + row) * IN_W + column) * IN_PITCH : blank;
}

// Whether the windows of `count` pixels from this one lie on one line, and their rows are unbroken runs of the input.
INLINE bool are_runs(SIZES, position at, int count) {
    const int left = at.column * STRIDE_W - PAD_LEFT;
    const bool inside = left >= 0 && left + (count - 1) * STRIDE_W + KERNEL_W <= IN_W;
    return at.column + count <= OUT_W && (POINTWISE || (inside && DILATION_W == 1 && IN_PITCH == IN_CHANNELS));
}

#if STAGED
#if PACK == 2
#define STAGED_ELEMENT ushort
#else
#define STAGED_ELEMENT ELEMENT
#endif

#if GROUP_W > 1  // the items that share pixels stage them together, with coalesced reads
#define STAGE local
#define COPY_STEP GROUP_W
#define COPY(to, from) *(to) = READ_ONE(from)
#else  // a lone item copies whole vectors, and so a little too much, for which a row has room
#define STAGE private
#define COPY_STEP (HALF ? LANES : 16)
#if HALF
#define COPY(to, from) WIDE(vstore)(READ(from), 0, to)
#elif X86
typedef JOIN(ELEMENT, 16) source_run __attribute__((aligned(1)));
typedef JOIN(STAGED_ELEMENT, 16) staged_run __attribute__((aligned(1)));
#define COPY(to, from) *(staged_run *)(to) = __builtin_convertvector(*(global const source_run *)(from), staged_run)
#else
#define COPY(to, from) vstore16(JOIN(JOIN(convert_, STAGED_ELEMENT), 16)(vload16(0, from)), 0, to)
#endif
#endif
typedef STAGE STAGED_ELEMENT patch[STAGE_ROW];

INLINE void stage(SIZES, IN(element) x, IN(element) blank, patch *patches, uint first_pixel, int first_index) {
    const int run = KERNEL_W * IN_CHANNELS;
    position at = position_of(sizes, first_pixel);
    if (are_runs(sizes, at, ROWS)) {
        UNROLL_BY(1) for (int ky = 0; ky < KERNEL_H; ky++) {
            global const element *from = tap(sizes, x, blank, at, ky, 0);
            const size_t step = !POINTWISE && from == blank ? 0 : STRIDE_W * IN_PITCH;
            UNROLL_BY(1) for (size_t i = first_index; i < run; i += COPY_STEP) {
                FOR_EACH_ROW COPY(patches[r] + ky * run + i, from + r * step + i);
            }
        }
        return;
    }
    UNROLL_BY(1) for (int r = 0; r < ROWS; r++) {
        const int taps = are_runs(sizes, at, 1) ? KERNEL_W : 1;
        UNROLL_BY(1) for (int ky = 0; ky < KERNEL_H; ky++) {
            UNROLL_BY(1) for (int kx = 0; kx < KERNEL_W; kx += taps) {
                global const element *from = tap(sizes, x, blank, at, ky, kx);
                UNROLL_BY(1) for (size_t i = first_index; i < taps * IN_CHANNELS; i += COPY_STEP) {
                    COPY(patches[r] + ky * run + kx * IN_CHANNELS + i, from + i);
                }
            }
        }
        if (first_pixel + r + 1 < PIXELS) at = following(sizes, at);
    }
}
#endif
