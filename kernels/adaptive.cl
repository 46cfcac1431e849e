// Non-local means and the bilateral filter. src/graph/adaptive.rs explains them, and the tuning.
//
// `scale_values` writes the padded block, with NaN for the voxels that are left out. A work item then
// takes a column of ITEM_Y by ITEM_Z outputs. For each offset it sums the squared differences along y
// and z in registers, and its neighbours along x share their sums through local memory.
//
// The host defines:
//   PATCH_X, _Y, _Z     the widths of a patch
//   SEARCH_X, _Y, _Z    the widths of the search box
//   ITEM_Y, _Z          the outputs of a work item
//   GROUP_X, _Y         the work items of a group. The first and last PATCH_X / 2 have no outputs
//   HAS_FALLOFF         there are spatial weights
//   FALLOFF_AT          the index in the table of each axis's log2 of the weight at an offset of 1
//   HAS_LONG_SUMS       the search box is so large that each of its columns is summed apart
//   RICIAN, FAINT       as in the step and its tuning
//   TUNING_AT           the index in the table of each volume's tuning. Scale 0 copies the volume
//   PERIOD              the number of volumes after which the tunings repeat
//   VOLUME_AT           the index among the counters of the volume's number
//   FILL_AT             the index in the table of the constant border's value

#define MAY_BE_INVALID (MASKED || SHRINKS || IN_IS_FLOAT)
#define PATCH_VOXELS (PATCH_X * PATCH_Y * PATCH_Z)
#define NUMBERS(offset) ((global const REAL *)table + (offset))

typedef struct {
    REAL scale, limit, allowance, steepness;
} Tuning;

FUNCTION Tuning tuning_of(global const uint *table, global const uint *counters) {
    global const REAL *numbers = NUMBERS(TUNING_AT + (PERIOD > 1 ? counters[VOLUME_AT] % PERIOD * 4 : 0));
    return (Tuning){numbers[0], numbers[1], numbers[2], numbers[3]};
}

FUNCTION bool is_ordinary(Tuning tuning, REAL scaled) { return fabs(scaled) < tuning.limit; }

FUNCTION REAL base_of(Tuning tuning, REAL scaled) {
    if (!RICIAN) return scaled;
    return scaled * scaled > FAINT * tuning.allowance ? scaled * scaled : tuning.allowance;
}

// Intel's CPU runtime 2026 miscompiles `-base` here.
FUNCTION REAL term_of(REAL scaled, REAL base) { return RICIAN ? fma(scaled, scaled, 0 - base) : scaled - base; }

FUNCTION Encoded result_of(Tuning tuning, REAL base, REAL mean) {
    return encode((RICIAN ? sqrt(fmax(base - tuning.allowance + mean, (REAL)0)) : base + mean) / tuning.scale);
}

// A float is exact enough for a weight.
FUNCTION REAL power_of_two(REAL exponent) { return exp2((float)exponent); }

// Whether `fill_holes` computes this voxel.
FUNCTION bool is_hole(Tuning tuning, Voxel voxel) {
    return OMITS_NAN && PATCH_VOXELS > 1 && tuning.scale != 0 && !voxel.excluded && is_nan(voxel.raw);
}

kernel void scale_values(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (!is_output(block, at - (int3)(SIZE_X - 1, SIZE_Y - 1, SIZE_Z - 1))) return;
    const Tuning tuning = tuning_of(table, counters);
    const Voxel voxel = fetch_at(source, block, at);
    const REAL value = FILLS && voxel.outside ? *NUMBERS(FILL_AT) : to_real(voxel.raw);
    const bool is_invalid = voxel.excluded || isnan(value);
    first_values[(uint)(at.z * PLANE_PITCH + at.y * ROW_PITCH + at.x)] =
        is_invalid ? NAN : clamp(value * tuning.scale, -tuning.limit, tuning.limit);
    if (is_invalid) HAS_INVALID = 1;
}

#define ROWS (ITEM_Y + PATCH_Y - 1)
#define PLANES (ITEM_Z + PATCH_Z - 1)
#define OUTPUT_COUNT (ITEM_Y * ITEM_Z)
#define GROUP_SIZE (GROUP_X * GROUP_Y)
#define EACH(index, count) UNROLL for (int index = 0; index < (count); index++)
#define CENTRE_OF(voxels, output) voxels[(output) / ITEM_Y + PATCH_Z / 2][(output) % ITEM_Y + PATCH_Y / 2]
// Two sets of sums take turns, so that one barrier for each offset is enough.
#define SET_SIZE (OUTPUT_COUNT * GROUP_SIZE + PATCH_X)
#define SHARED_SIZE (PATCH_X > 1 ? 2 * SET_SIZE : 1)

