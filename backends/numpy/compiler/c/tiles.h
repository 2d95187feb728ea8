// One matrix product. A tile of the result, 6 rows by one panel, stays in registers.
//
// The left operand is read where it lies, an element at a time, through tables of offsets. Its
// rows and its depth may therefore each be several axes, as the windows of a convolution are.
// The right operand is packed a block at a time, and the block stays in the L2 cache.
//
// With PAIRED, each lane of a panel holds two steps of depth in bfloat16. So does each element of
// the left operand, which is packed as well unless it lies that way already.
#include "vectors.h"

#if defined(__AVX512F__) || defined(__aarch64__)  // these have 32 registers, and not 16
#define PANEL_VECTORS 4
#else
#define PANEL_VECTORS 2
#endif
#define PANEL (PANEL_VECTORS * LANES)
#define HEIGHT 6  // rows of a tile: its sums, a row of a panel and one element fill the registers
#define SHORT_HEIGHT 4  // for the last rows, where a whole tile would mostly repeat one
#define STRIP_BYTES (STRIP_COLUMNS * 4 / (VECTOR_BYTES == 64 ? 1 : 2))  // AVX-512 comes with more L2
#define BEAT 16  // steps of depth between two rounds of prefetching
#define FEW_ROWS 64  // these use a block up before its packing, or the wait for it, is repaid
#define FEW_ROWS_STRIP_BYTES 256  // so their blocks are small, and the next one is not far ahead
#define VERY_FEW_ROWS 8  // these do not repay packing even where the cache holds the operand badly
#define CROWDED_STRIDE 512  // bytes: with a multiple of it, rows fall into a few sets of the cache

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
static Index groups_in(Index depth) { return (depth + GROUP - 1) / GROUP; }

// Panels share the vectors of a row evenly, as a narrow last one would be slow.
static Index panel_count(Index columns) { return (columns + PANEL - 1) / PANEL; }
static Index panel_start(Index panel, Index columns) {
    return MIN(panel * (padded(columns) / LANES) / panel_count(columns) * LANES, columns);
}

// How many of `count` offsets, from the first, are those of neighbours.
static Index run_length(const Index *offsets, Index count) {
    Index run = 1;
    while (run < count && offsets[run] == *offsets + run) run++;
    return run;
}

// The group that starts at step `k` of the depth: for a vector of neighbours, or for one.
#ifdef PAIRED
static const union { T floats[LANES]; Half halves[LANES]; } zeros;  // what follows an odd depth
#define SECOND(from, offsets, k, depth) \
    ((k) + 1 < (depth) ? (from) + (offsets)[(k) + 1] : EITHER(from, zeros.floats, zeros.halves))
#define ROW_OF_GROUPS(from, offsets, k, depth) \
    load_zipped((from) + (offsets)[k], SECOND(from, offsets, k, depth))
#define ONE_GROUP(from, offsets, k, depth) \
    pair(bits_at((from) + (offsets)[k]), bits_at(SECOND(from, offsets, k, depth)))
#define ROW_OF_LEFT_GROUPS ROW_OF_GROUPS
#define ONE_LEFT_GROUP ONE_GROUP
#else
#define ROW_OF_GROUPS(from, offsets, k, depth) load((from) + (offsets)[k])
#define ONE_GROUP(from, offsets, k, depth) load_one((from) + (offsets)[k])
#define ROW_OF_LEFT_GROUPS(from, offsets, k, depth) *(const Vector *)((from) + (offsets)[k])
#define ONE_LEFT_GROUP(from, offsets, k, depth) (from)[(offsets)[k]]
#endif

