// What the two sweeps share. A group computes a tile, with a work item for each row of LINE outputs.
// It walks up its brick's sorted list, a batch at a time, and counts for each output the voxels that
// lie in its window. The voxel at which the count passes the rank is the answer. Its place in the
// padded block is left in `second_validity`, for finish_answers.
//
// The host defines, besides what selection.cl and bricks.cl need:
//   TILE_Y, _Z   the rows of a tile
//   BATCH        the most voxels of a batch
//   IS_BOX       the window is a box
//   REACHES_AT   for other windows, the index in the table of the columns that the tile's windows
//                reach in each of its padded rows: the first, and above bit 16 how many
//   RUNS_AT      the index of a list with the index of each plane's first run, and of their end.
//                A run is three coordinates: start, end and row. Empty runs pad planes to fours
//   RUN_DIGITS   the binary digits of twice the number of runs

#define LINE 32
#define TILE ((int3)(LINE, TILE_Y, TILE_Z))
#define GROUP_SIZE (TILE_Y * TILE_Z)
#define PADDED_Y (TILE_Y + SIZE_Y - 1)
#define EACH(index, count) SHARE(index, count, GROUP_SIZE)
#define NO_ANSWER 0xffffffffu

typedef struct {
    Box box;
    Brick brick;
    global const uint *list;
    global uint *answers;
    int3 origin, outputs;
    // The position of the tile's corner in the brick.
    uint position;
} Tile;

FUNCTION Tile own_tile(global const WORK *lists, global WORK *answers, BlockLayout layout) {
    const int3 origin = (int3)(GROUP_ID(0, GROUP_SIZE), get_global_id(1), get_global_id(2)) * TILE;
    const Brick brick = brick_at(origin / BRICK, layout);
    return (Tile){box_at(origin, TILE, layout), brick, (global const uint *)lists + brick.list,
                  (global uint *)answers, origin, layout.outputs, position_of(origin % BRICK)};
}

FUNCTION int3 output_of(int item, int x) { return (int3)(x, item % TILE_Y, item / TILE_Y); }

FUNCTION uint answer_index(int3 at, int3 outputs, int pick) { return ((pick * outputs.z + at.z) * outputs.y + at.y) * outputs.x + at.x; }

FUNCTION void set_answer(Tile tile, int3 output, int pick, uint place) {
    tile.answers[answer_index(tile.origin + output, tile.outputs, pick)] = place;
}

FUNCTION int lowest_bit(uint bits) { return popcount(~bits & (bits - 1)); }

// A carry-save adder: adds two bits to a digit, and returns the carry.
FUNCTION uint add_two(uint *digit, uint a, uint b) {
    const uint c = *digit;
    *digit = a ^ b ^ c;
    return (a & b) | (c & (a | b));
}

typedef struct {
    int sums[SUMS_LENGTH(GROUP_SIZE)], cursor, held;
} Shared;

