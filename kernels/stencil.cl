// Sums and extremes, after the first pass. A separable stencil goes on along x and then along y; a
// dense one is a pass along y for each of its columns.

#define WORK4 JOIN(WORK, 4)

#if IS_SEPARABLE
FUNCTION void fold_along_x(global const uint *table, global const WORK4 *from, global WORK4 *into) {
    WORK totals[4] = {IDENTITY, IDENTITY, IDENTITY, IDENTITY};
    MIDDLE_UNROLL for (int x = 0; x < SIZE_X + 3; x += 4) {
        const WORK4 values = from[x / 4];
        TAKE(totals, 4, WEIGHTS(MIDDLE_AT), SIZE_X, x, values.s0)
        TAKE(totals, 4, WEIGHTS(MIDDLE_AT), SIZE_X, x + 1, values.s1)
        TAKE(totals, 4, WEIGHTS(MIDDLE_AT), SIZE_X, x + 2, values.s2)
        TAKE(totals, 4, WEIGHTS(MIDDLE_AT), SIZE_X, x + 3, values.s3)
    }
    *into = (WORK4)(totals[0], totals[1], totals[2], totals[3]);
}

kernel void middle_pass(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 at = (int3)(get_global_id(0) * 4, get_global_id(1), get_global_id(2));
    if (at.x >= block.outputs.x || at.y >= block.outputs.y + SIZE_Y - 1) return;
    const uint index = at.z * PLANE_PITCH + at.y * ROW_PITCH + at.x;
    fold_along_x(table, (global const WORK4 *)(first_values + index), (global WORK4 *)(second_values + index));
    if (NEEDS_VALIDITY && FLAWED) {
        fold_along_x(table, (global const WORK4 *)(first_validity + index), (global WORK4 *)(second_validity + index));
    }
}
#endif

#define LAST_COLUMNS (IS_SEPARABLE ? 1 : SIZE_X)
#define LAST_PLANES (IS_SEPARABLE ? 1 : SIZE_Z)

FUNCTION void drain(WORK *part, WORK *whole) {
    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) {
        whole[i] = MERGE(whole[i], part[i]);
        part[i] = IDENTITY;
    }
}

// Long sums are taken in parts, which keeps the rounding errors small.
FUNCTION void fold_along_y(global const uint *table, global const WORK *from, int2 pitch, WORK *totals) {
    WORK column_totals[LAST_OUTPUTS], plane_totals[LAST_OUTPUTS];
    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) column_totals[i] = plane_totals[i] = totals[i] = IDENTITY;
    NO_UNROLL for (int z = 0; z < LAST_PLANES; z++) {
        NO_UNROLL for (int x = 0; x < LAST_COLUMNS; x++) {
            global const WORK *weights = WEIGHTS(LAST_AT) + (z * LAST_COLUMNS + x) * SIZE_Y;
            global const WORK *column = from + z * pitch.y + x;
            LAST_UNROLL for (int y = 0; y < LAST_OUTPUTS + SIZE_Y - 1; y++) {
                const WORK value = column[y * pitch.x];
                TAKE(column_totals, LAST_OUTPUTS, weights, SIZE_Y, y, value)
            }
            if (HAS_LONG_PLANES) drain(column_totals, plane_totals);
        }
        drain(HAS_LONG_PLANES ? plane_totals : column_totals, totals);
    }
}

kernel void last_pass(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 start = (int3)(get_global_id(0), get_global_id(1) * LAST_OUTPUTS, get_global_id(2));
    if (!is_output(block, start)) return;
    const uint index = start.z * PLANE_PITCH + start.y * ROW_PITCH + start.x;
    const int2 pitch = (int2)(ROW_PITCH, PLANE_PITCH);
    WORK totals[LAST_OUTPUTS];
    fold_along_y(table, (IS_SEPARABLE ? second_values : first_values) + index, pitch, totals);

#if AVERAGES
    // The constant has the very bits that the sum over a full window has.
    WORK weights[LAST_OUTPUTS];
    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) weights[i] = *WEIGHTS(FULL_WEIGHT_AT);
    if (NEEDS_VALIDITY && FLAWED) fold_along_y(table, (IS_SEPARABLE ? second_validity : first_validity) + index, pitch, weights);
#endif

    UNROLL for (int i = 0; i < LAST_OUTPUTS; i++) {
        const int3 at = start + (int3)(0, i, 0);
        if (at.y < block.outputs.y) {
#if AVERAGES
            // Rounding must not take the average of finite values past the greatest float.
            WORK average = totals[i] / weights[i];
            if (IN_IS_FLOAT && isinf(average) && isfinite(totals[i])) average = nextafter(average, (WORK)0);
            finish(source, block, at, !NEEDS_VALIDITY || weights[i] != 0, encode(average));
#elif SUMS
            store(block, at, encode(totals[i]));
#else
            const Word raw = from_key(totals[i] ^ (INVERTS ? ALL_BITS : 0));
            finish(source, block, at, !is_nan(raw), cast(raw));
#endif
        }
    }
}
