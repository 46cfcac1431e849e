// The sweep for any footprint. A work item counts with bit-sliced counters: each word is one binary
// digit of 32 counters, which carry-save adders raise. A counter starts at its inverted rank, so it
// overflows at the answer.
//
// The walk starts a little before the tile's least answer, which a trial walk over a sample of the
// list estimates. The voxels before the start are counted along the window's runs.
//
// Equal rows of the window share a pattern. The rows' pattern numbers are laid out as the rows of a
// padded tile, with the empty pattern 0 all around.
//
// The host defines, besides what walk.cl needs:
//   DIGITS        the binary digits of a counter
//   SAMPLING      the trial sees one voxel in this many; 1 for no trial
//   NUMBER        the type of a pattern's number
//   NUMBERS_AT    the numbers' index in the table
//   PATTERNS      how many patterns there are
//   HOLDERS_AT    the index of a word for each padded column and pattern, with a bit for each output
//                 whose window holds that column
//   CACHED_WORDS  how much of the table, from NUMBERS_AT on, is copied to local memory

#define CHUNK_DIGITS 5
#define CHUNK (1 << CHUNK_DIGITS)
#define COLUMN_BITS 9
#define ROW_OF(y, z) (((z) + TILE_Z - 1) * PADDED_Y + (y) + TILE_Y - 1)
// A voxel is packed as its row in the padded tile, with its column in the low bits. The column
// PADDING lies in no window.
#define PADDING (LINE + SIZE_X - 1)

#if CACHED_WORDS > 0
#define NUMBERS_SPACE local
#define NUMBERS (local const NUMBER *)cache
#else
#define NUMBERS_SPACE global
#define NUMBERS (global const NUMBER *)(table + NUMBERS_AT)
#endif
#if CACHED_WORDS > HOLDERS_AT - NUMBERS_AT
#define HOLDERS_SPACE local
#define HOLDERS cache + HOLDERS_AT - NUMBERS_AT
#else
#define HOLDERS_SPACE global
#define HOLDERS table + HOLDERS_AT
#endif

typedef struct {
    // This pointer is already offset for the work item's row.
    NUMBERS_SPACE const NUMBER *numbers;
    HOLDERS_SPACE const uint *holders;
} Patterns;

// A bit for each output whose window holds the voxel.
FUNCTION uint holders(Patterns patterns, uint voxel) {
    return patterns.holders[voxel % (1 << COLUMN_BITS) * PATTERNS + patterns.numbers[voxel >> COLUMN_BITS]];
}

FUNCTION uint place_of(Tile tile, uint voxel) {
    const uint row = voxel >> COLUMN_BITS;
    return place_in(tile.box, (int3)(voxel % (1 << COLUMN_BITS), row % PADDED_Y, row / PADDED_Y));
}

// Turns a batch of positions into whole chunks of voxels.
FUNCTION int next_chunks(Tile tile, global const uint *table, int stride, int *cursor, local uint *batch, local Shared *shared) {
    const int held = next_batch(tile, table, stride, cursor, batch, shared), chunks = (held + CHUNK - 1) / CHUNK;
    EACH(i, chunks * CHUNK) {
        const int3 at = coordinates(batch[i]);
        batch[i] = i < held ? (at.z * PADDED_Y + at.y) << COLUMN_BITS | at.x : PADDING;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return chunks;
}

// Counts a chunk of voxels, and returns a bit for each counter that overflows.
FUNCTION uint count_chunk(Patterns patterns, local const uint4 *chunk, uint *digits) {
    uint waiting[CHUNK_DIGITS], carry;
    UNROLL for (int i = 0; i < CHUNK / 4; i++) {
        const uint4 four = chunk[i];
        const uint first = add_two(&digits[0], holders(patterns, four.x), holders(patterns, four.y));
        carry = add_two(&digits[1], first, add_two(&digits[0], holders(patterns, four.z), holders(patterns, four.w)));
        // A tree of adders: each digit keeps one carry until a second arrives, then adds both.
        UNROLL for (int digit = 2; digit < CHUNK_DIGITS; digit++) {
            const int turn = i % (2 << (digit - 2)) + 1;
            if (turn == 1 << (digit - 2)) waiting[digit] = carry;
            if (turn == 2 << (digit - 2)) carry = add_two(&digits[digit], waiting[digit], carry);
        }
    }
    UNROLL for (int digit = CHUNK_DIGITS; digit < DIGITS; digit++) carry = add_two(&digits[digit], carry, 0);
    return carry;
}

FUNCTION void start_counter(uint *digits, int x, uint rank) {
    UNROLL for (int digit = 0; digit < DIGITS; digit++) digits[digit] |= (~rank >> digit & 1) << x;
}

// Walks back through a chunk, to the voxel of output x's window that has `after` others after it.
FUNCTION uint voxel_before(Patterns patterns, local const uint4 *chunk, int x, int after) {
    uint answer = 0;
    NO_UNROLL for (int i = CHUNK / 4 - 1; i >= 0; i--) {
        const uint4 four = chunk[i];
        const uint voxels[4] = {four.w, four.z, four.y, four.x};
        UNROLL for (int j = 0; j < 4; j++) {
            answer = after >= 0 ? voxels[j] : answer;
            after -= holders(patterns, voxels[j]) >> x & 1;
        }
    }
    return answer;
}

// Walks from `cursor` until each `open` output has its answer. A trial has a `stride` above 1, and
// stops at the first chunk in which any counter overflows. It returns the place of that chunk's
// first voxel, or NO_ANSWER.
FUNCTION uint walk(Tile tile, global const uint *table, Patterns patterns, int stride, int cursor, uint *digits, uint open,
                   int pick, local uint4 *batch, local Shared *shared, local int *first_passed) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) *first_passed = BATCH;
    while (sum_over_group(open != 0, shared->sums, GROUP_SIZE).y && *first_passed == BATCH && cursor * stride < tile.brick.voxels) {
        const int chunks = next_chunks(tile, table, stride, &cursor, (local uint *)batch, shared);
        // The start of an answer's chunk, plus the number of the window's voxels that follow it there.
        ushort found[LINE];
        const uint was_open = open;
        NO_UNROLL for (int chunk = 0; chunk < chunks && open; chunk++) {
            const uint passed = count_chunk(patterns, batch + chunk * CHUNK / 4, digits);
            if (stride > 1 && passed & open) {
                atomic_min(first_passed, chunk * CHUNK);
                break;
            }
            for (uint rest = passed & open; rest; rest &= rest - 1) {
                const int x = lowest_bit(rest);
                uint after = 0;
                UNROLL for (int digit = 0; digit < CHUNK_DIGITS; digit++) after |= (digits[digit] >> x & 1) << digit;
                found[x] = chunk * CHUNK | after;
            }
            open &= ~passed;
        }
        for (uint rest = was_open & ~open; rest; rest &= rest - 1) {
            const int x = lowest_bit(rest);
            const uint voxel = voxel_before(patterns, batch + found[x] / CHUNK * (CHUNK / 4), x, found[x] % CHUNK);
            set_answer(tile, output_of(get_local_id(0), x), pick, place_of(tile, voxel));
        }
    }
    return *first_passed < BATCH ? place_of(tile, ((local const uint *)batch)[*first_passed]) : NO_ANSWER;
}

