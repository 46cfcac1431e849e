// Selection in large windows by a sorted sweep. It walks the list that tile_sort.cl made, in
// ascending order, and counts for each output the voxels that lie in its window. The voxel at which
// the count passes the rank is the answer.
//
// A work item computes a row of outputs with bit-sliced counters: each word is one binary digit of
// 32 counters, which carry-save adders raise. A counter starts at its inverted rank, so it
// overflows at the answer.
//
// A pattern is a row of the window as a bit mask, with its first cell in the top bit. Patterns are
// laid out as the rows of a padded tile, with empty ones all around.
//
// The host defines, besides what selection.cl and tile_sort.cl need:
//   PATTERNS     the number of patterns
//   PATTERNS_AT  their index in the table
//   DIGITS       the binary digits of a counter

#define CHUNK_DIGITS 6
#define PATTERN_OF(y, z) (((z) + TILE_Z - 1) * PADDED_Y + (y) + TILE_Y - 1)

// A bit for each output whose window holds the voxel. `patterns` is offset for the item's row.
FUNCTION uint holders(local const uint *patterns, uint position) {
    const ulong pattern = *(local const uint *)((local const uchar *)patterns + (position >> (ROW_SHIFT - 2)));
    return pattern << position % (1 << COLUMN_BITS) >> 32;
}

// A carry-save adder: adds two bits to a digit, and returns the carry.
FUNCTION uint add_two(uint *digit, uint a, uint b) {
    const uint c = *digit;
    *digit = a ^ b ^ c;
    return (a & b) | (c & (a | b));
}

// Counts a chunk of voxels, and returns the carry out of the lowest CHUNK_DIGITS digits.
FUNCTION uint count_chunk(local const uint *patterns, global const uint4 *chunk, uint *digits) {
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
    return carry;
}

// Finds the chunk in which the counter of each `open` output overflows. found[x] is the start of
// that chunk plus the number of the window's voxels that follow the answer in it.
FUNCTION void walk(local const uint *patterns, global const uint *list, uint *digits, uint open, uint *found) {
    NO_UNROLL for (uint start = 0; open; start += CHUNK) {
        uint carry = count_chunk(patterns, (global const uint4 *)(list + start), digits);
        UNROLL for (int digit = CHUNK_DIGITS; digit < DIGITS; digit++) {
            digits[digit] ^= carry;
            carry &= ~digits[digit];
        }
        for (uint reached = carry & open; reached; reached &= reached - 1) {
            const int x = popcount(~reached & (reached - 1));
            uint after = 0;
            UNROLL for (int digit = 0; digit < CHUNK_DIGITS; digit++) after |= (digits[digit] >> x & 1) << digit;
            found[x] = start | after;
        }
        open &= ~carry;
    }
}

// Walks back through the chunk that `walk` found, to the answer of output x.
FUNCTION uint answer_position(local const uint *patterns, global const uint *list, int x, uint found) {
    global const uint4 *chunk = (global const uint4 *)(list + found / CHUNK * CHUNK);
    int after = found % CHUNK;
    uint answer = 0;
    for (int i = CHUNK / 4 - 1; i >= 0; i--) {
        const uint4 four = chunk[i];
        const uint positions[4] = {four.w, four.z, four.y, four.x};
        UNROLL for (int j = 0; j < 4; j++) {
            answer = after >= 0 ? positions[j] : answer;
            after -= holders(patterns, positions[j]) >> x & 1;
        }
    }
    return answer;
}

// How many voxels of each output's window are of a `kind`.
FUNCTION void count_kind(Tile tile, global const WORK *validity, int kind, local const uint *patterns, local ulong *rows, int own_row, int *counts) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_TURN(row, PADDED_Y * PADDED_Z) {
        const int width = row % PADDED_Y < tile.padded.y && row / PADDED_Y < tile.padded.z ? tile.padded.x : 0;
        global const WORK *from = validity + (width ? place_of(tile, position_of(0, row, 0)) : 0);
        ulong bits = 0;
        for (int x = 0; x < width; x++) bits |= (ulong)(from[x] == kind) << (63 - x);
        if (row < PADDED_Y * PADDED_Z) rows[row] = bits;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    int sums[TILE_X] = {0};
    NO_UNROLL for (int i = 0; i < SIZE_Y * SIZE_Z; i++) {
        const int y = i % SIZE_Y, z = i / SIZE_Y;
        const ulong bits = rows[own_row + z * PADDED_Y + y];
        if (!bits) continue;
        UNROLL for (int x = 0; x < TILE_X; x++) sums[x] += popcount((uint)(bits << x >> 32) & patterns[PATTERN_OF(y, z)]);
    }
    UNROLL for (int x = 0; x < TILE_X; x++) counts[x] = sums[x];
}

kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void select_by_sweep(STEP_PARAMETERS) {
    const Block block = BLOCK;
    local uint all_patterns[PATTERNS];
    local ulong rows[NEEDS_VALIDITY ? PADDED_Y * PADDED_Z : 1];
    const Tile tile = own_tile(OUTPUTS, ROW_PITCH, PLANE_PITCH);
    global const uint *list = (global const uint *)second_values + tile.list;
    const int y = get_local_id(0) % TILE_Y, z = get_local_id(0) / TILE_Y;
    EACH_TURN(i, PATTERNS) if (i < PATTERNS) all_patterns[i] = table[PATTERNS_AT + i];
    barrier(CLK_LOCAL_MEM_FENCE);

    int omitted[TILE_X] = {0}, propagated[TILE_X] = {0};
    if (MAY_OMIT && HAS_INVALID) count_kind(tile, first_validity, OMITTED, all_patterns, rows, z * PADDED_Y + y, omitted);
    if (PROPAGATES_NAN && HAS_INVALID) count_kind(tile, first_validity, PROPAGATED, all_patterns, rows, z * PADDED_Y + y, propagated);

    const int3 first = tile.origin + (int3)(0, y, z);
    const int outputs = is_output(block, first) ? tile.padded.x - (SIZE_X - 1) : 0;
    local const uint *patterns = all_patterns + PATTERN_OF(-y, -z);
    uint found[PICKS][TILE_X];
    NO_UNROLL for (int pick = 0; pick < PICKS; pick++) {
        uint digits[DIGITS] = {0}, open = 0;
        NO_UNROLL for (int x = 0; x < outputs; x++) {
            const uint rank = rank_among(table, TAPS - omitted[x], pick);
            UNROLL for (int digit = 0; digit < DIGITS; digit++) digits[digit] |= (~rank >> digit & 1) << x;
            open |= 1u << x;
        }
        walk(patterns, list, digits, open, found[pick]);
    }
    NO_UNROLL for (int x = 0; x < outputs; x++) {
        Word answers[PICKS];
        for (int pick = 0; pick < PICKS; pick++) {
            answers[pick] = from_key(first_values[place_of(tile, answer_position(patterns, list, x, found[pick][x]))]);
        }
        finish_selection(source, block, first + (int3)(x, 0, 0), omitted[x] < TAPS && !propagated[x], answers);
    }
}
