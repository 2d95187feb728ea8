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
#define DEPTH_BLOCK 128
#define ROW_BLOCK 96
#define COLUMN_BLOCK (1024 / T_BYTES)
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

// Copies `depth` rows of `columns` elements, padding each with zeros to whole vectors.
__attribute__((noinline)) static void pack(T *to, Matrix from, Index depth, Index columns) {
    Index width = padded(columns), whole = columns / LANES * LANES, done = 0;
    if (from.column == 1) {
        for (Index k = 0; k < depth; k++) {
            const T *row = from.data + k * from.row;
            for (Index j = 0; j < whole; j += LANES) {
                Vector vector = *(const Vector *)(row + j);
                __asm__("" ::: "memory");  // or this short loop becomes a call to memcpy
                *(Vector *)(to + k * width + j) = vector;
            }
        }
        done = whole;
    } else if (from.row == 1 && depth >= LANES) {
        for (Index j = 0; j < whole; j += LANES)
            for (Index k = 0; k < depth; k += LANES) {
                Index first = MIN(k, depth - LANES);  // the last block overlaps the one before
                transpose_block(to + first * width + j, width,
                                from.data + j * from.column + first, from.column);
            }
        done = whole;
    }
    if (done == width) return;
    for (Index k = 0; k < depth; k++) {
        *(Vector *)(to + k * width + width - LANES) = (Vector){0};
        for (Index j = done; j < columns; j++)
            to[k * width + j] = from.data[k * from.row + j * from.column];
    }
}

typedef struct {
    Matrix left;
    const T *panel, *upcoming;
    T *out;
    Index panel_stride, out_stride, rows, depth, adds;
} Tile;

__attribute__((always_inline)) static inline void multiply_tile(const Tile *tile, int height,
                                                                int vectors) {
    Vector sums[6][PANEL_VECTORS];
    const T *rows[6], *panel = tile->panel, *upcoming = tile->upcoming;
    UNROLL for (int i = 0; i < height; i++) {
        rows[i] = tile->left.data + MIN(i, tile->rows - 1) * tile->left.row;
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (Vector){0};
    }
    Index step = tile->left.column, panel_stride = tile->panel_stride;
    for (Index at = 0, k = tile->depth; k; k--, at += step) {
        Vector right[PANEL_VECTORS];
        UNROLL for (int j = 0; j < vectors; j++) right[j] = ((const Vector *)panel)[j];
        UNROLL for (int i = 0; i < height; i++)
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += rows[i][at] * right[j];
        if (vectors == PANEL_VECTORS) __builtin_prefetch(upcoming, 0, 2), upcoming += LANES;
        panel += panel_stride;
    }
    T *out = tile->out;
    Index stride = tile->out_stride, count = tile->rows, adds = tile->adds;
    UNROLL for (int i = 0; i < height; i++, out += stride) {
        if (i == count) break;
        if (adds) UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += ((Vector *)out)[j];
        UNROLL for (int j = 0; j < vectors; j++) ((Vector *)out)[j] = sums[i][j];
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
    T *out = tile.out, ragged[6 * PANEL];
    for (Index done = 0, count = 0; done < rows; done += tile.rows, count++) {
        Index left = rows - done;
        tile.rows = left == 8 ? 4 : MIN(left, 6);
        tile.out = out + done * stride;
        if (columns < width) tile.out = ragged, tile.out_stride = width, tile.adds = 0;
        tiles[width / LANES - 1][tile.rows > 4](&tile);
        if (columns < width)
            for (Index i = 0; i < tile.rows; i++) {
                T *row = out + (done + i) * stride;
                _Pragma("omp simd") for (Index j = 0; j < columns; j++)
                    row[j] = ragged[i * width + j] + (adds ? row[j] : 0);
            }
        tile.left.data += tile.rows * tile.left.row;
        // The first few tiles fetch the next panel between them.
        tile.upcoming = count + 1 < PANEL_VECTORS ? tile.upcoming + tile.depth * LANES : tile.panel;
    }
}

// A packed operand is its panels one after another, each holding every row.
static void multiply(T *out, Index out_stride, Matrix left, Matrix right, Index rows,
                     Index columns, Index depth, Index is_packed, Index adds) {
    _Alignas(64) T panels[DEPTH_BLOCK * COLUMN_BLOCK], block[DEPTH_BLOCK * ROW_BLOCK];
    // Far-apart elements of a transposed left operand would fall into a few cache sets.
    Index packs_left = left.row == 1 && left.column * T_BYTES >= 512 && rows >= LANES;
    // Packing the right operand does not pay for a few rows, unless it too would share cache sets.
    Index is_spread = right.row <= PANEL || right.row * T_BYTES % 512;
    Index reads_in_place = right.column == 1 && (rows <= 8 || right.row == PANEL || (rows <= 64 && is_spread));
    Index blocks = (depth + DEPTH_BLOCK - 1) / DEPTH_BLOCK, step = (depth + blocks - 1) / blocks;
    for (Index j0 = 0; j0 < columns; j0 += COLUMN_BLOCK)
        for (Index k = 0; k < depth; k += step)
            for (Index i = 0; i < rows; i += ROW_BLOCK) {
                Index height = MIN(rows - i, ROW_BLOCK), end = MIN(columns, j0 + COLUMN_BLOCK);
                Tile tile = {.left = left, .out_stride = out_stride,
                             .depth = MIN(depth - k, step), .adds = adds || k};
                tile.left.data += i * left.row + k * left.column;
                if (packs_left) {
                    pack(block, (Matrix){tile.left.data, left.column, 1}, tile.depth, height);
                    tile.left = (Matrix){block, 1, padded(height)};
                }
                for (Index j = j0; j < end; j += PANEL) {
                    Index width = MIN(columns - j, PANEL);
                    tile.panel_stride = padded(width);
                    if (is_packed) {
                        tile.panel = right.data + j * depth + k * padded(width);
                        tile.upcoming = j + PANEL < end ? tile.panel + PANEL * depth
                                                        : right.data + j0 * depth + (k + step) * PANEL;
                    } else if (reads_in_place && width % LANES == 0) {
                        tile.panel = tile.upcoming = right.data + k * right.row + j;
                        tile.panel_stride = right.row;
                    } else {
                        T *panel = panels + (rows > ROW_BLOCK ? (j - j0) * DEPTH_BLOCK : 0);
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
    for (Index j = lo * PACK_COLUMNS; j < MIN(hi * PACK_COLUMNS, params->columns); j += PANEL) {
        Matrix from = {(const T *)p[1] + j * params->column, params->row, params->column};
        pack((T *)p[0] + j * params->depth, from, params->depth, MIN(params->columns - j, PANEL));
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
