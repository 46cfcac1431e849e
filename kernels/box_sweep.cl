// The sweep for boxes. The outputs whose windows hold a voxel are a box too, so a batch is counted
// by marking those boxes' corners and taking running sums along the three axes.
//
// Outputs whose count passes the rank then look inside the batch. Each coordinate of each axis has a
// mask of the voxels in its reach, and a window's voxels are the AND of three masks.

// Up to this many batches share their running sums, while no output can pass its rank within them.
#define LEAP 4
// A word holds the changes of two neighbouring outputs. A spare word in each row avoids bank
// conflicts.
#define CHANGES_PITCH (LINE / 2 + 1)
#define MASKS (LINE + TILE_Y + TILE_Z)
#define MASK_PITCH (BATCH / 32 + 4)
#define ITEM_VOXELS (BATCH / GROUP_SIZE)

FUNCTION void mark_corners(local const uint *batch, int held, local uint *changes) {
    // Most boxes start at the tile's first output, where atomics would have to take turns.
    uint at_first = 0;
    EACH(index, held) {
        const int3 last = coordinates(batch[index]), from = max(last + 1 - BRICK_WINDOW, (int3)(0)), to = last + 1;
        const bool is_first = !(from.x | from.y | from.z);
        at_first += is_first;
        UNROLL for (int corner = 0; corner < 8; corner++) {
            const int3 at = (int3)(corner & 1 ? to.x : from.x, corner & 2 ? to.y : from.y, corner & 4 ? to.z : from.z);
            const bool is_outside = (corner & 1 && at.x >= LINE) || (corner & 2 && at.y >= TILE_Y) || (corner & 4 && at.z >= TILE_Z);
            if (corner ? is_outside : is_first) continue;
            const uint sign = (corner ^ corner >> 1 ^ corner >> 2) & 1 ? ~0u : 1;
            atomic_add(&changes[(at.z * TILE_Y + at.y) * CHANGES_PITCH + (at.x >> 1)], sign << 16 * (at.x & 1));
        }
    }
    if (at_first) atomic_add(changes, at_first);
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Running sums over `length` rows that are `step` apart, for lines of rows that start `pitch` apart.
FUNCTION void sum_rows(local uint *changes, int length, int step, int pitch) {
    EACH(line, length > 1 ? GROUP_SIZE / length * LINE / 2 : 0) {
        local uint *words = changes + line / (LINE / 2) * pitch * CHANGES_PITCH + line % (LINE / 2);
        uint sum = words[0];
        UNROLL for (int i = 1; i < length; i++) words[i * step * CHANGES_PITCH] = sum += words[i * step * CHANGES_PITCH];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Flips each voxel's bit in the masks at which its reach starts and ends.
FUNCTION void flip_ends(const uint *positions, int held, int shift, int size, int length, local uint *masks) {
    const int first = get_local_id(0) * ITEM_VOXELS;
    local uint *words = masks + first / 32;
    uint at_first = 0;
    UNROLL for (int i = 0; i < ITEM_VOXELS; i++) {
        const int to = (positions[i] >> shift & 1023) + 1;
        const uint bit = 1u << (first % 32 + i);
        if (first + i >= held) continue;
        if (to > size) atomic_xor(&words[(to - size) * MASK_PITCH], bit);
        else at_first |= bit;
        if (to < length) atomic_xor(&words[to * MASK_PITCH], bit);
    }
    atomic_xor(words, at_first);
}

FUNCTION void fill_between_ends(local uint *words, int length) {
    uint bits = words[0];
    UNROLL for (int i = 1; i < length; i++) words[i * MASK_PITCH] = bits ^= words[i * MASK_PITCH];
}

// Builds the masks along x, then y, then z. `masks` must start out as zeros.
FUNCTION void make_masks(local const uint *batch, int held, local uint *masks) {
    uint positions[ITEM_VOXELS];
    UNROLL for (int i = 0; i < ITEM_VOXELS; i++) positions[i] = batch[get_local_id(0) * ITEM_VOXELS + i];
    flip_ends(positions, held, 0, SIZE_X, LINE, masks);
    flip_ends(positions, held, 10, SIZE_Y, TILE_Y, masks + LINE * MASK_PITCH);
    flip_ends(positions, held, 20, SIZE_Z, TILE_Z, masks + (LINE + TILE_Y) * MASK_PITCH);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(job, 3 * BATCH / 32) {
        const int axis = job / (BATCH / 32);
        local uint *words = masks + job % (BATCH / 32);
        if (axis == 0) fill_between_ends(words, LINE);
        if (axis == 1) fill_between_ends(words + LINE * MASK_PITCH, TILE_Y);
        if (axis == 2) fill_between_ends(words + (LINE + TILE_Y) * MASK_PITCH, TILE_Z);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// The index of the set bit that has `rank` others below it.
FUNCTION int ranked_bit(uint bits, int rank) {
    int index = 0;
    UNROLL for (int step = 16; step > 0; step /= 2) index += (int)popcount(bits << (32 - index - step)) <= rank ? step : 0;
    return index;
}

// The index in the batch of the voxel of an output's window that has `rank` others before it.
FUNCTION int ranked_voxel(local const uint4 *masks, int3 output, int rank) {
    local const uint4 *x = masks + output.x * (MASK_PITCH / 4), *y = masks + (LINE + output.y) * (MASK_PITCH / 4);
    local const uint4 *z = masks + (LINE + TILE_Y + output.z) * (MASK_PITCH / 4);
    uint4 bits, counts;
    int four = 0;
    NO_UNROLL for (; four < BATCH / 128; four++) {
        bits = x[four] & y[four] & z[four], counts = popcount(bits);
        const int count = counts.x + counts.y + counts.z + counts.w;
        if (rank < count) break;
        rank -= count;
    }
    int word = 4 * four;
    if (rank >= counts.x + counts.y) rank -= counts.x + counts.y, word += 2, bits.xy = bits.zw, counts.x = counts.z;
    if (rank >= counts.x) rank -= counts.x, word++, bits.x = bits.y;
    return 32 * word + ranked_bit(bits.x, rank);
}

kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void sweep_boxes(STEP_PARAMETERS) {
    local uint batch[BATCH] __attribute__((aligned(16)));
    local uint changes[GROUP_SIZE * CHANGES_PITCH > MARK_WORDS ? GROUP_SIZE * CHANGES_PITCH : MARK_WORDS];
    local uint4 masks[MASKS * MASK_PITCH / 4];
    // For each row: a bit for each output whose answer is in the batch, and the number of such
    // outputs in earlier rows.
    local uint reached_in[GROUP_SIZE], reached_before[GROUP_SIZE];
    local Shared shared;
    const Tile tile = own_tile(second_values, second_validity, BLOCK_LAYOUT);
    const int item = get_local_id(0);
    local uint *row = changes + item * CHANGES_PITCH;
    int valid[LINE];
    const uint outputs = open_outputs(tile, table, first_validity, HAS_INVALID, changes, &shared, valid);

    NO_UNROLL for (int pick = 0; pick < PICKS; pick++) {
        int ranks[LINE], cursor = 0, batches = 1;
        UNROLL for (int x = 0; x < LINE; x++) ranks[x] = rank_among(table, NEEDS_VALIDITY ? valid[x] : TAPS, pick);
        uint open = outputs;
        int all_open = sum_over_group(popcount(open), shared.sums, GROUP_SIZE).y;
        while (all_open > 0 && cursor < tile.brick.voxels) {
            UNROLL for (int i = 0; i < LINE / 2; i++) row[i] = 0;
            int held = 0;
            NO_UNROLL for (int i = 0; i < batches; i++) {
                held = next_batch(tile, table, 1, &cursor, batch, &shared);
                mark_corners(batch, held, changes);
            }
            sum_rows(changes, TILE_Y, 1, TILE_Y);
            sum_rows(changes, TILE_Z, TILE_Y, 1);
            EACH(i, MASKS * MASK_PITCH / 4) masks[i] = 0;

            // The outputs' ranks within the batch overwrite the changes.
            uint passed = 0;
            int count = 0, least = INT_MAX;
            UNROLL for (int x = 0; x < LINE; x += 2) {
                const uint both = row[x / 2] + count;
                row[x / 2] = upsample((ushort)ranks[x + 1], (ushort)ranks[x]);
                count = both * 0x10001 >> 16;
                ranks[x] -= both & 0xffff, ranks[x + 1] -= count;
                least = min(least, min(ranks[x], ranks[x + 1]));
                passed = passed >> 2 | (ranks[x] & 0x80000000u) >> 1 | (ranks[x + 1] & 0x80000000u);
            }
            // One sum counts two things: the outputs that passed their rank in its low half, and
            // the rows that are close to passing in its high half.
            const int2 sums = sum_over_group(popcount(passed & open) | (least < LEAP * BATCH) << 16, shared.sums, GROUP_SIZE);
            const int2 reached = sums & 0xffff;
            batches = sums.y >> 16 ? 1 : LEAP;
            reached_in[item] = passed & open, reached_before[item] = reached.x;
            open &= ~passed;
            all_open -= reached.y;
            if (reached.y == 0) continue;

            make_masks(batch, held, (local uint *)masks);
            EACH(job, reached.y) {
                int owner = 0;
                UNROLL for (int step = GROUP_SIZE / 2; step > 0; step /= 2) owner += reached_before[owner + step] <= job ? step : 0;
                const int x = ranked_bit(reached_in[owner], job - reached_before[owner]);
                const int rank = changes[owner * CHANGES_PITCH + x / 2] >> 16 * (x % 2) & 0xffff;
                const int3 output = output_of(owner, x);
                set_answer(tile, output, pick, place_in(tile.box, coordinates(batch[ranked_voxel(masks, output, rank)])));
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
}