// Copies the rows at `offsets` as whole vectors. The last vector overlaps the one before if
// `columns` is ragged, or is padded with zeros if it is the only one.
__attribute__((noinline)) static void pack(T *to, const Source *from, const Index *offsets,
                                           Index depth, Index columns, Index column_stride) {
    Index width = padded(columns), whole = columns / LANES * LANES, last = columns - LANES;
    if (column_stride == 1 && whole) {
        for (Index k = 0; k < depth; k += GROUP, to += width)
            for (Index j = 0; j < width; j += LANES)
                *(Vector *)(to + j) = ROW_OF_GROUPS(from + MIN(j, last), offsets, k, depth);
        return;
    }
    for (Index i = 0; !whole && i < groups_in(depth); i++) *(Vector *)(to + i * width) = (Vector){0};
    for (Index k = 0, run; k < depth; k += run * GROUP, to += run * width) {
        const Source *start = from + offsets[k];
        run = run_length(offsets + k, depth - k) / GROUP;
        if (GROUP > 1 && !run) {
            for (Index j = 0; j < (whole ? width : columns); j++) {
                Index column = j < whole || !whole ? j : j - whole + last;
                to[j] = ONE_GROUP(from + column * column_stride, offsets, k, depth);
            }
            run = 1;
            continue;
        }
        transpose(to, width, start, column_stride, run, whole ? whole : columns);
        if (whole && whole < columns)
            transpose(to + whole, width, start + last * column_stride, column_stride, run, LANES);
    }
}

// The next block of the right operand, as `runs` of bytes that are fetched over so many `beats`.
typedef struct { __UINTPTR_TYPE__ next; Index runs, bytes, stride, beats, credit; } Upcoming;

INLINE void fetch_some(Upcoming *block) {
    for (block->credit += block->runs; block->credit > 0; block->credit -= block->beats) {
        for (Index at = 0; at < block->bytes; at += CACHE_LINE)
            __builtin_prefetch((const char *)(block->next + at), 0, 2);
        block->next += block->stride;
    }
}

// The left operand's offsets count these. A pair may start at any bfloat16.
#ifdef PAIRED
typedef Half Step;
#define MULTIPLY_ADD(sums, left, right) dot(sums, (Vector)(*(const Word *)(left) + (Words){0}), right)
#else
typedef T Step;
#define MULTIPLY_ADD(sums, left, right) ((sums) + *(left) * (right))
#endif