// For each output: the sum of the squared differences in its column of the patch, or the number of
// valid pairs there. Every output adds in the same order, so the cut never changes a voxel.
FUNCTION void sum_columns(REAL own[PLANES][ROWS], REAL other[PLANES][ROWS], bool has_invalid, bool counts, REAL *sums) {
    EACH(z, PLANES) EACH(y, ITEM_Y) {
        REAL line = 0;
        EACH(row, PATCH_Y) {
            const REAL difference = other[z][y + row] - own[z][y + row];
            const REAL valid = has_invalid && isnan(difference) ? 0 : counts ? 1 : difference;
            line = row == 0 ? valid * valid : fma(valid, valid, line);
        }
        EACH(plane, PATCH_Z) {
            const int output = (z - plane) * ITEM_Y + y;
            if (z >= plane && z - plane < ITEM_Z) sums[output] = plane == 0 ? line : sums[output] + line;
        }
    }
}

// Adds the columns of the neighbours along x. `shared` is the work item's place in the next set.
FUNCTION void sum_along_x(local REAL *shared, REAL *sums) {
    if (PATCH_X == 1) return;
    EACH(output, OUTPUT_COUNT) shared[output * GROUP_SIZE] = sums[output];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH(output, OUTPUT_COUNT) EACH(x, PATCH_X) {
        if (x != PATCH_X / 2) sums[output] += shared[output * GROUP_SIZE + x - PATCH_X / 2];
    }
}

// Whether `it` is true for any work item of the group.
FUNCTION bool any_in_group(local int *votes, bool it) {
    if (get_local_id(0) + get_local_id(1) == 0) *votes = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (it) atomic_inc(votes);
    barrier(CLK_LOCAL_MEM_FENCE);
    return *votes > 0;
}

// Unless `is_chosen`, this function stores nothing. It still meets the first barriers, because PoCL
// 3.1 miscompiles a kernel that may return before them.
FUNCTION void take_means(SOURCE, Block block, global const uint *table, global const REAL *values, int2 pitch, local REAL *shared, local int *votes, bool has_invalid, bool is_chosen) {
    const Tuning tuning = tuning_of(table, block.counters);
    const int column = get_local_id(0);
    const int3 start = (int3)(GROUP_ID(0, GROUP_X) * (GROUP_X - PATCH_X + 1) + column - PATCH_X / 2,
                              get_global_id(1) * ITEM_Y, get_global_id(2) * ITEM_Z);
    // Work items past the block still meet the barriers. Scratch has room for what their outputs overhang.
    values += (uint)(start.z * pitch.y + min(start.y, block.outputs.y - 1) * pitch.x +
                     min(start.x + PATCH_X / 2, block.outputs.x + PATCH_X - 2));
    shared += get_local_id(1) * GROUP_X + column + PATCH_X / 2;

    REAL own[PLANES][ROWS], other[PLANES][ROWS];
    EACH(z, PLANES) EACH(y, ROWS) own[z][y] = values[(z + SEARCH_Z / 2) * pitch.y + (y + SEARCH_Y / 2) * pitch.x + SEARCH_X / 2];
    REAL sums[OUTPUT_COUNT], masses[OUTPUT_COUNT], whole_sums[OUTPUT_COUNT], whole_masses[OUTPUT_COUNT];
    EACH(output, OUTPUT_COUNT) sums[output] = masses[output] = whole_sums[output] = whole_masses[output] = 0;
    const REAL full_slope = -tuning.steepness / PATCH_VOXELS, intercept = tuning.steepness * tuning.allowance;
    int turn = 0;
    // A group that lies wholly outside the mask only copies.
    bool has_mean = false;
    EACH(output, OUTPUT_COUNT) {
        const int3 at = start + (int3)(0, output % ITEM_Y, output / ITEM_Y);
        has_mean |= is_output(block, at) && is_ordinary(tuning, CENTRE_OF(own, output));
    }
    const bool is_needed = has_invalid ? any_in_group(votes, has_mean) : tuning.scale != 0;
    const int columns = is_chosen && is_needed ? SEARCH_Z * SEARCH_X : 0;
    NO_UNROLL for (int index = 0; index < columns; index++) {
        const int dx = index % SEARCH_X - SEARCH_X / 2, dz = index / SEARCH_X - SEARCH_Z / 2;
        global const REAL *next = values + (index / SEARCH_X * pitch.y + index % SEARCH_X);
        const REAL across = NUMBERS(FALLOFF_AT)[0] * (dx * dx) + NUMBERS(FALLOFF_AT)[2] * (dz * dz);
        // From one offset along y to the next, all rows but one are in registers already.
        UNROLL for (int y = 1; y < ROWS; y++, next += pitch.x) EACH(z, PLANES) other[z][y] = next[z * pitch.y];
        NO_UNROLL for (int dy = -(SEARCH_Y / 2); dy <= SEARCH_Y / 2; dy++, next += pitch.x) {
            EACH(z, PLANES) EACH(y, ROWS) other[z][y] = y + 1 < ROWS ? other[z][min(y + 1, ROWS - 1)] : next[z * pitch.y];
            REAL squares[OUTPUT_COUNT], pairs[OUTPUT_COUNT];
            sum_columns(own, other, has_invalid, false, squares);
            sum_along_x(shared + (turn ^= SET_SIZE), squares);
            if (has_invalid) {
                sum_columns(own, other, true, true, pairs);
                sum_along_x(shared + (turn ^= SET_SIZE), pairs);
            }
            const REAL spatial = HAS_FALLOFF ? fma(NUMBERS(FALLOFF_AT)[1], (REAL)(dy * dy), across) : 0;
            EACH(output, OUTPUT_COUNT) {
                const REAL slope = has_invalid && pairs[output] != PATCH_VOXELS ? -tuning.steepness / pairs[output] : full_slope;
                const REAL weight = power_of_two(fmin(fma(squares[output], slope, intercept + spatial), spatial));
                const REAL term = term_of(CENTRE_OF(other, output), base_of(tuning, CENTRE_OF(own, output)));
                if (has_invalid && isnan(term)) continue;
                sums[output] = fma(weight, term, sums[output]);
                masses[output] += weight;
            }
        }
        if (HAS_LONG_SUMS) EACH(output, OUTPUT_COUNT) {
            whole_sums[output] += sums[output], whole_masses[output] += masses[output];
            sums[output] = masses[output] = 0;
        }
    }

    if (!is_chosen || column < PATCH_X / 2 || column >= GROUP_X - PATCH_X / 2) return;
    EACH(output, OUTPUT_COUNT) {
        const int3 at = start + (int3)(0, output % ITEM_Y, output / ITEM_Y);
        if (!is_output(block, at)) continue;
        const REAL centre = CENTRE_OF(own, output);
        const REAL mean = HAS_LONG_SUMS ? whole_sums[output] / whole_masses[output] : sums[output] / masses[output];
        if (is_ordinary(tuning, centre)) {
            store(block, at, result_of(tuning, base_of(tuning, centre), mean));
        } else {
            const Voxel voxel = fetch_centre(source, block, at);
            if (!is_hole(tuning, voxel)) store(block, at, cast(voxel.raw));
        }
    }
}

