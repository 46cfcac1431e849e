// The bricks, which the sort and the sweeps share. A brick is a box of tiles that share one list of
// their voxels' positions, halo included.
//
// The host defines:
//   BRICK_WINDOW  the window's extent, as an int3
//   BRICK         the outputs of a brick, as an int3
//   SPANS         the spans into which the sort divides a list
//   STRETCH       the voxels that a sweep's work item reads at once; lists start at multiples

// Shares `count` indices among `items` work items. Every item makes the same number of turns, as
// PoCL 3.1 miscompiles loops that start from the local id.
#define SHARE(index, count, items) \
    NO_UNROLL for (int turn = 0, index; index = turn + get_local_id(0), turn < (count); turn += (items)) if (index < (count))

// A position packs three coordinates, each under 512 and with a spare bit above it.
FUNCTION uint position_of(int3 at) { return at.z << 20 | at.y << 10 | at.x; }

FUNCTION int3 coordinates(uint position) { return (int3)(position & 1023, position >> 10 & 1023, position >> 20); }

typedef struct {
    int3 outputs, window, brick;
    int spans, row_pitch, plane_pitch;
} BlockLayout;

#define BLOCK_LAYOUT ((BlockLayout){OUTPUTS, BRICK_WINDOW, BRICK, SPANS, ROW_PITCH, PLANE_PITCH})

// A box of the padded block.
typedef struct {
    int3 padded;
    int row_pitch, plane_pitch;
    uint corner;
} Box;

FUNCTION uint place_in(Box box, int3 at) { return box.corner + at.z * box.plane_pitch + at.y * box.row_pitch + at.x; }

FUNCTION Box box_at(int3 origin, int3 most_outputs, BlockLayout layout) {
    Box box = {min(most_outputs, layout.outputs - origin) + layout.window - 1, layout.row_pitch, layout.plane_pitch, 0};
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
    const Box box = box_at(number * layout.brick, layout.brick, layout);
    const int3 bricks = (layout.outputs + layout.brick - 1) / layout.brick, largest = min(layout.brick, layout.outputs) + layout.window - 1;
    const uint pitch = (largest.x * largest.y * largest.z + STRETCH - 1) / STRETCH * STRETCH;
    const uint index = (number.z * bricks.y + number.y) * bricks.x + number.x, all = bricks.x * bricks.y * bricks.z;
    return (Brick){box, box.padded.x * box.padded.y * box.padded.z, index * pitch,
                   all * pitch + index * layout.spans * 256, 4 * all * (pitch + layout.spans * 256) + index * pitch};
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