typedef struct {
    const Step *left;
    const T *panel;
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

INLINE void add_outer_product(Vector sums[HEIGHT][PANEL_VECTORS], const Step *rows[HEIGHT],
                              Index at, const T *panel, int height, int vectors) {
    Vector right[PANEL_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) {
        right[j] = ((const Vector *)panel)[j];
        PIN(right[j]);
    }
    UNROLL for (int i = 0; i < height; i++)
        UNROLL for (int j = 0; j < vectors; j++) {
            sums[i][j] = MULTIPLY_ADD(sums[i][j], rows[i] + at, right[j]);
            PIN(sums[i][j]);
        }
}

INLINE void multiply_tile(Tile *tile, int height, int vectors) {
    Vector sums[HEIGHT][PANEL_VECTORS];
    const Step *rows[HEIGHT];
    const T *panel = tile->panel;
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
    static void short_##vectors(Tile *tile) { multiply_tile(tile, SHORT_HEIGHT, vectors); } \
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
    tiles[0][tile->rows > SHORT_HEIGHT](&wide);
    for (Index i = 0; i < tile->rows; i++) {
        T *row = tile->out + tile->out_rows[i];
        _Pragma("omp simd") for (Index j = 0; j < columns; j++)
            row[j] = sums[rows[i] + j] + (tile->adds ? row[j] : 0);
    }
}

// out = left @ right, or with `adds` out += that. `out` has adjacent columns.
typedef struct {
    T *out;
    const Left *left;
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
    if (GROUP > 1 || sizeof(Source) != sizeof(T) || p->column_stride != 1 || !stride) return 0;
    int is_aligned = ((__UINTPTR_TYPE__)p->right | stride * T_BYTES) % VECTOR_BYTES == 0;
    int is_spread = stride <= PANEL || stride * T_BYTES % CROWDED_STRIDE;
    int is_as_good_as_packed = is_aligned && stride <= 2 * PANEL;
    return rows <= VERY_FEW_ROWS || (rows <= FEW_ROWS && is_spread) || is_as_good_as_packed;
}

// Makes the panels of one strip ready for the `block` of depth.
static void prepare_panels(const Product *p, Panel *panels, Index count, Span block) {
    Index offsets[DEPTH_BLOCK * GROUP], depth = length_of(block), is_in_place = reads_in_place(p);
    if (p->depth_stride) {
        _Pragma("omp simd") for (Index k = 0; k < depth; k++)
            offsets[k] = (block.first + k) * p->depth_stride;
    } else if (!p->is_packed) {
        enumerate(offsets, p->depth, RIGHT, block.first, depth);
    }
    T *room = p->scratch;
    for (Panel *panel = panels; panel < panels + count; panel++) {
        panel->stride = padded(panel->columns);
        if (p->is_packed) {
            Index start = panel->start * groups_in(length_of(p->depth_span));
            panel->data = (const T *)p->right + start + block.first / GROUP * panel->stride;
        } else if (is_in_place && panel->columns == panel->stride) {
            panel->data = (const T *)p->right + block.first * p->depth_stride + panel->start;
            panel->stride = p->depth_stride;
        } else {
            const Source *from = p->right + panel->start * p->column_stride;
            pack(room, from, offsets, depth, panel->columns, p->column_stride);
            panel->data = room, room += groups_in(depth) * panel->stride;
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
        Index whole = groups_in(length_of(p->depth_span)), bytes = padded(width) * T_BYTES;
        start += columns.first * whole * T_BYTES + block.first / GROUP * bytes;
        int is_one_piece = groups_in(depth) == whole || width <= PANEL;
        return (Upcoming){start, is_one_piece * groups_in(depth), bytes, bytes, beats, 0};
    }
    if (!down) return (Upcoming){0};
    start += (columns.first * across + block.first * down) * size;
    if (across == 1) return (Upcoming){start, depth, width * size, down * size, beats, 0};
    if (down == 1) return (Upcoming){start, width, depth * size, across * size, beats, 0};
    return (Upcoming){0};
}

// Copies `height` rows of the left operand so that each group of the depth has them side by side.
static void pack_across(T *to, const Left *from, const Index *rows, Index height,
                        const Index *steps, Index depth) {
    for (Index first = 0, run; first < height; first += run) {
        const Left *start = from + rows[first];
        run = run_length(rows + first, height - first);
        for (Index k = 0; k < depth; k += GROUP) {
            T *row = to + k / GROUP * ROW_BLOCK + first;
            for (Index i = 0; run < LANES && i < run; i++)
                row[i] = ONE_LEFT_GROUP(start + i, steps, k, depth);
            for (Index next = 0; run >= LANES && next < run; next += LANES) {
                Index i = MIN(next, run - LANES);
                *(Vector *)(row + i) = ROW_OF_LEFT_GROUPS(start + i, steps, k, depth);
            }
        }
    }
}

#ifdef PAIRED
// The same, but each row keeps its groups side by side.
static void pack_along(T *to, const Left *from, const Index *rows, Index height,
                       const Index *steps, Index depth) {
    for (Index k = 0, run; k < depth; k += run * GROUP) {
        Index whole = run_length(steps + k, depth - k) / GROUP;
        run = whole ? whole : 1;
        for (Index i = 0; i < height; i++) {
            T *row = to + i * groups_in(depth) + k / GROUP;
            for (Index n = 0; run < LANES && n < run; n++)
                row[n] = ONE_LEFT_GROUP(from + rows[i], steps, k + n * GROUP, depth);
            for (Index next = 0; run >= LANES && next < run; next += LANES) {
                Index n = MIN(next, run - LANES);
                *(Vector *)(row + n) = load_groups(from + rows[i] + steps[k] + n * GROUP);
            }
        }
    }
}
#endif

typedef enum { IN_PLACE, ACROSS, ALONG } LeftPacking;

static LeftPacking left_packing(const Product *p, Span block) {
    Axis row = p->rows.axes[p->rows.rank - 1], step = p->depth.axes[p->depth.rank - 1];
    int is_transposed = row.stride[LEFT] == 1 && length_of(p->row_span) >= LANES;
    int is_crowded = step.stride[LEFT] * T_BYTES >= CROWDED_STRIDE;
    if (GROUP == 1) return is_transposed && p->rows.rank == 1 && is_crowded ? ACROSS : IN_PLACE;
    if (step.stride[LEFT] != 1) return is_transposed ? ACROSS : ALONG;
    int is_even = (step.length | block.first | block.end) % 2 == 0;
    return is_even && sizeof(Left) == sizeof(Half) ? IN_PLACE : ALONG;
}

static void multiply_block(const Product *p, Tile *tile, const Panel *panels, Index count,
                           Span block, T *left_room) {
    Index offsets[DEPTH_BLOCK * GROUP], steps[DEPTH_BLOCK], left_rows[ROW_BLOCK], out_rows[ROW_BLOCK];
    const Index depth = length_of(block), groups = groups_in(depth);
    const LeftPacking packing = left_packing(p, block);
    enumerate(offsets, p->depth, LEFT, block.first, depth);
    for (Index k = 0; (packing || GROUP > 1) && k < groups; k++)
        steps[k] = packing ? k * GROUP * (packing == ACROSS ? ROW_BLOCK : 1) : offsets[k * GROUP];
    tile->steps = packing || GROUP > 1 ? steps : offsets, tile->depth = groups;
    tile->left = packing ? (const Step *)left_room : (const Step *)p->left;

    for (Index first = p->row_span.first, height; first < p->row_span.end; first += height) {
        Index left = p->row_span.end - first;
        // The last two blocks, and the last two tiles, are evened out, as a sliver would be slow.
        const Index half = ROW_BLOCK / 2;
        height = left <= ROW_BLOCK ? left : left < ROW_BLOCK + half ? half : ROW_BLOCK;
        enumerate(out_rows, p->rows, OUT, first, height);
        enumerate(left_rows, p->rows, LEFT, first, height);
        if (packing == ACROSS) pack_across(left_room, p->left, left_rows, height, offsets, depth);
#ifdef PAIRED
        if (packing == ALONG) pack_along(left_room, p->left, left_rows, height, offsets, depth);
#endif
        for (Index i = 0; packing && i < height; i++)
            left_rows[i] = i * GROUP * (packing == ACROSS ? 1 : groups);
        for (Index i = 0; i < height; i += tile->rows) {
            int is_two_short = height - i > HEIGHT && height - i <= 2 * SHORT_HEIGHT;
            tile->rows = is_two_short ? SHORT_HEIGHT : MIN(height - i, HEIGHT);
            tile->left_rows = left_rows + i, tile->out_rows = out_rows + i;
            for (const Panel *panel = panels; panel < panels + count; panel++) {
                tile->panel = panel->data, tile->panel_stride = panel->stride;
                tile->out = p->out + panel->start, tile->last = panel->columns - LANES;
                if (tile->last < 0) multiply_narrow(tile, panel->columns);
                else tiles[(panel->columns - 1) / LANES][tile->rows > SHORT_HEIGHT](tile);
            }
        }
    }
}

static void multiply(const Product *p) {
    enum { MAX_PANELS = STRIP_BYTES / T_BYTES / PANEL };
    Index rows = length_of(p->row_span), depth = length_of(p->depth_span), columns = p->columns;
    Index total = panel_count(columns);
    Index most = rows <= FEW_ROWS ? FEW_ROWS_STRIP_BYTES / T_BYTES / PANEL : MAX_PANELS;
    Index strips = (total + most - 1) / most, groups = groups_in(depth);
    Index blocks = (groups + DEPTH_BLOCK - 1) / DEPTH_BLOCK;
    Index block_groups = MIN(groups, ((groups + blocks - 1) / blocks + BEAT - 1) / BEAT * BEAT);
    Index block_depth = block_groups * GROUP;
    T *left_room = p->scratch + block_groups * MIN(padded(columns), MAX_PANELS * PANEL);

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
            Index beats = (rows + HEIGHT - 1) / HEIGHT * count * (groups_in(length_of(block)) / BEAT);
            Tile tile = {.adds = p->adds || k > p->depth_span.first};
            Span next_block = {next, MIN(end, next + block_depth)};
            tile.upcoming = upcoming(p, next_columns, next_block, beats);
            prepare_panels(p, panels, count, block);
            multiply_block(p, &tile, panels, count, block, left_room);
        }
    }
}