// Only one of these two kernels does the work for a block. They are separate so that `mean_of_all`
// needs no registers for invalid voxels.
kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, 1))) void mean_of_all(STEP_PARAMETERS) {
    const Block block = BLOCK;
    local REAL shared[SHARED_SIZE];
    take_means(source, block, table, first_values, (int2)(ROW_PITCH, PLANE_PITCH), shared, 0, false, !(MAY_BE_INVALID && HAS_INVALID));
}

#if MAY_BE_INVALID
kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, 1))) void mean_of_valid(STEP_PARAMETERS) {
    const Block block = BLOCK;
    local REAL shared[SHARED_SIZE];
    local int votes;
    take_means(source, block, table, first_values, (int2)(ROW_PITCH, PLANE_PITCH), shared, &votes, true, HAS_INVALID);
}
#endif

#if OMITS_NAN && PATCH_VOXELS > 1
// The distance of a box's voxel from its corner.
#define CELL(index, width, height) \
    ((index) / ((width) * (height)) * PLANE_PITCH + (index) / (width) % (height) * ROW_PITCH + (index) % (width))

// A hole has no centre of weight 1, so all its weights may underflow. They are therefore taken
// relative to the greatest so far, as in an online softmax. A filter with patches has no spatial
// weights.
kernel void fill_holes(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (!HAS_INVALID || !is_output(block, at)) return;
    const Tuning tuning = tuning_of(table, counters);
    if (!is_hole(tuning, fetch_centre(source, block, at))) return;
    global const REAL *corner = first_values + (uint)(at.z * PLANE_PITCH + at.y * ROW_PITCH + at.x);
    global const REAL *own = corner + CELL(SEARCH_X * SEARCH_Y * SEARCH_Z / 2, SEARCH_X, SEARCH_Y);
    REAL near = NAN;
    NO_UNROLL for (int cell = 0; cell < PATCH_VOXELS && !is_ordinary(tuning, near); cell++) near = own[CELL(cell, PATCH_X, PATCH_Y)];
    const REAL base = base_of(tuning, near);
    REAL least = INFINITY, sum = 0, mass = 0;
    NO_UNROLL for (int index = 0; index < SEARCH_X * SEARCH_Y * SEARCH_Z && is_ordinary(tuning, near); index++) {
        global const REAL *other = corner + CELL(index, SEARCH_X, SEARCH_Y);
        const REAL neighbour = other[CELL(PATCH_VOXELS / 2, PATCH_X, PATCH_Y)];
        if (!is_ordinary(tuning, neighbour)) continue;
        REAL squares = 0, pairs = 0;
        for (int z = 0; z < PATCH_Z; z++) EACH(y, PATCH_Y) EACH(x, PATCH_X) {
            const int cell = z * PLANE_PITCH + y * ROW_PITCH + x;
            const REAL difference = other[cell] - own[cell];
            if (!isnan(difference)) squares = fma(difference, difference, squares), pairs++;
        }
        if (pairs == 0) continue;
        const REAL excess = fmax(squares / pairs - tuning.allowance, (REAL)0), before = least;
        least = fmin(least, excess);
        const REAL fade = power_of_two((least - before) * tuning.steepness);
        const REAL weight = power_of_two((least - excess) * tuning.steepness);
        sum = fma(weight, term_of(neighbour, base), sum * fade);
        mass = fma(mass, fade, weight);
    }
    finish(source, block, at, mass > 0, result_of(tuning, base, sum / mass));
}
#endif
