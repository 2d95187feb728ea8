// Matrix products for the element type T, in vector extensions that gcc and clang share.
//
// A tile of the result, 6 rows by one panel, stays in registers. The right operand is packed
// into panels that fit the L1 cache; the left one is read in place, an element at a time.
typedef __INT64_TYPE__ Index;

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define PANEL_VECTORS 4
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#define PANEL_VECTORS 2
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define PANEL_VECTORS 4
#else
#define VECTOR_BYTES 16
#define PANEL_VECTORS 2
#endif

#define LANES (VECTOR_BYTES / T_BYTES)
#define PANEL (PANEL_VECTORS * LANES)
#define DEPTH_BLOCK (PANEL_VECTORS * VECTOR_BYTES > 64 ? 128 : 256)
#define ROW_BLOCK 96
#define PANEL_BLOCK (16 * 64 / VECTOR_BYTES / PANEL_VECTORS)  // a kilobyte of each row
#define PACK_COLUMNS 64
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define UNROLL _Pragma("GCC unroll 16")

typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(T_BYTES), may_alias));
typedef struct { const T *data; Index row, column; } Matrix;  // with its two strides

// ZIP(a, b, 0) interleaves the first halves of two vectors, ZIP(a, b, LANES / 2) the second.
#define PAIRS_2(i) i, i + LANES
#define PAIRS_4(i) PAIRS_2(i), PAIRS_2(i + 1)
#define PAIRS_8(i) PAIRS_4(i), PAIRS_4(i + 2)
#define PAIRS_16(i) PAIRS_8(i), PAIRS_8(i + 4)
#if LANES == 16
#define PAIRS PAIRS_16
#elif LANES == 8
#define PAIRS PAIRS_8
#elif LANES == 4
#define PAIRS PAIRS_4
#else
#define PAIRS PAIRS_2
#endif
#if defined(__clang__)
#define ZIP(a, b, i) __builtin_shufflevector(a, b, PAIRS(i))
#else
typedef __typeof__(_Generic((T)0, float: 0, double: 0ll)) Lanes
    __attribute__((vector_size(VECTOR_BYTES)));
#define ZIP(a, b, i) __builtin_shuffle(a, b, (Lanes){PAIRS(i)})
#endif

static void transpose_block(T *to, Index to_stride, const T *from, Index from_stride) {
    Vector rows[LANES], zipped[LANES];
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = *(const Vector *)(from + i * from_stride);
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        UNROLL for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < LANES; i++) *(Vector *)(to + i * to_stride) = rows[i];
}

static Index padded(Index columns) { return (columns + LANES - 1) / LANES * LANES; }

// Panels share the vectors of a row evenly, as a narrow last one would be slow.
static Index panel_count(Index columns) { return (columns + PANEL - 1) / PANEL; }
static Index panel_start(Index panel, Index columns) {
    return MIN(panel * (padded(columns) / LANES) / panel_count(columns) * LANES, columns);
}

// Copies `depth` rows of `columns` elements as whole vectors. The last vector overlaps the one
// before if `columns` is ragged, or is padded with zeros if it is the only one.
__attribute__((noinline)) static void pack(T *to, Matrix from, Index depth, Index columns) {
    Index width = padded(columns), last = columns > LANES ? columns - LANES : 0;
    if (columns >= LANES && from.column == 1) {
        for (Index k = 0; k < depth; k++)
            for (Index j = 0; j < width; j += LANES)
                *(Vector *)(to + k * width + j) =
                    *(const Vector *)(from.data + k * from.row + MIN(j, last));
    } else if (columns >= LANES && from.row == 1 && depth >= LANES) {
        for (Index j = 0; j < width; j += LANES)
            for (Index k = 0; k < depth; k += LANES) {
                Index first = MIN(k, depth - LANES);
                transpose_block(to + first * width + j, width,
                                from.data + MIN(j, last) * from.column + first, from.column);
            }
    } else {
        for (Index k = 0; k < depth; k++)
            for (Index j = 0; j < width; j += LANES) {
                const T *source = from.data + k * from.row + MIN(j, last) * from.column;
                *(Vector *)(to + k * width + j) = (Vector){0};
                for (Index lane = 0; lane < MIN(columns, LANES); lane++)
                    to[k * width + j + lane] = source[lane * from.column];
            }
    }
}

typedef struct {
    Matrix left;
    const T *panel, *upcoming;
    T *out;
    Index panel_stride, out_stride, rows, depth, adds, last;
} Tile;

// With only 16 vector registers, gcc shuffles the sums around unless each is pinned to its own.
#if defined(__x86_64__) && !defined(__AVX512F__)
#define PIN(vector) __asm__ volatile("" : "+x"(vector))
#else
#define PIN(vector)
#endif
#define INLINE __attribute__((always_inline)) static inline

