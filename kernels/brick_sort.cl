// A radix sort of each brick with its halo, for the sweeps. A brick is a box of tiles that share one
// list. The sort reads the padded keys of the first pass, and lists the voxels' positions in
// `second_values`, by ascending key and then position.
//
// Each round orders the list by one byte of the keys, from the lowest up. A list is divided into
// spans, with a group for each.
//
// The host defines, besides what first_pass.cl needs:
//   BRICK_X, _Y, _Z  the outputs of a brick
//   SPANS            the spans of a list
//   SORTERS          the work items of a group, a power of two from 32 to 256
//   SORTER_VOXELS    the voxels that a work item sorts at once; odd, to avoid bank conflicts
//   STRETCH          the voxels that a sweep's work item reads at once; lists start at multiples

#define ROUNDS (IN_WIDTH / 8)
#define PIECE (SORTERS * SORTER_VOXELS)
#define WINDOW ((int3)(SIZE_X, SIZE_Y, SIZE_Z))
#define BRICK ((int3)(BRICK_X, BRICK_Y, BRICK_Z))

// Shares `count` indices among `items` work items. Every item makes the same number of turns, as
// PoCL 3.1 miscompiles loops that start from the local id.
#define SHARE(index, count, items) \
    NO_UNROLL for (int turn = 0, index; index = turn + get_local_id(0), turn < (count); turn += (items)) if (index < (count))

// A position packs three coordinates, each under 512 and with a spare bit above it.
FUNCTION uint position_of(int3 at) { return at.z << 20 | at.y << 10 | at.x; }

FUNCTION int3 coordinates(uint position) { return (int3)(position & 1023, position >> 10 & 1023, position >> 20); }

typedef struct {
    int3 outputs;
    int row_pitch, plane_pitch;
} BlockLayout;

#define BLOCK_LAYOUT ((BlockLayout){OUTPUTS, ROW_PITCH, PLANE_PITCH})

// A box of the padded block.
typedef struct {
    int3 padded;
    int row_pitch, plane_pitch;
    uint corner;
} Box;

FUNCTION uint place_in(Box box, int3 at) { return box.corner + at.z * box.plane_pitch + at.y * box.row_pitch + at.x; }

FUNCTION Box box_at(int3 origin, int3 most_outputs, BlockLayout layout) {
    Box box = {min(most_outputs, layout.outputs - origin) + WINDOW - 1, layout.row_pitch, layout.plane_pitch, 0};
    box.corner = place_in(box, origin);
    return box;
}

// `second_validity` holds the lists of every other round, then each span's count of each byte, then
// the listed voxels' bytes. The last three fields are indices into it, each in its own type.
typedef struct {
    Box box;
    int voxels;
    uint list, counts, bytes;
} Brick;

FUNCTION Brick brick_at(int3 number, BlockLayout layout) {
    const Box box = box_at(number * BRICK, BRICK, layout);
    const int3 bricks = (layout.outputs + BRICK - 1) / BRICK, largest = min(BRICK, layout.outputs) + WINDOW - 1;
    const uint pitch = (largest.x * largest.y * largest.z + STRETCH - 1) / STRETCH * STRETCH;
    const uint index = (number.z * bricks.y + number.y) * bricks.x + number.x, all = bricks.x * bricks.y * bricks.z;
    return (Brick){box, box.padded.x * box.padded.y * box.padded.z, index * pitch,
                   all * pitch + index * SPANS * 256, 4 * all * (pitch + SPANS * 256) + index * pitch};
}

// Sums `value` over the work items before this one, and over all items. `sums` must be
// SUMS_LENGTH(items) long.
#define SUMS_LENGTH(items) ((items) / 16 * 18)
FUNCTION int2 sum_over_group(int value, local int *sums, int items) {
    const int item = get_local_id(0), rows = items / 16, own = item + item / 16;
    local int *totals = sums + 17 * rows;
    sums[own] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < rows) {
        int sum = 0;
        UNROLL for (int i = 0; i < 16; i++) {
            const int next = sums[17 * item + i];
            sums[17 * item + i] = sum;
            sum += next;
        }
        totals[item] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    int before = 0, total = 0;
    UNROLL for (int row = 0; row < 16; row++) {
        before = row == item / 16 ? total : before;
        if (row < rows) total += totals[row];
    }
    return (int2)(before + sums[own], total);
}

typedef struct {
    Brick brick;
    int number, start, end;
} Span;

FUNCTION Span own_span(BlockLayout layout) {
    const int group = GROUP_ID(0, SORTERS), number = group % SPANS;
    const int3 at = (int3)(group / SPANS, get_global_id(1), get_global_id(2));
    const Brick brick = brick_at(at, layout);
    // The launch may overshoot the last brick.
    const int voxels = at.x * BRICK_X < layout.outputs.x ? brick.voxels : 0;
    const int length = (voxels + SPANS * PIECE - 1) / (SPANS * PIECE) * PIECE;
    return (Span){brick, number, number * length, min((number + 1) * length, voxels)};
}

// The list that a round starts from. The last round leaves it in `second_values`.
#define LIST_BEFORE(round) ((global uint *)((ROUNDS - (round)) % 2 ? second_validity : second_values) + span.brick.list)

