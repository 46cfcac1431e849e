// Sums, minima and maxima over a ball or a like window, after the first pass. The method is that of
// src/graph/chords.rs.
//
// A group walks down a strip of rows of one plane, with a work item for each column. For each row it
// folds the chords into local memory. Each item then folds the sections, and adds them to the outputs
// of its column that are still unfinished.
//
// The host defines, besides what first_pass.cl needs:
//   GROUP_X      the work items of a group
//   STRIP_ROWS   the most output rows of a group
//   HELD_CHORDS  the chords of a round
//   LISTED       the terms that are not spelled out, as byte offsets into the chords
//   ROUNDS       the work for one row, in the macros below

#define COLUMNS (GROUP_X + SIZE_X - 1)

// Every item makes the same number of turns, as PoCL 3.1 miscompiles loops from the local id.
#define CHORDS(totals)                                              \
    barrier(CLK_LOCAL_MEM_FENCE);                                   \
    NO_UNROLL for (int turn = 0; turn < COLUMNS; turn += GROUP_X) { \
        const int x = turn + item;                                  \
        if (x < columns) {                                          \
            totals                                                  \
        }                                                           \
    }                                                               \
    barrier(CLK_LOCAL_MEM_FENCE);
#define RESTART total = IDENTITY;
#define PLANE(z) total = MERGE(total, values[start + (z) * PLANE_PITCH + x]);
#define TO_CHORD(chord) chords[(chord) * COLUMNS + x] = total;
#define TERM(offset) total = MERGE(total, *(local const WORK *)(own + (offset)));
#define TERMS(first, end) if (first < end) total = fold_listed(total, own, first, end);
#define TO_ROW(y) waiting[y] = MERGE(waiting[y], total);

constant ushort listed[] = {LISTED 0};

// A copy of this loop for each section would take seconds to compile.
static __attribute__((noinline)) WORK fold_listed(WORK total, local const uchar *own, int first, int end) {
    NO_UNROLL for (int i = first; i < end; i += 8) UNROLL for (int j = 0; j < 8; j++) TERM(listed[i + j])
    return total;
}

kernel __attribute__((reqd_work_group_size(GROUP_X, 1, 1))) void fold_chords(STEP_PARAMETERS) {
    const Block block = BLOCK;
    local WORK chords[HELD_CHORDS * COLUMNS];
    const int item = get_local_id(0), strips = (block.outputs.y + STRIP_ROWS - 1) / STRIP_ROWS;
    const int strip = (block.outputs.y + strips - 1) / strips;
    const int3 corner = (int3)(GROUP_ID(0, GROUP_X) * GROUP_X, get_global_id(1) * strip, get_global_id(2));
    const int columns = min(GROUP_X, block.outputs.x - corner.x) + SIZE_X - 1;
    const int rows = min(strip, block.outputs.y - corner.y) + SIZE_Y - 1;
    local const uchar *own = (local const uchar *)(chords + item);

    // If any voxel is invalid, a first walk sums the valid weights of an average.
    const bool weighs = NEEDS_VALIDITY && HAS_INVALID;
    NO_UNROLL for (int walk = weighs ? 0 : 1; walk < 2; walk++) {
        global const WORK *values = walk ? first_values : first_validity;
        // waiting[y] is the output for which the present row is row y of the window.
        WORK waiting[SIZE_Y], total;
        UNROLL for (int y = 0; y < SIZE_Y; y++) waiting[y] = IDENTITY;
        NO_UNROLL for (int row = 0; row < rows; row++) {
            const uint start = corner.z * PLANE_PITCH + (corner.y + row) * ROW_PITCH + corner.x;
            ROUNDS
            const int3 at = corner + (int3)(item, row - (SIZE_Y - 1), 0);
            if (row >= SIZE_Y - 1 && at.x < block.outputs.x) {
                const uint index = at.z * PLANE_PITCH + at.y * ROW_PITCH + at.x;
                if (walk == 0) second_validity[index] = waiting[SIZE_Y - 1];
                else finish_total(source, block, at, waiting[SIZE_Y - 1], weighs ? second_validity[index] : *WEIGHTS(FULL_WEIGHT_AT));
            }
            UNROLL for (int y = SIZE_Y - 1; y > 0; y--) waiting[y] = waiting[y - 1];
            waiting[0] = IDENTITY;
        }
    }
}