INLINE void add_outer_product(Vector sums[6][PANEL_VECTORS], const T *rows[6], Index at,
                              const T *panel, int height, int vectors) {
    Vector right[PANEL_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) {
        right[j] = ((const Vector *)panel)[j];
        PIN(right[j]);
    }
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) {
            sums[i][j] += rows[i][at] * right[j];
            PIN(sums[i][j]);
        }
}

INLINE void multiply_tile(const Tile *tile, int height, int vectors) {
    Vector sums[6][PANEL_VECTORS];
    const T *rows[6], *panel = tile->panel, *upcoming = tile->upcoming;
    UNROLL for (int i = 0; i < height; i++) {
        rows[i] = tile->left.data + MIN(i, tile->rows - 1) * tile->left.row;
        UNROLL for (int j = 0; j < vectors; j++) {
            sums[i][j] = (Vector){0};
            __builtin_prefetch(tile->out + i * tile->out_stride + j * LANES, 1);
        }
    }
    Index step = tile->left.column, panel_stride = tile->panel_stride, at = 0, k = tile->depth;
    // A full panel of two vectors would spend a third of its instructions on the loop itself.
    if (PANEL_VECTORS == 2 && vectors == 2)
        for (; k >= 4; k -= 4, upcoming += 4 * LANES) {
            UNROLL for (int repeat = 0; repeat < 4; repeat++) {
                add_outer_product(sums, rows, at, panel, height, vectors);
                at += step, panel += panel_stride;
                __asm__("" : "+r"(at), "+r"(panel));  // or each repeat gets its own pointers
            }
            __builtin_prefetch(upcoming, 0, 2), __builtin_prefetch(upcoming + 2 * LANES, 0, 2);
        }
    for (; k; k--, at += step, panel += panel_stride) {
        add_outer_product(sums, rows, at, panel, height, vectors);
        if (2 * vectors > PANEL_VECTORS) __builtin_prefetch(upcoming, 0, 2), upcoming += LANES;
    }
    // Lanes that overlap hold equal sums, so a row is read whole before any of it is written.
    T *out = tile->out;
    Index stride = tile->out_stride, count = tile->rows, adds = tile->adds, last = tile->last;
#define OUT(j) (*(Vector *)(out + ((j) == vectors - 1 ? last : (j) * LANES)))
    UNROLL for (int i = 0; i < height; i++, out += stride) {
        if (i == count) break;
        if (adds) UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += OUT(j);
        UNROLL for (int j = 0; j < vectors; j++) OUT(j) = sums[i][j];
    }
}

#define TILES(vectors)                                                                      \
    static void short_##vectors(const Tile *tile) { multiply_tile(tile, 4, vectors); }      \
    static void tall_##vectors(const Tile *tile) { multiply_tile(tile, 6, vectors); }
TILES(1) TILES(2)
#if PANEL_VECTORS == 4
TILES(3) TILES(4)
#endif
static void (*const tiles[][2])(const Tile *) = {
    {short_1, tall_1}, {short_2, tall_2},
#if PANEL_VECTORS == 4
    {short_3, tall_3}, {short_4, tall_4},
#endif
};

// Multiplies `rows` rows of the left operand by one packed panel.
static void multiply_panel(Tile tile, Index rows, Index columns) {
    Index width = padded(columns), stride = tile.out_stride, adds = tile.adds;
    T *out = tile.out, narrow[6 * LANES];
    tile.last = columns < LANES ? 0 : columns - LANES;
    for (Index done = 0, count = 0; done < rows; done += tile.rows, count++) {
        Index left = rows - done;
        tile.rows = left == 8 ? 4 : MIN(left, 6);
        tile.out = out + done * stride;
        if (columns < LANES) tile.out = narrow, tile.out_stride = LANES, tile.adds = 0;
        tiles[width / LANES - 1][tile.rows > 4](&tile);
        if (columns < LANES)
            for (Index i = 0; i < tile.rows; i++) {
                T *row = out + (done + i) * stride;
                _Pragma("omp simd") for (Index j = 0; j < columns; j++)
                    row[j] = narrow[i * LANES + j] + (adds ? row[j] : 0);
            }
        tile.left.data += tile.rows * tile.left.row;
        // The first few tiles fetch the next panel between them.
        tile.upcoming = count + 1 < PANEL_VECTORS ? tile.upcoming + tile.depth * LANES : tile.panel;
    }
}

static void copy_block(T *to, Matrix from, Index depth, Index rows) {
    for (Index k = 0; k < depth; k++)
        for (Index next = 0; next < rows; next += LANES) {
            Index i = MIN(next, rows - LANES);
            *(Vector *)(to + k * ROW_BLOCK + i) = *(const Vector *)(from.data + k * from.column + i);
        }
}