kernel __attribute__((reqd_work_group_size(SORTERS, 1, 1))) void count_bytes(STEP_PARAMETERS) {
    local uint counts[256];
    const Span span = own_span(BLOCK_LAYOUT);
    const Box box = span.brick.box;
    global uint *list = LIST_BEFORE(REPEAT);
    global uchar *bytes = (global uchar *)second_validity + span.brick.bytes;
    SHARE(byte, 256, SORTERS) counts[byte] = 0;
    SHARE(later, REPEAT ? 0 : span.end - span.start, SORTERS) {
        const uint index = span.start + later, row = index / box.padded.x, z = row / box.padded.y;
        list[index] = position_of((int3)(index - row * box.padded.x, row - z * box.padded.y, z));
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    NO_UNROLL for (int start = span.start; start < span.end; start += PIECE) {
        // All voxels are loaded before any is stored, to hide the memory's latency.
        uint found[SORTER_VOXELS];
        UNROLL for (int i = 0; i < SORTER_VOXELS; i++) {
            const uint position = list[min(start + i * SORTERS + (int)get_local_id(0), span.end - 1)];
            found[i] = first_values[place_in(box, coordinates(position))] >> 8 * REPEAT & 255;
        }
        UNROLL for (int i = 0; i < SORTER_VOXELS; i++) {
            const int index = start + i * SORTERS + get_local_id(0);
            if (index >= span.end) continue;
            bytes[index] = found[i];
            atomic_inc(&counts[found[i]]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    SHARE(byte, span.start < span.end ? 256 : 0, SORTERS) {
        ((global uint *)second_validity)[span.brick.counts + span.number * 256 + byte] = counts[byte];
    }
}

// A count for each four-bit value and each work item. `pairs` is the same memory, in the form in
// which it is summed.
typedef union {
    ushort of[16][SORTERS];
    uint8 pairs[SORTERS];
} Tallies;

// Writes the items' words to `sorted`, in stable order of the four bits from `shift` up.
FUNCTION void sort_by_four_bits(const uint *words, int shift, local uint *sorted, local Tallies *tallies, local int *sums) {
    const int item = get_local_id(0);
    int earlier[SORTER_VOXELS];
    UNROLL for (int i = 0; i < 16; i++) tallies->of[i][item] = 0;
    UNROLL for (int i = 0; i < SORTER_VOXELS; i++) earlier[i] = tallies->of[words[i] >> shift & 15][item]++;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint8 pairs = tallies->pairs[item], both = (pairs + (pairs >> 16)) & 0xffff;
    uint8 before = 0;
    before.s1 = both.s0, before.s2 = before.s1 + both.s1, before.s3 = before.s2 + both.s2, before.s4 = before.s3 + both.s3;
    before.s5 = before.s4 + both.s4, before.s6 = before.s5 + both.s5, before.s7 = before.s6 + both.s6;
    before += (uint)sum_over_group(before.s7 + both.s7, sums, SORTERS).x;
    tallies->pairs[item] = before * 0x10001 + (pairs << 16);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < SORTER_VOXELS; i++) sorted[tallies->of[words[i] >> shift & 15][item] + earlier[i]] = words[i];
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Each piece of a span is sorted in local memory first, so that neighbours write to neighbours.
kernel __attribute__((reqd_work_group_size(SORTERS, 1, 1))) void scatter_by_bytes(STEP_PARAMETERS) {
    local uint piece[PIECE];
    local Tallies tallies;
    // Where the next voxel with each byte goes.
    local int targets[256], sums[SUMS_LENGTH(SORTERS)];
    const int item = get_local_id(0);
    const Span span = own_span(BLOCK_LAYOUT);
    global const uint *from = LIST_BEFORE(REPEAT), *counts = (global const uint *)second_validity + span.brick.counts;
    global uint *to = LIST_BEFORE(REPEAT + 1);
    global const uchar *bytes = (global const uchar *)second_validity + span.brick.bytes;

    const int length = (span.brick.voxels + SPANS * PIECE - 1) / (SPANS * PIECE) * PIECE;
    const int spans = span.start < span.end ? (span.brick.voxels + length - 1) / length : 0;
    NO_UNROLL for (int first = 0, lower = 0; first < 256; first += SORTERS) {
        int in_all = 0, in_earlier = 0;
        for (int other = 0; other < spans; other++) {
            const int held = counts[other * 256 + first + item];
            in_all += held;
            in_earlier += other < span.number ? held : 0;
        }
        const int2 sum = sum_over_group(in_all, sums, SORTERS);
        targets[first + item] = lower + sum.x + in_earlier;
        lower += sum.y;
    }

    for (int start = span.start; start < span.end; start += PIECE) {
        const int held = min(span.end - start, PIECE);
        // A word holds a voxel's byte in its high half, and the voxel's index in the piece in its
        // low half. Padding sorts last.
        uint words[SORTER_VOXELS];
        UNROLL for (int i = 0; i < SORTER_VOXELS; i++) {
            const int index = item * SORTER_VOXELS + i;
            words[i] = (index < held ? bytes[start + index] : 255) << 16 | index;
        }
        NO_UNROLL for (int shift = 16; shift < 24; shift += 4) {
            sort_by_four_bits(words, shift, piece, &tallies, sums);
            UNROLL for (int i = 0; i < SORTER_VOXELS; i++) words[i] = piece[item * SORTER_VOXELS + i];
        }

        uint last_of_byte = 0;
        UNROLL for (int i = 0; i < SORTER_VOXELS; i++) {
            const int index = i * SORTERS + item;
            words[i] = piece[index];
            if (index > 0 && (piece[index - 1] ^ words[i]) >> 16) targets[words[i] >> 16] -= index;
            last_of_byte |= (index == PIECE - 1 || (piece[index + 1] ^ words[i]) >> 16) << i;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < SORTER_VOXELS; i++) piece[i * SORTERS + item] = from[start + min(i * SORTERS + item, held - 1)];
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < SORTER_VOXELS; i++) {
            const int index = i * SORTERS + item;
            if (index < held) to[targets[words[i] >> 16] + index] = piece[words[i] & 0xffff];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < SORTER_VOXELS; i++) {
            if (last_of_byte >> i & 1) targets[words[i] >> 16] += i * SORTERS + item + 1;
        }
    }
}