// Fills `batch` with the positions in the tile of its next voxels, and returns how many there are.
// It sees only every `stride`th voxel of the list, and `cursor` counts those.
FUNCTION int next_batch(Tile tile, global const uint *table, int stride, int *cursor, local uint *batch, local Shared *shared) {
    // The last stretch may read arbitrary bits past the list's end. They must not be taken for a
    // position in the tile.
    const uint spare_bits = ~position_of((int3)(511)), last = position_of(tile.box.padded - 1) + tile.position;
    const int listed = (tile.brick.voxels + stride - 1) / stride;
    int held = 0;
    for (; *cursor < listed && held <= BATCH; *cursor += GROUP_SIZE * STRETCH) {
        const int first = *cursor + get_local_id(0) * STRETCH;
        uint positions[STRETCH], kept = 0;
        if (first < listed) {
            UNROLL for (int i = 0; i < STRETCH; i += 4) {
                if (stride > 1) {
                    UNROLL for (int j = i; j < i + 4; j++) positions[j] = tile.list[min(first + j, listed - 1) * stride];
                } else {
                    const uint4 four = *(global const uint4 *)(tile.list + first + i);
                    positions[i] = four.x, positions[i + 1] = four.y, positions[i + 2] = four.z, positions[i + 3] = four.w;
                }
            }
            UNROLL for (int i = 0; i < STRETCH; i++) {
                // A coordinate that is outside borrows from its spare bit.
                const uint above = last - positions[i];
                positions[i] -= tile.position;
                bool is_inside = !((positions[i] | above) & spare_bits);
#if !IS_BOX
                const int3 at = coordinates(is_inside ? positions[i] : 0);
                const uint reach = table[REACHES_AT + at.z * PADDED_Y + at.y];
                is_inside &= at.x - (reach & 0xffff) < reach >> 16;
#endif
                if (is_inside) kept |= 1 << i;
            }
            kept &= (1 << min(listed - first, STRETCH)) - 1;
        }
        const int2 sum = sum_over_group(popcount(kept), shared->sums, GROUP_SIZE);
        int next = held + sum.x;
        if (next + popcount(kept) <= BATCH) {
            UNROLL for (int i = 0; i < STRETCH; i++) {
                if (kept >> i & 1) batch[next++] = positions[i];
            }
        } else if (next <= BATCH) {
            shared->cursor = first, shared->held = next;
        }
        held += sum.y;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (held > BATCH) *cursor = shared->cursor, held = shared->held;
    return held;
}

// The words of a padded row with a bit for each voxel. There is a spare word, and the number is odd
// to avoid bank conflicts.
#define ROW_WORDS ((SIZE_X / 32 + 2) | 1)
#define MARK_WORDS (PADDED_Y * ROW_WORDS)

// A bit for each of the 32 voxels from `x` on. `before` counts the marks before `x` in its word.
FUNCTION uint marks_from(local const uint *row, int x, int *before) {
    *before = popcount(row[x / 32] & ((1u << x % 32) - 1));
    return upsample(row[x / 32 + 1], row[x / 32]) >> x % 32;
}

// Counts the voxels that equal `value` in each window of the item's row. If a `place` is given, it
// counts instead the voxels that are listed before the voxel at that place. From one output to the
// next only the ends of the runs change, and those changes are summed in bit-sliced counters.
FUNCTION void count_marked(Tile tile, global const uint *table, global const WORK *values, Word value, uint place,
                           local uint *marks, local Shared *shared, int *counts) {
    const int3 own = output_of(get_local_id(0), 0);
    uint digits[RUN_DIGITS] = {0};
    int count = 0, runs = 0;
    NO_UNROLL for (int z = 0; z < tile.box.padded.z; z++) {
        uint seen = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH(byte, 4 * MARK_WORDS) {
            const int3 at = (int3)(byte % (4 * ROW_WORDS) * 8, byte / (4 * ROW_WORDS), z);
            const uint from = place_in(tile.box, at);
            uint bits = 0;
            // The scratch has room for reading past the end of a row.
            if (at.x < tile.box.padded.x && at.y < tile.box.padded.y) {
                UNROLL for (int i = 0; i < 8; i++) {
                    const Word found = values[from + i];
                    bits |= (place == NO_ANSWER ? found == value : found < value || (found == value && from + i < place)) << i;
                }
            }
            ((local uchar *)marks)[byte] = bits;
            seen |= bits;
        }
        const bool has_marks = sum_over_group(seen, shared->sums, GROUP_SIZE).y;
        const int plane = z - own.z;
        const bool has_runs = has_marks && plane >= 0 && plane < SIZE_Z;
        const uint end = has_runs ? table[RUNS_AT + plane + 1] : 0;
        NO_UNROLL for (uint next = has_runs ? table[RUNS_AT + plane] : 0; next < end; next += 4, runs += 4) {
            uint twos[4];
            UNROLL for (int i = 0; i < 4; i++) {
                const int3 run = coordinates(table[next + i]);
                local const uint *row = marks + (own.y + run.z) * ROW_WORDS;
                int before_start, before_end;
                twos[i] = add_two(&digits[0], ~marks_from(row, run.x, &before_start), marks_from(row, run.y, &before_end));
                count += before_end - before_start;
                UNROLL for (int word = 0; word < SIZE_X / 32; word++) {
                    if (word >= run.x / 32 && word < run.y / 32) count += popcount(row[word]);
                }
            }
            const uint four = add_two(&digits[1], twos[0], twos[1]);
            uint carry = add_two(&digits[2], four, add_two(&digits[1], twos[2], twos[3]));
            UNROLL for (int digit = 3; digit < RUN_DIGITS; digit++) carry = add_two(&digits[digit], carry, 0);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (int x = 0; x < LINE; x++) {
        counts[x] = count;
        count -= runs;
        UNROLL for (int digit = 0; digit < RUN_DIGITS; digit++) count += (digits[digit] >> x & 1) << digit;
    }
}

// Counts the valid voxels of each window of the item's row. Returns a bit for each output that has
// an answer, and marks the other outputs with NO_ANSWER.
FUNCTION uint open_outputs(Tile tile, global const uint *table, global const WORK *validity, bool has_invalid,
                           local uint *marks, local Shared *shared, int *valid) {
    const int3 own = output_of(get_local_id(0), 0), left = tile.outputs - tile.origin - own;
    const uint outputs = left.y > 0 && left.z > 0 ? ~0u >> max(LINE - left.x, 0) : 0;
    uint open = outputs;
    NO_UNROLL for (int x = 0; x < LINE; x++) valid[x] = TAPS;
#if NEEDS_VALIDITY
    NO_UNROLL for (int turn = !MAY_OMIT; turn < (has_invalid ? 1 + PROPAGATES_NAN : 0); turn++) {
        int counts[LINE];
        count_marked(tile, table, validity, turn ? PROPAGATED : OMITTED, NO_ANSWER, marks, shared, counts);
        NO_UNROLL for (int x = 0; x < LINE; x++) {
            if (turn ? counts[x] > 0 : counts[x] >= TAPS) open &= ~(1u << x);
            if (!turn && open >> x & 1) valid[x] -= counts[x];
        }
    }
    for (uint rest = outputs & ~open; rest; rest &= rest - 1) set_answer(tile, own + (int3)(lowest_bit(rest), 0, 0), 0, NO_ANSWER);
#endif
    return open;
}

kernel void finish_answers(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (!is_output(block, at)) return;
    global const uint *places = (global const uint *)second_validity;
    const bool has_answer = places[answer_index(at, block.outputs, 0)] != NO_ANSWER;
    Word answers[PICKS];
    for (int pick = 0; pick < PICKS; pick++) {
        answers[pick] = has_answer ? from_key(first_values[places[answer_index(at, block.outputs, pick)]]) : 0;
    }
    finish_selection(source, block, at, has_answer, answers);
}
