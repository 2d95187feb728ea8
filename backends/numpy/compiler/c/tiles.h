// One matrix product. A tile of the result, 6 rows by one panel, stays in registers.
//
// The left operand is read where it lies, an element at a time, through tables of offsets. Its
// rows and its depth may therefore each be several axes, as the windows of a convolution are.
// The right operand is packed a block at a time, and the block stays in the L2 cache.
#include "vectors.h"

#if defined(__AVX512F__) || defined(__aarch64__)
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
#define PANEL (PANEL_VECTORS * LANES)
#define HEIGHT 6
// kernels/products.py sizes the scratch memory by these three.
#define DEPTH_BLOCK 256
#define ROW_BLOCK 48
#define STRIP_BYTES (VECTOR_BYTES == 64 ? 1024 : 512)
#define BEAT 16  // steps of depth between two rounds of prefetching

enum { OUT, LEFT, RIGHT };
typedef struct { Index length, stride[3]; } Axis;
typedef struct { Index rank; const Axis *axes; } Nest;  // axes that count as one
typedef struct { Index first, end; } Span;

// An operand's offsets at `count` positions in a row.
static void enumerate(Index *offsets, Nest nest, int operand, Index first, Index count) {
    Index digits[nest.rank], at = 0, last = nest.rank - 1;
    for (Index axis = last; axis >= 0; axis--) {
        digits[axis] = axis ? first % nest.axes[axis].length : first;
        if (axis) first /= nest.axes[axis].length;
        at += digits[axis] * nest.axes[axis].stride[operand];
    }
    Index length = nest.axes[last].length, stride = nest.axes[last].stride[operand];
    for (Index done = 0, digit = digits[last]; done < count; done++) {
        offsets[done] = at, at += stride;
        if (++digit < length) continue;
        at -= length * stride, digit = 0;
        for (Index axis = last - 1; axis >= 0; axis--) {
            at += nest.axes[axis].stride[operand];
            if (++digits[axis] < nest.axes[axis].length) break;
            at -= digits[axis] * nest.axes[axis].stride[operand], digits[axis] = 0;
        }
    }
}

static Index padded(Index columns) { return (columns + LANES - 1) / LANES * LANES; }

// Panels share the vectors of a row evenly, as a narrow last one would be slow.
static Index panel_count(Index columns) { return (columns + PANEL - 1) / PANEL; }
static Index panel_start(Index panel, Index columns) {
    return MIN(panel * (padded(columns) / LANES) / panel_count(columns) * LANES, columns);
}

// Copies the rows at `offsets` as whole vectors. The last vector overlaps the one before if
// `columns` is ragged, or is padded with zeros if it is the only one.
__attribute__((noinline)) static void pack(T *to, const Source *from, const Index *offsets,
                                           Index depth, Index columns, Index column_stride) {
    Index width = padded(columns), whole = columns / LANES * LANES, last = columns - LANES;
    if (column_stride == 1 && whole) {
        for (Index k = 0; k < depth; k++)
            for (Index j = 0; j < width; j += LANES)
                *(Vector *)(to + k * width + j) = load(from + offsets[k] + MIN(j, last));
        return;
    }
    for (Index k = 0, run; k < depth; k += run, to += run * width) {
        for (run = 1; k + run < depth && offsets[k + run] == offsets[k] + run;) run++;
        const Source *start = from + offsets[k];
        for (Index i = 0; !whole && i < run; i++) *(Vector *)(to + i * width) = (Vector){0};
        transpose(to, width, start, column_stride, run, whole ? whole : columns);
        if (whole && whole < columns)
            transpose(to + whole, width, start + last * column_stride, column_stride, run, LANES);
    }
}

// The next block of the right operand, as `runs` of bytes that are fetched over so many `beats`.
typedef struct { __UINTPTR_TYPE__ next; Index runs, bytes, stride, beats, credit; } Upcoming;

INLINE void fetch_some(Upcoming *block) {
    for (block->credit += block->runs; block->credit > 0; block->credit -= block->beats) {
        for (Index at = 0; at < block->bytes; at += 64)
            __builtin_prefetch((const char *)(block->next + at), 0, 2);
        block->next += block->stride;
    }
}

