// Finds the special values in each plane of each tile, and the windows that hold them.
// src/backend/fft.rs explains why they are kept out of the FFT. The launches here and in fft.cl
// count tiles along their second axis, and planes along their third.
//
// The host defines:
//   GROUP                 the work items of a group
//   TILE_X, _Y, HALF      the most outputs of a tile, and the rows of its upper half
//   LENGTH_X, _Y          the lengths of the transform
//   TILE_WORDS_X, _Y      the words of a tile among the maps
//   SEGMENTS              the work items that share a column in find_peaks
//   CLASSIFIED_WORDS      the words from one ClassifiedPlane to the next
//   MAY_BE_HUGE           the input can be past HUGE_BITS, or not finite
//   REPEATS_EDGES         the border is `nearest`
//   HUGE_BITS             the bits of the greatest magnitude that can be ordinary
//   HEADROOM_BITS         what is added to the bits of the greatest common magnitude for the limit
//   LONE, LINES_PER_LONE  how many values are too few to be common
//   COUNT_FFT_PEAK        the counter that takes the exponent of the greatest ordinary value
//   FILL_AT, MARGIN_AT    the index in the table of the fill, and of 1 minus the margin of overflow
//   POSITIVE_AT, NEGATIVE_AT, NONZERO_AT    the index in words of the runs of such weights
//   WEIGHTS_AT            the index in the table of the weights, x fastest
//   SPECIAL_ROWS          the rows of a work item of `add_special_values`

// Partial unrolling only hides latency, and some targets decline it.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

#define GROUPED kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

// The maps along x and y of each tile take the place of the mask's. Each starts with four numbers.
typedef struct {
    global const int *across, *down;
    int2 padded, wanted_from, wanted_to;
    // Adding this to a position in the tile gives the position in the block.
    int2 shift;
} Tile;

FUNCTION Tile tile_at(Block block, int column, int row) {
    global const int *x = block.maps + 3 * block.map_stride + column * TILE_WORDS_X;
    global const int *y = block.maps + 4 * block.map_stride + row * TILE_WORDS_Y;
    return (Tile){x + 4,
                  y + 4,
                  (int2)(x[0], y[0]),
                  (int2)(x[1], y[1]),
                  (int2)(x[2], y[2]),
                  (int2)(x[3], y[3])};
}

#define TILE \
    tile_at(block, (uint)get_global_id(1) % TILES_ACROSS, (uint)get_global_id(1) / TILES_ACROSS)

// Any position within the transform may be read, as the maps repeat their last entries.
FUNCTION WORK value_at(SOURCE, Block block, global const uint *table, Tile tile, int x, int y,
                     int z) {
    const Voxel voxel = fetch(source, block, (Place){tile.across[x], 0}, (Place){tile.down[y], 0},
                              place(block, 2, z));
    return voxel.outside ? ((global const WORK *)table)[FILL_AT] : to_real(voxel.raw);
}

FUNCTION bool is_wanted(Tile tile, int x, int y) {
    return x >= tile.wanted_from.x && x < tile.wanted_to.x && y >= tile.wanted_from.y &&
           y < tile.wanted_to.y;
}

FUNCTION void store_in(Block block, Tile tile, int x, int y, int z, WORK sum) {
    store(block, (int3)(x + tile.shift.x, y + tile.shift.y, z), encode(sum));
}

// Magnitudes sort as their bits do, with NaN past infinity.
FUNCTION WORK_BITS magnitude(WORK value) {
    return AS(WORK_BITS, value) << 1 >> 1;
}

#define MANTISSA (REAL_WIDTH == 64 ? 52 : 23)
#define INFINITY_BITS AS(WORK_BITS, (WORK)INFINITY)
#define EXPONENTS ((int)(HUGE_BITS >> MANTISSA) + 1)
#define NO_MARKER (~(WORK_BITS)0)

// The kinds of special value. A NaN counts as both infinities. REAL_INFINITY is a flag without a
// mask.
enum { PLUS_INFINITY, MINUS_INFINITY, MARKER, SPIKE, REAL_INFINITY };

