// Weighted sums, minima and maxima, after the first pass. A separable stencil continues with a pass
// along x and one along y. A dense stencil makes a pass along y for each (x, z) of its window.
//
// The host defines, besides what first_pass.cl needs:
//   IS_SEPARABLE     the stencil is three 1D passes
//   FULL_WEIGHT_AT   the index in the table of an average's divisor for a full window
//   GROUP_X, _Y      the work items of a group of last_pass
//   HAS_LOCAL_TILE   last_pass loads its tile into local memory, and makes the pass along x as it
//                    does so; otherwise that pass is the kernel middle_pass
//   HAS_LONG_PLANES  a plane of the window has so many taps that each column is summed apart
//   MIDDLE_AT        the index in the table of the weights along x, if separable
//   LAST_AT          the index in the table of the weights along y, column after column
//   LAST_OUTPUTS     the outputs along y of one work item

#define WORK4 JOIN(WORK, 4)

FUNCTION WORK component(WORK4 four, int index) {
    return index == 0 ? four.s0 : index == 1 ? four.s1 : index == 2 ? four.s2 : four.s3;
}

// Four neighbouring results of the pass along x. A dense stencil has no such pass, and gets the
// values themselves.
FUNCTION WORK4 fold_along_x(global const uint *table, global const WORK *row) {
    global const WORK4 *from = (global const WORK4 *)row;
#if IS_SEPARABLE
    WORK totals[4] = {IDENTITY, IDENTITY, IDENTITY, IDENTITY};
#define ALONG_X(first, i) component(from[(first) / 4 + (i) / 4], (i) % 4)
    FOLD_LINE(totals, 4, WEIGHTS(MIDDLE_AT), SIZE_X, ALONG_X)
    return (WORK4)(totals[0], totals[1], totals[2], totals[3]);
#else
    return *from;
#endif
}

#if IS_SEPARABLE && !HAS_LOCAL_TILE
kernel void middle_pass(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 at = (int3)(get_global_id(0) * 4, get_global_id(1), get_global_id(2));
    if (at.x >= block.outputs.x || at.y >= block.outputs.y + SIZE_Y - 1) return;
    const uint index = at.z * PLANE_PITCH + at.y * ROW_PITCH + at.x;
    NO_UNROLL for (int weighs = NEEDS_VALIDITY && HAS_INVALID; weighs >= 0; weighs--) {
        *(global WORK4 *)((weighs ? second_validity : second_values) + index) = fold_along_x(table, (weighs ? first_validity : first_values) + index);
    }
}
#endif

#define LAST_COLUMNS (IS_SEPARABLE ? 1 : SIZE_X)
#define LAST_PLANES (IS_SEPARABLE ? 1 : SIZE_Z)

#define TILE_ROWS (GROUP_Y * LAST_OUTPUTS + SIZE_Y - 1)
#define TILE_QUADS ((GROUP_X + LAST_COLUMNS + 2) / 4)

// `remaining` is how many columns and rows the block has from the group's corner on.
FUNCTION void load_tile(global const uint *table, global const WORK *corner, int row_pitch, int2 remaining, local WORK4 *tile) {
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (int i = get_local_id(1) * GROUP_X + get_local_id(0); i < TILE_ROWS * TILE_QUADS; i += GROUP_X * GROUP_Y) {
        const int x = i % TILE_QUADS * 4, y = i / TILE_QUADS;
        if (x < remaining.x && y < remaining.y) tile[i] = fold_along_x(table, corner + y * row_pitch + x);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

FUNCTION void drain(WORK *part, WORK *whole) {
    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) {
        whole[i] = MERGE(whole[i], part[i]);
        part[i] = IDENTITY;
    }
}

// Blocked summation: partial sums for each column and plane keep the rounding error small.
FUNCTION void fold_along_y(global const uint *table, global const WORK *corner, int2 pitch, int2 remaining, local WORK4 *tile, WORK *totals) {
    const int row_pitch = HAS_LOCAL_TILE ? 4 * TILE_QUADS : pitch.x;
    const int own = get_local_id(1) * LAST_OUTPUTS * row_pitch + get_local_id(0);
    WORK column_totals[LAST_OUTPUTS], plane_totals[LAST_OUTPUTS];
    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) column_totals[i] = plane_totals[i] = totals[i] = IDENTITY;
    NO_UNROLL for (int z = 0; z < LAST_PLANES; z++) {
#if HAS_LOCAL_TILE
        load_tile(table, corner + z * pitch.y, pitch.x, remaining, tile);
        local const WORK *plane = (local const WORK *)tile + own;
#else
        global const WORK *plane = corner + z * pitch.y + own;
#endif
        NO_UNROLL for (int x = 0; x < LAST_COLUMNS; x++) {
            global const WORK *weights = WEIGHTS(LAST_AT) + (z * LAST_COLUMNS + x) * SIZE_Y;
#define ALONG_Y(first, i) plane[((first) + (i)) * row_pitch + x]
            FOLD_LINE(column_totals, LAST_OUTPUTS, weights, SIZE_Y, ALONG_Y)
            if (HAS_LONG_PLANES) drain(column_totals, plane_totals);
        }
        drain(HAS_LONG_PLANES ? plane_totals : column_totals, totals);
    }
}

kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, 1))) void last_pass(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 start = (int3)(get_global_id(0), get_global_id(1) * LAST_OUTPUTS, get_global_id(2));
    if (!HAS_LOCAL_TILE && !is_output(block, start)) return;
    local WORK4 tile[HAS_LOCAL_TILE ? TILE_ROWS * TILE_QUADS : 1];
    const int2 corner = start.xy - (int2)(get_local_id(0), get_local_id(1) * LAST_OUTPUTS);
    const int2 remaining = block.outputs.xy + (int2)(LAST_COLUMNS - 1, SIZE_Y - 1) - corner;
    const uint index = start.z * PLANE_PITCH + corner.y * ROW_PITCH + corner.x;
    const int2 pitch = (int2)(ROW_PITCH, PLANE_PITCH);
    const bool has_middle = IS_SEPARABLE && !HAS_LOCAL_TILE;

    // If any voxel is invalid, a first turn sums the valid weights of an average. Otherwise a constant
    // stands in, which equals the computed sum of a full window bit for bit.
    WORK totals[LAST_OUTPUTS], weights[LAST_OUTPUTS];
    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) totals[i] = *WEIGHTS(FULL_WEIGHT_AT);
    NO_UNROLL for (int weighs = NEEDS_VALIDITY && HAS_INVALID; weighs >= 0; weighs--) {
        // PoCL 7.1 miscompiles the copy below, unless a barrier starts the turn.
        if (HAS_LOCAL_TILE && NEEDS_VALIDITY) barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) weights[i] = totals[i];
        global const WORK *from = weighs ? (has_middle ? second_validity : first_validity) : (has_middle ? second_values : first_values);
        fold_along_y(table, from + index, pitch, remaining, tile, totals);
    }

    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) {
        const int3 at = start + (int3)(0, i, 0);
        if (is_output(block, at)) finish_total(source, block, at, totals[i], weights[i]);
    }
}
