// The first pass of stencils and of selection in large windows. It reads the source, reduces it
// along z, and writes it to scratch memory, padded in x and y. With a single tap it only pads.
// Sums work on floats, and all else on keys.
//
// A second launch does the same for each voxel's validity, but only if the first has set
// HAS_INVALID.
//
// The host defines:
//   SUMS              the reduction is a weighted sum, not a minimum
//   AVERAGES          the sum is divided by the sum of the valid weights (normalised convolution)
//   INVERTS           keys are inverted, which turns the minimum into a maximum
//   NEEDS_VALIDITY    later passes need the validity, if any voxel is invalid
//   HAS_ZERO_WEIGHTS  some weight of some pass is 0
//   FIRST_TAPS        the number of weights along z
//   FIRST_AT          their index in the table
//   FILL_AT           the index in the table of the constant border's value
//   FIRST_OUTPUTS     the outputs along z of one work item
//   VALIDITY_ROWS     the rows of one work item in the second launch

#if SUMS
#define IDENTITY ((WORK)0)
#define FOLD(total, value, weight) fma(value, weight, total)
#define MERGE(a, b) ((a) + (b))
#else
#define IDENTITY ((WORK)ALL_BITS)
#define FOLD(total, value, weight) min(total, value)
#define MERGE(a, b) min(a, b)
#endif

// Folds LENGTH taps into COUNT neighbouring outputs, which share their loads. `LOAD(first, i)` is
// the input at `first + i`, where `first` is a multiple of 16 and `i` a constant. Long lines go 16 taps
// at a time, as unrolling them whole would take seconds to compile.
#define FOLD_LINE(totals, COUNT, weights, LENGTH, LOAD)                           \
    {                                                                             \
        WORK line[(COUNT) + MOST_AT_ONCE - 1];                                    \
        UNROLL for (int i = 0; i < (COUNT) - 1; i++) line[i] = LOAD(0, i);        \
        NO_UNROLL for (int first = 0; first < LOOPED(LENGTH); first += 16) {      \
            FOLD_TAPS(totals, COUNT, weights, first, 16, LOAD)                    \
            UNROLL for (int i = 0; i < (COUNT) - 1; i++) line[i] = line[i + 16];  \
        }                                                                         \
        FOLD_TAPS(totals, COUNT, weights, LOOPED(LENGTH), (LENGTH) - LOOPED(LENGTH), LOAD) \
    }
#define MOST_AT_ONCE 31
#define LOOPED(length) ((length) <= MOST_AT_ONCE ? 0 : ((length) - 1) / 16 * 16)

// Every output takes its taps in the same order, so its rounding does not depend on its position.
// Zero weights are skipped, as 0 times NaN is NaN.
#define FOLD_TAPS(totals, COUNT, weights, first, taps, LOAD)                      \
    UNROLL for (int tap = 0; tap < (taps); tap++) line[(COUNT) - 1 + tap] = LOAD(first, (COUNT) - 1 + tap); \
    UNROLL for (int tap = 0; tap < (taps); tap++) {                               \
        const WORK weight = (weights)[(first) + tap];                             \
        if (HAS_ZERO_WEIGHTS && weight == 0) continue;                            \
        UNROLL for (int i = 0; i < (COUNT); i++) (totals)[i] = FOLD((totals)[i], line[i + tap], weight); \
    }

#define WEIGHTS(offset) ((global const WORK *)table + (offset))

FUNCTION WORK validity_of(Voxel voxel) {
    return is_omitted(voxel) ? OMITTED : !SUMS && is_propagated(voxel) ? PROPAGATED : VALID;
}

FUNCTION WORK value_of(Voxel voxel, global const uint *table) {
    if (is_omitted(voxel)) return IDENTITY;
#if SUMS
    return FILLS && voxel.outside ? *WEIGHTS(FILL_AT) : to_real(voxel.raw);
#else
    return is_propagated(voxel) ? 0 : to_key(voxel.raw) ^ (INVERTS ? ALL_BITS : 0);
#endif
}

FUNCTION WORK input_of(Voxel voxel, global const uint *table, bool wants_validity, bool *has_invalid) {
    *has_invalid |= is_omitted(voxel) || (!SUMS && is_propagated(voxel));
    return wants_validity ? validity_of(voxel) : value_of(voxel, table);
}

// Stores the result of a stencil. Only an average looks at the sum of its valid weights.
FUNCTION void finish_total(SOURCE, Block block, int3 at, WORK total, WORK weight) {
#if AVERAGES
    // Rounding must not take the average of finite values past the greatest float.
    WORK average = total / weight;
    if (IN_IS_FLOAT && isinf(average) && isfinite(total)) average = AS(WORK, AS(WORK_BITS, average) - 1);
    finish(source, block, at, !NEEDS_VALIDITY || weight != 0, encode(average));
#elif SUMS
    store(block, at, encode(total));
#else
    const Word raw = from_key(total ^ (INVERTS ? ALL_BITS : 0));
    finish(source, block, at, !is_nan(raw), cast(raw));
#endif
}

// Returns whether any voxel was invalid.
FUNCTION bool fold_along_z(SOURCE, Block block, global const uint *table, int3 at,
                         bool wants_validity, global WORK *into, int2 pitch) {
    const int depth = block.outputs.z + SIZE_Z - FIRST_TAPS;
    if (at.x >= block.outputs.x + SIZE_X - 1 || at.y >= block.outputs.y + SIZE_Y - 1 ||
        at.z >= depth)
        return false;
    const Place at_x = place(block, 0, at.x), at_y = place(block, 1, at.y);
    WORK totals[FIRST_OUTPUTS];
    UNROLL for (int i = 0; i < FIRST_OUTPUTS; i++) totals[i] = IDENTITY;
    bool has_invalid = false;
#define ALONG_Z(first, i) \
    input_of(fetch(source, block, at_x, at_y, place(block, 2, at.z + (first) + (i))), table, wants_validity, &has_invalid)
    FOLD_LINE(totals, FIRST_OUTPUTS, WEIGHTS(FIRST_AT), FIRST_TAPS, ALONG_Z)
    UNROLL for (int i = 0; i < FIRST_OUTPUTS; i++) {
        if (at.z + i < depth) into[(uint)((at.z + i) * pitch.y + at.y * pitch.x + at.x)] = totals[i];
    }
    return has_invalid;
}

kernel void first_pass(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const bool wants_validity = NEEDS_VALIDITY && REPEAT;
    if (wants_validity && !HAS_INVALID) return;
    // Fewer work items make the second launch cheaper where it has nothing to do, as is usual.
    const int rows = wants_validity ? VALIDITY_ROWS : 1;
    NO_UNROLL for (int y = 0; y < rows; y++) {
        const int3 at = (int3)(get_global_id(0), get_global_id(1) * rows + y, get_global_id(2) * FIRST_OUTPUTS);
        global WORK *into = wants_validity ? first_validity : first_values;
        const bool has_invalid = fold_along_z(source, block, table, at, wants_validity, into, (int2)(ROW_PITCH, PLANE_PITCH));
        if (NEEDS_VALIDITY && has_invalid && !wants_validity) HAS_INVALID = 1;
    }
}