#define PADDED_X (TILE_X + SIZE_X - 1)
#define PADDED_Y (TILE_Y + SIZE_Y - 1)
#define ROW_WORDS ((PADDED_X + 31) / 32 + 1)
#define COLUMN_WORDS (PADDED_Y / 32 + 1)
#define MASKS_AT (CLASSIFIED_WORDS - 7 * PADDED_Y * ROW_WORDS)

// One of the SEGMENTS parts of a column. Each peak comes with the number of values near it.
typedef struct {
    WORK_BITS top, peak, huge_peak;
    ushort count, huge_count;
} Line;

typedef struct {
    // The greatest magnitude that is ordinary, and the marker.
    WORK_BITS limit, marker;
    // The marker of the planes under the windows of this output plane, if they have just one.
    WORK_BITS window_marker;
    // A bit for each kind of special value in this plane, and in the planes under this output
    // plane's windows.
    uint kinds, window_kinds;
    uint is_ordinary;
    Line lines[SEGMENTS * PADDED_X];
    // `spiked_rows` has a bit for each row with a spike. `masked_rows` has a bit for each word of
    // each row with any other special value.
    uint spiked_rows[COLUMN_WORDS], masked_rows[ROW_WORDS][COLUMN_WORDS];
} ClassifiedPlane;

// Seven masks follow a ClassifiedPlane. The first four have a bit for each voxel of one kind. The
// other three have a bit for each output whose window holds a voxel of one of the first three
// kinds.
#define MASK(classified, kind, y, word) \
    ((global uint *)(classified))[MASKS_AT + ((kind) * PADDED_Y + (y)) * ROW_WORDS + (word)]
#define REACHED(classified, kind, y, word) MASK(classified, 4 + (kind), y, word)

#define PLANE_NUMBER(plane) ((uint)get_global_id(1) * (OUTPUTS.z + SIZE_Z - 1) + (uint)(plane))
#define CLASSIFIED(z) ((global ClassifiedPlane *)((global uint *)second_values + PLANE_NUMBER(z) * CLASSIFIED_WORDS))
#define LATER(classified, planes) \
    ((global const ClassifiedPlane *)((global const uint *)(classified) + (planes) * CLASSIFIED_WORDS))

// The copies that a border makes of its edge do not make a value common.
FUNCTION bool repeats(global const int *map, int at) {
    return at > 0 && map[at] >= 0 && map[at] == map[at - 1];
}

GROUPED find_peaks(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const Tile tile = TILE;
    const int index = get_global_id(0), x = index % PADDED_X, z = get_global_id(2);
    if (index >= SEGMENTS * PADDED_X) return;
    const int segment = index / PADDED_X, first = segment * tile.padded.y / SEGMENTS;
    const bool is_skipped = x >= tile.padded.x || repeats(tile.across, x);
    const int end = is_skipped ? 0 : (segment + 1) * tile.padded.y / SEGMENTS;
    const WORK_BITS near = (WORK_BITS)3 << MANTISSA;
    WORK_BITS top = 0, peak = 0, huge_peak = 0;
    uint count = 0, huge_count = 0;
    _Pragma("unroll 8") for (int y = first; y < end; y++) {
        const WORK_BITS bits = magnitude(value_at(source, block, table, tile, x, y, z));
        const bool counts = !REPEATS_EDGES || !repeats(tile.down, y);
        const bool is_huge = MAY_BE_HUGE && bits > HUGE_BITS;
        top = max(top, bits);
        if (!is_huge) {
            count = (bits > peak + near ? 0 : count) + (counts && bits + near >= peak);
            peak = max(peak, bits);
        } else if (bits < INFINITY_BITS && bits >= huge_peak) {
            huge_count = (bits > huge_peak ? 0 : huge_count) + counts;
            huge_peak = bits;
        }
    }
    CLASSIFIED(z)->lines[index] = (Line){top, peak, huge_peak, count, huge_count};
}