typedef struct {
    const T *left, *panel;
    T *out;
    const Index *left_rows, *out_rows, *steps;  // offsets: of each row, and along the depth
    Index panel_stride, rows, depth, adds, last;
    Upcoming upcoming;
} Tile;

// With only 16 vector registers, gcc shuffles the sums around unless each is pinned to its own.
#if defined(__x86_64__) && !defined(__AVX512F__)
#define PIN(vector) __asm__ volatile("" : "+x"(vector))
#else
#define PIN(vector)
#endif

INLINE void add_outer_product(Vector sums[HEIGHT][PANEL_VECTORS], const T *rows[HEIGHT], Index at,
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

INLINE void multiply_tile(Tile *tile, int height, int vectors) {
    Vector sums[HEIGHT][PANEL_VECTORS];
    const T *rows[HEIGHT], *panel = tile->panel;
    UNROLL for (int i = 0; i < height; i++) {
        Index row = MIN(i, tile->rows - 1);
        rows[i] = tile->left + tile->left_rows[row];
        UNROLL for (int j = 0; j < vectors; j++) {
            sums[i][j] = (Vector){0};
            __builtin_prefetch(tile->out + tile->out_rows[row] + j * LANES, 1);
        }
    }
    const Index *step = tile->steps, *end = step + tile->depth, panel_stride = tile->panel_stride;
    // A panel of two vectors would spend a third of its instructions on the loop itself. Where
    // panels are wider, only the usual tiles of float32 repay the time that repeats take to compile.
    const int is_usual = T_BYTES == 4 && height == HEIGHT && vectors % 2 == 0;
    const int repeats = PANEL_VECTORS == 2 && vectors == 2 ? 4 : is_usual ? 2 : 1;
    while (end - step >= BEAT) {
        fetch_some(&tile->upcoming);
        for (const Index *stop = step + BEAT; step != stop; step += repeats)
            UNROLL for (int repeat = 0; repeat < repeats; repeat++) {
                add_outer_product(sums, rows, step[repeat], panel, height, vectors);
                panel += panel_stride;
                __asm__("" : "+r"(panel));  // or each repeat gets a pointer of its own
            }
    }
    for (; step != end; step++, panel += panel_stride)
        add_outer_product(sums, rows, *step, panel, height, vectors);

    // Lanes that overlap hold equal sums, so a row is read whole before any of it is written.
    Index count = tile->rows, adds = tile->adds, last = tile->last;
#define RESULT(j) (*(Vector *)(out + ((j) == vectors - 1 ? last : (j) * LANES)))
    UNROLL for (int i = 0; i < height; i++) {
        if (i == count) break;
        T *out = tile->out + tile->out_rows[i];
        if (adds) UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += RESULT(j);
        UNROLL for (int j = 0; j < vectors; j++) RESULT(j) = sums[i][j];
    }
}

#define TILES(vectors)                                                              \
    static void short_##vectors(Tile *tile) { multiply_tile(tile, 4, vectors); }    \
    static void tall_##vectors(Tile *tile) { multiply_tile(tile, HEIGHT, vectors); }
TILES(1) TILES(2)
#if PANEL_VECTORS == 4
TILES(3) TILES(4)
#endif
static void (*const tiles[][2])(Tile *) = {
    {short_1, tall_1}, {short_2, tall_2},
#if PANEL_VECTORS == 4
    {short_3, tall_3}, {short_4, tall_4},
#endif
};

// A tile with fewer columns than a vector has lanes goes through memory of its own.
static void multiply_narrow(const Tile *tile, Index columns) {
    static const Index rows[HEIGHT] = {0, LANES, 2 * LANES, 3 * LANES, 4 * LANES, 5 * LANES};
    T sums[HEIGHT * LANES];
    Tile wide = *tile;
    wide.out = sums, wide.out_rows = rows, wide.adds = wide.last = 0;
    tiles[0][tile->rows > 4](&wide);
    for (Index i = 0; i < tile->rows; i++) {
        T *row = tile->out + tile->out_rows[i];
        _Pragma("omp simd") for (Index j = 0; j < columns; j++)
            row[j] = sums[rows[i] + j] + (tile->adds ? row[j] : 0);
    }
}

// out = left @ right, or with `adds` out += that. `out` has adjacent columns.
typedef struct {
    T *out;
    const T *left;
    const Source *right;  // if `is_packed`, its panels one after another, each of the whole depth
    Nest rows, depth;
    Span row_span, depth_span;
    Index columns, column_stride;
    Index depth_stride;  // of `right`, or 0 if its axes of depth have no common one
    Index is_packed, adds;
    T *scratch;
} Product;

typedef struct { const T *data; Index stride, start, columns; } Panel;

static Index length_of(Span span) { return span.end - span.first; }

// Packing does not pay for a few rows, nor for a right operand that is as good as packed.
static int reads_in_place(const Product *p) {
    Index rows = length_of(p->row_span), stride = p->depth_stride;
    if (sizeof(Source) != sizeof(T) || p->column_stride != 1 || !stride) return 0;
    int is_aligned = ((__UINTPTR_TYPE__)p->right | stride * T_BYTES) % VECTOR_BYTES == 0;
    int is_spread = stride <= PANEL || stride * T_BYTES % 512;  // over the sets of the cache
    return rows <= 8 || (rows <= 64 && is_spread) || (is_aligned && stride <= 2 * PANEL);
}

// Makes the panels of one strip ready for the `block` of depth.
static void prepare_panels(const Product *p, Panel *panels, Index count, Span block) {
    Index offsets[DEPTH_BLOCK], depth = length_of(block), is_in_place = reads_in_place(p);
    if (p->depth_stride) {
        _Pragma("omp simd") for (Index k = 0; k < depth; k++)
            offsets[k] = (block.first + k) * p->depth_stride;
    } else {
        enumerate(offsets, p->depth, RIGHT, block.first, depth);
    }
    T *room = p->scratch;
    for (Panel *panel = panels; panel < panels + count; panel++) {
        panel->stride = padded(panel->columns);
        if (p->is_packed) {
            Index start = panel->start * length_of(p->depth_span) + block.first * panel->stride;
            panel->data = (const T *)p->right + start;
        } else if (is_in_place && panel->columns == panel->stride) {
            panel->data = (const T *)p->right + block.first * p->depth_stride + panel->start;
            panel->stride = p->depth_stride;
        } else {
            const Source *from = p->right + panel->start * p->column_stride;
            pack(room, from, offsets, depth, panel->columns, p->column_stride);
            panel->data = room, room += depth * panel->stride;
        }
    }
}

// What to fetch of these `columns` and this `block`, if the right operand lies in a simple way.
static Upcoming upcoming(const Product *p, Span columns, Span block, Index beats) {
    Index size = sizeof(Source), across = p->column_stride, down = p->depth_stride;
    Index width = length_of(columns), depth = length_of(block);
    __UINTPTR_TYPE__ start = (__UINTPTR_TYPE__)p->right;
    if (width <= 0 || !beats) return (Upcoming){0};
    if (p->is_packed) {
        Index whole = length_of(p->depth_span), bytes = padded(width) * size;
        start += columns.first * whole * size + block.first * bytes;
        int is_one_piece = depth == whole || width <= PANEL;
        return is_one_piece ? (Upcoming){start, depth, bytes, bytes, beats, 0} : (Upcoming){0};
    }
    if (!down) return (Upcoming){0};
    start += (columns.first * across + block.first * down) * size;
    if (across == 1) return (Upcoming){start, depth, width * size, down * size, beats, 0};
    if (down == 1) return (Upcoming){start, width, depth * size, across * size, beats, 0};
    return (Upcoming){0};
}

static void multiply_block(const Product *p, Tile *tile, const Panel *panels, Index count,
                           Span block, T *left_room) {
    Index steps[DEPTH_BLOCK], packed_steps[DEPTH_BLOCK], left_rows[ROW_BLOCK], out_rows[ROW_BLOCK];
    enumerate(steps, p->depth, LEFT, block.first, tile->depth = length_of(block));
    // Far-apart elements of a transposed left operand would fall into a few cache sets.
    Index gap = p->depth.axes[p->depth.rank - 1].stride[LEFT] * T_BYTES;
    int packs_left = p->rows.rank == 1 && p->rows.axes->stride[LEFT] == 1 && gap >= 512;
    for (Index k = 0; packs_left && k < tile->depth; k++) packed_steps[k] = k * ROW_BLOCK;

    for (Index first = p->row_span.first, height; first < p->row_span.end; first += height) {
        Index left = p->row_span.end - first;
        height = left <= ROW_BLOCK ? left : left < ROW_BLOCK + 24 ? 24 : ROW_BLOCK;
        enumerate(out_rows, p->rows, OUT, first, height);
        enumerate(left_rows, p->rows, LEFT, first, height);
        tile->left = p->left, tile->steps = steps;
        if (packs_left && height >= LANES) {
            for (Index k = 0; k < tile->depth; k++)
                for (Index next = 0; next < height; next += LANES) {
                    Index i = MIN(next, height - LANES);
                    const T *from = p->left + first + steps[k] + i;
                    *(Vector *)(left_room + k * ROW_BLOCK + i) = *(const Vector *)from;
                }
            for (Index i = 0; i < height; i++) left_rows[i] = i;
            tile->left = left_room, tile->steps = packed_steps;
        }
        for (Index i = 0; i < height; i += tile->rows) {
            tile->rows = height - i == 7 || height - i == 8 ? 4 : MIN(height - i, HEIGHT);
            tile->left_rows = left_rows + i, tile->out_rows = out_rows + i;
            for (const Panel *panel = panels; panel < panels + count; panel++) {
                tile->panel = panel->data, tile->panel_stride = panel->stride;
                tile->out = p->out + panel->start, tile->last = panel->columns - LANES;
                if (tile->last < 0) multiply_narrow(tile, panel->columns);
                else tiles[(panel->columns - 1) / LANES][tile->rows > 4](tile);
            }
        }
    }
}

static void multiply(const Product *p) {
    enum { MAX_PANELS = STRIP_BYTES / T_BYTES / PANEL };
    Index rows = length_of(p->row_span), depth = length_of(p->depth_span), columns = p->columns;
    // With few rows, a block is used up soon: keep it small, and the next one not far ahead.
    Index total = panel_count(columns), most = rows <= 64 ? 256 / T_BYTES / PANEL : MAX_PANELS;
    Index strips = (total + most - 1) / most, blocks = (depth + DEPTH_BLOCK - 1) / DEPTH_BLOCK;
    Index block_depth = MIN(depth, ((depth + blocks - 1) / blocks + BEAT - 1) / BEAT * BEAT);
    T *left_room = p->scratch + block_depth * MIN(padded(columns), MAX_PANELS * PANEL);

    for (Index strip = 0; strip < strips; strip++) {
        Index first = strip * total / strips, count = (strip + 1) * total / strips - first;
        Panel panels[MAX_PANELS];
        Span own = {panel_start(first, columns), 0};
        for (Index n = 0, start = own.first; n < count; n++, start = own.end) {
            own.end = panel_start(first + n + 1, columns);
            panels[n].start = start, panels[n].columns = own.end - start;
        }
        for (Index k = p->depth_span.first, end = p->depth_span.end; k < end; k += block_depth) {
            Span block = {k, MIN(end, k + block_depth)}, next_columns = own;
            Index next = block.end;
            if (next == end) {
                next = p->depth_span.first;
                next_columns = (Span){own.end, MIN(columns, own.end + length_of(own))};
            }
            Index beats = (rows + HEIGHT - 1) / HEIGHT * count * (length_of(block) / BEAT);
            Tile tile = {.adds = p->adds || k > p->depth_span.first};
            Span next_block = {next, MIN(end, next + block_depth)};
            tile.upcoming = upcoming(p, next_columns, next_block, beats);
            prepare_panels(p, panels, count, block);
            multiply_block(p, &tile, panels, count, block, left_room);
        }
    }
}