// A trial aims four standard deviations below the rank that is expected in its sample, so that it
// very probably stops before all answers.
FUNCTION int trial_rank(int rank) {
    const float expected = rank * (1.0f / SAMPLING);
    return max((int)(expected - 4 * sqrt(expected)), 0);
}

// The start of the stretch of the list that holds the voxel at `place`.
FUNCTION int stretch_of(Tile tile, global const WORK *keys, uint place) {
    int low = 0, high = (tile.brick.voxels - 1) / STRETCH;
    while (low < high) {
        const int middle = (low + high + 1) / 2;
        const uint other = place_in(tile.brick.box, coordinates(tile.list[middle * STRETCH]));
        if (keys[other] < keys[place] || (keys[other] == keys[place] && other <= place)) low = middle;
        else high = middle - 1;
    }
    return low * STRETCH;
}

kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void sweep_footprints(STEP_PARAMETERS) {
    local uint4 batch[(BATCH > MARK_WORDS ? BATCH : MARK_WORDS + 3) / 4];
    local uint cache[CACHED_WORDS + 1];
    local Shared shared;
    local int first_passed;
    const Tile tile = own_tile(second_values, second_validity, BLOCK_LAYOUT);
    const int3 own = output_of(get_local_id(0), 0);
    EACH(i, CACHED_WORDS) cache[i] = table[NUMBERS_AT + i];
    const Patterns patterns = {NUMBERS + ROW_OF(-own.y, -own.z), HOLDERS};
    int valid[LINE];
    const uint open = open_outputs(tile, table, first_validity, HAS_INVALID, (local uint *)batch, &shared, valid);

    NO_UNROLL for (int pick = 0; pick < PICKS; pick++) {
        int ranks[LINE], skipped[LINE], start = 0;
        NO_UNROLL for (int x = 0; x < LINE; x++) ranks[x] = rank_among(table, valid[x], pick);
        // Both walks are turns of one loop, so that their code is compiled once.
        NO_UNROLL for (int is_trial = SAMPLING > 1; is_trial >= 0; is_trial--) {
            uint digits[DIGITS] = {0};
            NO_UNROLL for (int x = 0; x < LINE; x++) start_counter(digits, x, is_trial ? trial_rank(ranks[x]) : ranks[x] - (start ? skipped[x] : 0));
            const uint estimate = walk(tile, table, patterns, is_trial ? SAMPLING : 1, start, digits, open, pick, batch, &shared, &first_passed);
            if (!is_trial) break;
            if (estimate != NO_ANSWER) start = stretch_of(tile, first_values, estimate);
            const uint place = place_in(tile.brick.box, coordinates(tile.list[start]));
            count_marked(tile, table, first_values, first_values[place], place, (local uint *)batch, &shared, skipped);
            bool is_late = false;
            NO_UNROLL for (int x = 0; x < LINE; x++) is_late |= open >> x & 1 && skipped[x] > ranks[x];
            if (sum_over_group(is_late, shared.sums, GROUP_SIZE).y) start = 0;
        }
    }
}