// A packed operand is its panels one after another, each holding every row.
static void multiply(T *out, Index out_stride, Matrix left, Matrix right, Index rows,
                     Index columns, Index depth, Index is_packed, Index adds) {
    // Too large for the stack of a caller's thread, which may be as small as 128 KiB.
    static _Thread_local _Alignas(64) struct {
        T panels[DEPTH_BLOCK * PANEL * PANEL_BLOCK], block[DEPTH_BLOCK * ROW_BLOCK];
    } scratch;
    T *panels = scratch.panels, *block = scratch.block;
    // Far-apart elements of a transposed left operand would fall into a few cache sets.
    Index packs_left = left.row == 1 && left.column * T_BYTES >= 512;
    // Packing the right operand does not pay for a few rows, unless it too would share cache sets.
    Index is_spread = right.row <= PANEL || right.row * T_BYTES % 512;
    Index reads_in_place =
        right.column == 1 && (rows <= 8 || right.row == PANEL || (rows <= 64 && is_spread));
    Index blocks = (depth + DEPTH_BLOCK - 1) / DEPTH_BLOCK, step = (depth + blocks - 1) / blocks;
    Index count = panel_count(columns);
    for (Index first = 0; first < count; first += PANEL_BLOCK)
        for (Index k = 0; k < depth; k += step)
            for (Index i = 0; i < rows; i += ROW_BLOCK) {
                Index height = MIN(rows - i, ROW_BLOCK), end = MIN(count, first + PANEL_BLOCK);
                Tile tile = {.left = left, .out_stride = out_stride,
                             .depth = MIN(depth - k, step), .adds = adds || k};
                tile.left.data += i * left.row + k * left.column;
                if (packs_left && height >= LANES) {
                    copy_block(block, tile.left, tile.depth, height);
                    tile.left = (Matrix){block, 1, ROW_BLOCK};
                }
                for (Index p = first, j = panel_start(p, columns), next; p < end; p++, j = next) {
                    next = panel_start(p + 1, columns);
                    Index width = next - j;
                    tile.panel_stride = padded(width);
                    if (is_packed) {
                        tile.panel = right.data + j * depth + k * tile.panel_stride;
                        tile.upcoming = p + 1 < end ? tile.panel + width * depth
                            : right.data + panel_start(first, columns) * depth + (k + step) * PANEL;
                    } else if (reads_in_place && width % LANES == 0) {
                        tile.panel = tile.upcoming = right.data + k * right.row + j;
                        tile.panel_stride = right.row;
                    } else {
                        T *panel = panels + (rows > ROW_BLOCK) * (p - first) * PANEL * DEPTH_BLOCK;
                        Matrix part = right;
                        part.data += k * right.row + j * right.column;
                        if (i == 0) pack(panel, part, tile.depth, width);
                        tile.panel = tile.upcoming = panel;
                    }
                    tile.out = out + i * out_stride + j;
                    multiply_panel(tile, height, width);
                }
            }
}

// The two kernels. products.py writes their parameters.

typedef struct { Index depth, columns, row, column; } PackParams;

void pg_pack(char **p, Index lo, Index hi, const PackParams *params) {
    Index columns = params->columns, count = panel_count(columns);
    Index extent = (columns + PACK_COLUMNS - 1) / PACK_COLUMNS;
    for (Index panel = lo * count / extent; panel < hi * count / extent; panel++) {
        Index j = panel_start(panel, columns), width = panel_start(panel + 1, columns) - j;
        Matrix from = {(const T *)p[1] + j * params->column, params->row, params->column};
        pack((T *)p[0] + j * params->depth, from, params->depth, width);
    }
}

enum { ALONG_ROWS, ALONG_DEPTH, ALONG_STACK };
typedef struct {
    Index rows, columns, depth, left_row, left_column, right_row, right_column, out_row;
    Index split, is_packed, adds, stack_rank;
    struct { Index length, left, right, out; } stack[];
} ProductParams;

void pg_product(char **p, Index lo, Index hi, const ProductParams *params) {
    Index rows = params->rows, depth = params->depth, first = 0, end = 1;
    T *out = (T *)p[0];
    Matrix left = {(const T *)p[1], params->left_row, params->left_column};
    Matrix right = {(const T *)p[2], params->right_row, params->right_column};
    if (params->split == ALONG_ROWS) {
        rows = hi - lo, left.data += lo * left.row, out += lo * params->out_row;
    } else if (params->split == ALONG_DEPTH) {
        depth = hi - lo, left.data += lo * left.column, right.data += lo * right.row;
    } else {
        first = lo, end = hi;
        for (Index axis = 1; axis < params->stack_rank; axis++)
            first *= params->stack[axis].length, end *= params->stack[axis].length;
    }
    for (Index matrix = first; matrix < end; matrix++) {
        Matrix x = left, y = right;
        Index offset = 0, adds = params->adds, rest = matrix;
        for (Index axis = params->stack_rank - 1; axis >= 0; axis--) {
            Index at = rest % params->stack[axis].length;
            rest /= params->stack[axis].length;
            x.data += at * params->stack[axis].left, y.data += at * params->stack[axis].right;
            offset += at * params->stack[axis].out;
            adds |= at && !params->stack[axis].out;
        }
        multiply(out + offset, params->out_row, x, y, rows, params->columns, depth,
                 params->is_packed, adds);
    }
}
