// A radix sort of each brick with its halo, for the sweeps. It reads the padded keys of the first
// pass, and lists the voxels' positions in `second_values`, by ascending key and then position.
//
// Each round orders the list by one byte of the keys, from the lowest up. A list is divided into
// spans, with a group for each. The sizes come from the table, so that one program serves all windows.
//
// The host defines, besides what bricks.cl needs:
//   SORTERS          the work items of a group, a power of two from 32 to 256
//   SORTER_VOXELS    the voxels that a work item sorts at once; odd, to avoid bank conflicts

#define ROUNDS (IN_WIDTH / 8)
#define PIECE (SORTERS * SORTER_VOXELS)

typedef struct {
    Brick brick;
    int number, length, start, end;
} Span;

FUNCTION Span own_span(BlockLayout layout) {
    const int group = GROUP_ID(0, SORTERS), number = group % layout.spans;
    const int3 at = (int3)(group / layout.spans, get_global_id(1), get_global_id(2));
    const Brick brick = brick_at(at, layout);
    // The launch may overshoot the last brick.
    const int voxels = at.x * layout.brick.x < layout.outputs.x ? brick.voxels : 0;
    const int length = (voxels + layout.spans * PIECE - 1) / (layout.spans * PIECE) * PIECE;
    return (Span){brick, number, length, number * length, min((number + 1) * length, voxels)};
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

    const int spans = span.start < span.end ? (span.brick.voxels + span.length - 1) / span.length : 0;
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