// Sets the limit and the marker of a plane, and flags the block if any voxel is not ordinary.
GROUPED find_limits(STEP_PARAMETERS) {
    local uint counts[EXPONENTS], greatest;
    local WORK_BITS found[GROUP][2];
    const Block block = BLOCK;
    const uint item = get_local_id(0), lone = LONE + 2 * TILE.padded.x / LINES_PER_LONE;
    global ClassifiedPlane *classified = CLASSIFIED(get_global_id(2));
    for (int i = item; i < EXPONENTS; i += GROUP) counts[i] = 0;
    for (int i = item; i < COLUMN_WORDS; i += GROUP) {
        classified->spiked_rows[i] = 0;
        for (int word = 0; word < ROW_WORDS; word++) classified->masked_rows[word][i] = 0;
    }
    if (item == 0) greatest = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    WORK_BITS top = 0, marker = 0;
    for (int i = item; i < SEGMENTS * PADDED_X; i += GROUP) {
        const Line line = classified->lines[i];
        top = max(top, line.top);
        atomic_add(&counts[line.peak >> MANTISSA], line.count);
        atomic_max(&greatest, (uint)(line.peak >> MANTISSA));
        uint equal = 0;
        for (int j = 0; j < SEGMENTS * PADDED_X && line.huge_count > 0 && equal <= lone; j++) {
            global const Line *other = &classified->lines[(i + j) % (SEGMENTS * PADDED_X)];
            if (other->huge_peak == line.huge_peak) equal += other->huge_count;
        }
        if (equal > lone) marker = max(marker, line.huge_peak);
    }
    found[item][0] = top, found[item][1] = marker;
    for (uint rest = GROUP / 2; rest > 0; rest /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 2 && item < rest; k++)
            found[item][k] = max(found[item][k], found[item + rest][k]);
    }
    if (item > 0) return;
    top = found[0][0], marker = found[0][1];
    uint common = greatest;
    for (uint reached = counts[common]; reached <= lone && common > 0;) reached += counts[--common];
    const WORK_BITS limit =
        min(((WORK_BITS)common << MANTISSA) + HEADROOM_BITS, (WORK_BITS)HUGE_BITS);
    classified->limit = limit, classified->marker = marker ? marker : NO_MARKER;
    classified->kinds = 0, classified->is_ordinary = top <= limit;
    if (top > limit) atomic_or(&HAS_INVALID, 1 << (marker ? MARKER : SPIKE));
    const uint exponent = min(greatest, (uint)(limit >> MANTISSA));
    atomic_max(counters + COUNT_FFT_PEAK, exponent + (REAL_WIDTH == 64 ? 0 : 1023 - 127));
}

// Each work item writes one word of each mask.
GROUPED mark(STEP_PARAMETERS) {
    // The item is an int, as clang 15 for AMD crashes on the remainder of a size_t by 2.
    const int item = get_global_id(0), word = item % ROW_WORDS, y = item / ROW_WORDS, z = get_global_id(2);
    if (!HAS_INVALID || y >= PADDED_Y) return;
    const Block block = BLOCK;
    const Tile tile = TILE;
    global ClassifiedPlane *classified = CLASSIFIED(z);
    const WORK_BITS limit = classified->limit, marker = classified->marker;
    const int count =
        classified->is_ordinary || y >= tile.padded.y ? 0 : min(32, tile.padded.x - 32 * word);
    uint words[4] = {0, 0, 0, 0}, kinds = 0;
    _Pragma("unroll 4") for (int bit = 0; bit < count; bit++) {
        const WORK value = value_at(source, block, table, tile, 32 * word + bit, y, z);
        const WORK_BITS bits = magnitude(value);
        words[PLUS_INFINITY] |= (uint)(bits > INFINITY_BITS || value == INFINITY) << bit;
        words[MINUS_INFINITY] |= (uint)(bits > INFINITY_BITS || value == -INFINITY) << bit;
        words[MARKER] |= (uint)(bits == marker) << bit;
        words[SPIKE] |= (uint)(bits > limit && bits < INFINITY_BITS && bits != marker) << bit;
    }
    UNROLL for (int kind = 0; kind < 4; kind++) {
        MASK(classified, kind, y, word) = words[kind];
        kinds |= (uint)(words[kind] != 0) << kind;
    }
    kinds |= (uint)(words[PLUS_INFINITY] != words[MINUS_INFINITY]) << REAL_INFINITY;
    if (words[SPIKE]) atomic_or(&classified->spiked_rows[y / 32], 1u << y % 32);
    if (kinds & ~(1u << SPIKE)) atomic_or(&classified->masked_rows[word][y / 32], 1u << y % 32);
    if (kinds) atomic_or(&classified->kinds, kinds);
}

// The bits of word `word` of a row that lie from `first` up to `end`. There must be at least one.
FUNCTION uint between(int word, int first, int end) {
    return ~0u << max(first - 32 * word, 0) & ~0u >> max(32 * word + 32 - end, 0);
}

#define EACH_BIT(at, first, end, bits)                                    \
    for (int at##_word = (first) / 32; 32 * at##_word < (end); at##_word++) \
        for (uint rest = (bits) & between(at##_word, first, end), at; rest && (at = 32 * at##_word + 31 - clz(rest & -rest), 1); rest &= rest - 1)

// The outputs that these bits reach through a run: bit b reaches b + shift and the `length - 1`
// outputs before that.
FUNCTION uint widened(uint bits, int shift, int length) {
    if (shift <= -32 || shift >= length + 31) return 0;
    // Where the run bridges every gap between the bits, only the first and the last matter.
    if (length >= 32 || ((bits + (bits & -bits)) & bits) == 0) {
        const int from = 32 - (int)clz(bits & -bits) + shift - length;
        const int to = 32 - (int)clz(bits) + shift;
        return (1ul << clamp(to, 0, 32)) - (1ul << clamp(from, 0, 32));
    }
    ulong wide = (ulong)bits << 32;
    for (int covered = 1; covered < length; covered += min(covered, length - covered)) {
        wide |= wide >> min(covered, length - covered);
    }
    return shift <= 32 ? wide >> (32 - shift) : wide << (shift - 32);
}

// Sets the bits of the outputs that have a voxel of a `kind` under one of the runs. `runs` starts
// with the index of the first run of each row of the kernel, and the index of the end. A run is a
// start and a length.
FUNCTION uint dilated(uint reached, global const ClassifiedPlane *classified, int kind, int y, int word,
                      global const uint *runs) {
    NO_UNROLL for (int z = 0; z < SIZE_Z; z++) {
        global const ClassifiedPlane *plane = LATER(classified, z);
        if (!(plane->kinds & 1 << kind)) continue;
        NO_UNROLL for (int further = 0; 32 * further < SIZE_X + 31; further++) {
            EACH_BIT(row, y, y + SIZE_Y, plane->masked_rows[word + further][row_word]) {
                const uint bits = MASK(plane, kind, row, word + further);
                global const uint *first = runs + z * SIZE_Y + row - y;
                for (uint run = first[0]; bits && run < first[1]; run++) {
                    reached |= widened(bits, 32 * further - (int)(runs[run] & 255), runs[run] >> 8);
                }
                if (reached == ~0u) return reached;
            }
        }
    }
    return reached;
}

// Each work item writes one word of each dilated mask.
GROUPED dilate(STEP_PARAMETERS) {
    // Neighbouring work items take neighbouring rows, as those have about the same to do.
    const int y = get_global_id(0) % TILE_Y, word = get_global_id(0) / TILE_Y;
    if (!HAS_INVALID || 32 * word >= TILE_X) return;
    global ClassifiedPlane *classified = CLASSIFIED(get_global_id(2));
    uint kinds = 0;
    WORK_BITS least = NO_MARKER, greatest = 0;
    for (int z = 0; z < SIZE_Z; z++) {
        const WORK_BITS marker = LATER(classified, z)->marker;
        kinds |= LATER(classified, z)->kinds;
        if (marker != NO_MARKER) least = min(least, marker), greatest = max(greatest, marker);
    }
    if (get_global_id(0) == 0) classified->window_kinds = kinds, classified->window_marker = least == greatest ? least : NO_MARKER;

    // The bits past the row's outputs are set, so that a full word is all ones.
    const uint past = 32 * word + 32 > TILE_X ? ~0u << TILE_X % 32 : 0;
    uint plus = past, minus = past, marked = past;
#define DILATE(reached, kind, runs) reached = dilated(reached, classified, kind, y, word, table + runs)
    if (MAY_BE_HUGE && (kinds & 1 << REAL_INFINITY)) {
        NO_UNROLL for (int kind = PLUS_INFINITY; kind <= MINUS_INFINITY; kind++) {
            DILATE(plus, kind, (kind == PLUS_INFINITY ? POSITIVE_AT : NEGATIVE_AT));
            DILATE(minus, kind, (kind == PLUS_INFINITY ? NEGATIVE_AT : POSITIVE_AT));
        }
    } else if (MAY_BE_HUGE && (kinds & 1 << PLUS_INFINITY)) {
        minus = DILATE(plus, PLUS_INFINITY, NONZERO_AT);
    }
    if (MAY_BE_HUGE && least == greatest) DILATE(marked, MARKER, NONZERO_AT);
    REACHED(classified, PLUS_INFINITY, y, word) = plus;
    REACHED(classified, MINUS_INFINITY, y, word) = minus;
    REACHED(classified, MARKER, y, word) = marked;
}

// Adds the direct sums over the spikes in the windows of SPECIAL_ROWS outputs, from `at` down.
// `classified` is the first plane under those windows.
FUNCTION void sum_spikes(SOURCE, Block block, global const uint *table, Tile tile, global const ClassifiedPlane *classified, bool takes_markers, int3 at, WORK *sums) {
    const int end = min(at.y + SPECIAL_ROWS + SIZE_Y - 1, PADDED_Y);
    for (int z = 0; z < SIZE_Z; z++) {
        global const ClassifiedPlane *plane = LATER(classified, z);
        const uint markers = takes_markers && plane->marker != NO_MARKER ? ~0u : 0;
        if (!markers && !(plane->kinds & 1 << SPIKE)) continue;
        global const WORK *weights = (global const WORK *)table + WEIGHTS_AT + z * SIZE_Y * SIZE_X;
        // Each row and each plane is summed apart, which keeps the rounding error small.
        WORK plane_sums[SPECIAL_ROWS], row_sums[SPECIAL_ROWS];
        bool plane_has_any = false;
        UNROLL for (int i = 0; i < SPECIAL_ROWS; i++) plane_sums[i] = row_sums[i] = 0;
        EACH_BIT(y, at.y, end, plane->spiked_rows[y_word] | markers) {
            bool row_has_any = false;
            EACH_BIT(x, at.x, at.x + SIZE_X, MASK(plane, SPIKE, y, x_word) | (MASK(plane, MARKER, y, x_word) & markers)) {
                const WORK value = value_at(source, block, table, tile, x, y, at.z + z);
                UNROLL for (int i = 0; i < SPECIAL_ROWS; i++) {
                    const uint row = y - at.y - i;
                    if (row < SIZE_Y) row_sums[i] = fma(value, weights[row * SIZE_X + x - at.x], row_sums[i]);
                }
                row_has_any = plane_has_any = true;
            }
            if (row_has_any) UNROLL for (int i = 0; i < SPECIAL_ROWS; i++) plane_sums[i] += row_sums[i], row_sums[i] = 0;
        }
        if (plane_has_any) UNROLL for (int i = 0; i < SPECIAL_ROWS; i++) sums[i] += plane_sums[i];
    }
}
