// Convolution by FFT along x and y, in tiles, and by a direct sum along z. It follows classify.cl.
//
// A group transforms a few lines of a plane in local memory, in place. Forward transforms decimate
// in frequency and leave the spectrum in digit-reversed order. The same passes in reverse, over the
// conjugate, decimate in time and take that order back, so nothing is ever reordered.
//
// The host defines, besides what classify.cl needs:
//   PASSES_X, _Y              PASS(span, radix) for each pass of a forward transform
//   REVERSED_X, _Y            the same in reverse
//   TWIDDLES_X_AT, _Y_AT      the index in the table of the roots of unity
//   FACTORS_AT                the index in the table of 1 / POINTS, and then of the greatest |weight|
//   LINES                     the rows or columns of one group; it divides both lengths
//   FREQUENCIES, STRETCHES    the work items of a group of sum_along_z, across and along z
//   STRETCH                   the outputs of one of those work items at a time

#define Complex JOIN(WORK, 2)
#define POINTS (LENGTH_X * LENGTH_Y)
#define NUMBERS(at) ((global const WORK *)table + (at))

// Layer 0 has the spectra of the ordinary values, and layer 1 those of the markers.
#define LAYERS (MAY_BE_HUGE && (HAS_INVALID & 1 << MARKER) ? 2 : 1)
#define SPECTRUM(layer, z) \
    ((global Complex *)((layer) ? first_validity : first_values) + PLANE_NUMBER(z) * POINTS)
#define KERNEL_SPECTRUM(z) ((global Complex *)second_validity + (uint)(z) * POINTS)

// Lines are interleaved. The odd pitch avoids bank conflicts when a line is read along its length.
#define PITCH (LINES | 1)
// Shares `count` places among the work items. A constant number of turns lets loads run ahead.
#define EACH(i, count)                                                             \
    _Pragma("unroll 6") for (uint taken = 0; taken < (count); taken += GROUP)      \
        for (uint i = taken + get_local_id(0), once = 1;                           \
             once && ((count) % GROUP == 0 || i < (count)); once = 0)

FUNCTION Complex times(Complex a, Complex b) {
    return (Complex)(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x));
}

FUNCTION Complex times_minus_i(Complex a) { return (Complex)(a.y, -a.x); }

FUNCTION Complex plus_times(Complex a, WORK factor, Complex b) { return fma((Complex)factor, b, a); }

// Adds the conjugate of the correlation of two spectra.
FUNCTION Complex correlated(Complex total, Complex value, Complex weight) {
    return (Complex)(fma(value.y, weight.y, fma(value.x, weight.x, total.x)),
                     fma(-value.y, weight.x, fma(value.x, weight.y, total.y)));
}

FUNCTION void dft4(Complex *v, int step) {
    const Complex a = v[0] + v[2 * step], b = v[0] - v[2 * step];
    const Complex c = v[step] + v[3 * step], d = times_minus_i(v[step] - v[3 * step]);
    v[0] = a + c, v[step] = b + d, v[2 * step] = a - c, v[3 * step] = b - d;
}

#if REAL_WIDTH == 64
#define EXACT(number) number
#else
#define EXACT(number) number##f
#endif

FUNCTION void dft(Complex *v, int radix) {
    if (radix == 2) {
        const Complex difference = v[0] - v[1];
        v[0] += v[1], v[1] = difference;
    } else if (radix == 3) {
        const WORK sine = EXACT(0.86602540378443865);
        const Complex sum = v[1] + v[2], turned = times_minus_i(v[1] - v[2]);
        const Complex middle = plus_times(v[0], -0.5f, sum);
        v[0] += sum, v[1] = plus_times(middle, sine, turned),
                     v[2] = plus_times(middle, -sine, turned);
    } else if (radix == 4) {
        dft4(v, 1);
    } else if (radix == 5) {
        const WORK cos1 = EXACT(0.30901699437494742), cos2 = EXACT(-0.80901699437494742);
        const WORK sin1 = EXACT(0.95105651629515357), sin2 = EXACT(0.58778525229247313);
        const Complex a = v[1] + v[4], b = v[2] + v[3];
        const Complex c = times_minus_i(v[1] - v[4]), d = times_minus_i(v[2] - v[3]);
        const Complex even1 = plus_times(plus_times(v[0], cos1, a), cos2, b);
        const Complex even2 = plus_times(plus_times(v[0], cos2, a), cos1, b);
        const Complex odd1 = plus_times(sin1 * c, sin2, d), odd2 = plus_times(sin2 * c, -sin1, d);
        v[0] += a + b;
        v[1] = even1 + odd1, v[2] = even2 + odd2, v[3] = even2 - odd2, v[4] = even1 - odd1;
    } else {
        const WORK root = EXACT(0.70710678118654752);
        dft4(v, 2), dft4(v + 1, 2);
        const Complex even[4] = {v[0], v[2], v[4], v[6]};
        const Complex odd[4] = {v[1], root * (v[3] + times_minus_i(v[3])), times_minus_i(v[5]),
                                root * (times_minus_i(v[7]) - v[7])};
    UNROLL for (int k = 0; k < 4; k++) v[k] = even[k] + odd[k], v[k + 4] = even[k] - odd[k];
    }
}

// Transforms each `span` of the lines into `radix` shorter ones, or the reverse.
FUNCTION void pass(local Complex *lines, global const WORK *roots, uint length, uint span, int radix, bool is_forward) {
    const uint stride = span / radix;
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (uint i = get_local_id(0); i < LINES * length / radix; i += GROUP) {
        const uint butterfly = i / LINES, offset = butterfly % stride;
        local Complex *first = lines + (butterfly / stride * span + offset) * PITCH + i % LINES;
        Complex v[8];
        UNROLL for (int k = 0; k < 8; k++) if (k < radix) v[k] = first[k * stride * PITCH];
        if (is_forward) dft(v, radix);
        UNROLL for (int k = 1; k < 8; k++) {
            if (k < radix && stride > 1) v[k] = times(v[k], ((global const Complex *)roots)[k * offset * (length / span)]);
        }
        if (!is_forward) dft(v, radix);
        UNROLL for (int k = 0; k < 8; k++) if (k < radix) first[k * stride * PITCH] = v[k];
    }
}

#define PASS(span, radix) pass(lines, roots, length, span, radix, is_forward);
#define TRANSFORM(passes, axis, forward)                           \
    {                                                              \
        global const WORK *roots = NUMBERS(TWIDDLES_##axis##_AT); \
        const uint length = LENGTH_##axis;                         \
        const bool is_forward = forward;                           \
        passes##_##axis barrier(CLK_LOCAL_MEM_FENCE);              \
    }

// These copy the rows or the columns of a group between a plane and local memory.
#define FIRST_LINE (GROUP_ID(0, GROUP) * LINES)
#define IN_ROWS(i) lines[i % LENGTH_X * PITCH + i / LENGTH_X]
#define OF_ROWS(plane, i) (plane)[FIRST_LINE * LENGTH_X + i]
#define IN_COLUMNS(i) lines[i / LINES * PITCH + i % LINES]
#define OF_COLUMNS(plane, i) (plane)[i / LINES * LENGTH_X + FIRST_LINE + i % LINES]

// This and kernel_columns run once, before the first block.
GROUPED kernel_rows(STEP_PARAMETERS) {
    local Complex lines[LENGTH_X * PITCH];
    const int z = get_global_id(2);
    EACH(i, LINES * LENGTH_X) {
        const int x = i % LENGTH_X, y = FIRST_LINE + i / LENGTH_X;
        const WORK weight = x < SIZE_X && y < SIZE_Y ? NUMBERS(WEIGHTS_AT)[(z * SIZE_Y + y) * SIZE_X + x] : 0;
        IN_ROWS(i) = (Complex)(weight / NUMBERS(FACTORS_AT)[1], 0);
    }
    TRANSFORM(PASSES, X, true)
    EACH(i, LINES * LENGTH_X) OF_ROWS(KERNEL_SPECTRUM(z), i) = IN_ROWS(i);
}

GROUPED kernel_columns(STEP_PARAMETERS) {
    local Complex lines[LENGTH_Y * PITCH];
    global Complex *plane = KERNEL_SPECTRUM(get_global_id(2));
    EACH(i, LINES * LENGTH_Y) IN_COLUMNS(i) = OF_COLUMNS(plane, i);
    TRANSFORM(PASSES, Y, true)
    EACH(i, LINES * LENGTH_Y) OF_COLUMNS(plane, i) = IN_COLUMNS(i);
}

// The rows of the transform that hold any input.
#define FILLED_ROWS (HALF + SIZE_Y - 1)

GROUPED forward_rows(STEP_PARAMETERS) {
    local Complex lines[LENGTH_X * PITCH];
    const Block block = BLOCK;
    const Tile tile = TILE;
    const int z = get_global_id(2), layers = LAYERS;
    const WORK_BITS limit = CLASSIFIED(z)->limit, marker = CLASSIFIED(z)->marker;
    for (int layer = 0; layer < layers; layer++) {
        EACH(i, LINES * LENGTH_X) {
            const int x = i % LENGTH_X, y = FIRST_LINE + i / LENGTH_X;
            WORK parts[2];
            UNROLL for (int part = 0; part < 2; part++) {
                const WORK value = value_at(source, block, table, tile, x, y + part * HALF, z);
                const bool is_inside = x < tile.padded.x && y + part * HALF < tile.padded.y;
                const bool is_taken = layer ? magnitude(value) == marker : magnitude(value) <= limit;
                parts[part] = !is_inside || !is_taken ? 0 : layer ? copysign((WORK)1, value) : value;
            }
            IN_ROWS(i) = (Complex)(parts[0], parts[1]);
        }
        TRANSFORM(PASSES, X, true)
        EACH(i, LINES * LENGTH_X) OF_ROWS(SPECTRUM(layer, z), i) = IN_ROWS(i);
    }
}

// A flat kernel has nothing to sum along z, so this also multiplies the spectra and transforms the
// columns back.
GROUPED forward_columns(STEP_PARAMETERS) {
    local Complex lines[LENGTH_Y * PITCH];
    const int layers = LAYERS;
    for (int layer = 0; layer < layers; layer++) {
        global Complex *plane = SPECTRUM(layer, get_global_id(2));
        EACH(i, LINES * LENGTH_Y) IN_COLUMNS(i) = i < LINES * FILLED_ROWS ? OF_COLUMNS(plane, i) : (Complex)0;
        TRANSFORM(PASSES, Y, true)
#if SIZE_Z == 1
        EACH(i, LINES * LENGTH_Y) IN_COLUMNS(i) = correlated((Complex)0, IN_COLUMNS(i), OF_COLUMNS(KERNEL_SPECTRUM(0), i));
        TRANSFORM(REVERSED, Y, false)
#endif
        EACH(i, LINES * (SIZE_Z == 1 ? HALF : LENGTH_Y)) OF_COLUMNS(plane, i) = IN_COLUMNS(i);
    }
}

#if SIZE_Z > 1
// This works in place: a group moves along z, and writes only planes that it will not read again.
// Each work item keeps the next STRETCH input values in a ring of registers.
kernel __attribute__((reqd_work_group_size(FREQUENCIES * STRETCHES, 1, 1))) void sum_along_z(STEP_PARAMETERS) {
    const uint frequency = GROUP_ID(0, FREQUENCIES * STRETCHES) * FREQUENCIES + get_local_id(0) % FREQUENCIES;
    const int depth = OUTPUTS.z, last = depth + SIZE_Z - 2, layers = LAYERS;
    global const Complex *weights = KERNEL_SPECTRUM(0) + frequency;
    for (int layer = 0; layer < layers; layer++) {
        global Complex *column = SPECTRUM(layer, 0) + frequency;
        for (int start = 0; start < depth; start += STRETCHES * STRETCH) {
            const int z = start + get_local_id(0) / FREQUENCIES * STRETCH;
            Complex totals[STRETCH], ring[STRETCH];
            UNROLL for (int i = 0; i < STRETCH; i++) totals[i] = (Complex)0;
            if (z < depth) {
#define LOAD(plane) column[(uint)min(plane, last) * POINTS]
#define TAKE_TAPS(first, count)                                                                  \
    UNROLL for (int j = 0; j < (count); j++) {                                              \
        const Complex weight = weights[(uint)(first + j) * POINTS];                         \
        ring[(j + STRETCH - 1) % STRETCH] = LOAD(z + first + j + STRETCH - 1);              \
        UNROLL for (int i = 0; i < STRETCH; i++)                                            \
            totals[i] = correlated(totals[i], ring[(i + j) % STRETCH], weight);             \
    }
                UNROLL for (int i = 0; i < STRETCH - 1; i++) ring[i] = LOAD(z + i);
                NO_UNROLL for (int tap = 0; tap + STRETCH <= SIZE_Z; tap += STRETCH) TAKE_TAPS(tap, STRETCH)
                TAKE_TAPS(SIZE_Z / STRETCH * STRETCH, SIZE_Z % STRETCH)
            }
            barrier(CLK_GLOBAL_MEM_FENCE);
            UNROLL for (int i = 0; i < STRETCH; i++) {
                if (z + i < depth) column[(uint)(z + i) * POINTS] = totals[i];
            }
        }
    }
}

GROUPED inverse_columns(STEP_PARAMETERS) {
    local Complex lines[LENGTH_Y * PITCH];
    const int layers = LAYERS;
    for (int layer = 0; layer < layers; layer++) {
        global Complex *plane = SPECTRUM(layer, get_global_id(2));
        EACH(i, LINES * LENGTH_Y) IN_COLUMNS(i) = OF_COLUMNS(plane, i);
        TRANSFORM(REVERSED, Y, false)
        EACH(i, LINES * HALF) OF_COLUMNS(plane, i) = IN_COLUMNS(i);
    }
}
#endif

// Stores the outputs if the block has no special value. Otherwise it leaves the sums to
// `add_special_values`.
GROUPED inverse_rows(STEP_PARAMETERS) {
    local Complex lines[LENGTH_X * PITCH];
    const Block block = BLOCK;
    const Tile tile = TILE;
    const int z = get_global_id(2), layers = LAYERS;
    const bool has_special_values = HAS_INVALID;
    const WORK per_point = NUMBERS(FACTORS_AT)[0], unit = NUMBERS(FACTORS_AT)[1];
    for (int layer = 0; layer < layers; layer++) {
        global Complex *plane = SPECTRUM(layer, z);
        EACH(i, LINES * LENGTH_X) IN_ROWS(i) = OF_ROWS(plane, i);
        TRANSFORM(REVERSED, X, false)
        EACH(i, LINES * LENGTH_X) {
            const int x = i % LENGTH_X, y = FIRST_LINE + i / LENGTH_X;
            const Complex sums = IN_ROWS(i) * (Complex)(per_point, -per_point) * unit;
            if (has_special_values) {
                OF_ROWS(plane, i) = sums;
            } else if (y < HALF) {
                if (is_wanted(tile, x, y)) store_in(block, tile, x, y, z, sums.x);
                if (is_wanted(tile, x, y + HALF)) store_in(block, tile, x, y + HALF, z, sums.y);
            }
        }
    }
}

// Adds the special values, which were kept out of the FFT, to the sums whose windows hold them.
GROUPED add_special_values(STEP_PARAMETERS) {
    if (!HAS_INVALID) return;
    const Block block = BLOCK;
    const Tile tile = TILE;
    const int x = get_global_id(0) % TILE_X, first = get_global_id(0) / TILE_X * SPECIAL_ROWS, z = get_global_id(2);
    if (x >= tile.wanted_to.x || first >= tile.wanted_to.y) return;
    global const ClassifiedPlane *classified = CLASSIFIED(z);
    const uint kinds = classified->window_kinds;
    const WORK marker = AS(WORK, classified->window_marker);
    const bool spreads_markers = (kinds & 1 << MARKER) && classified->window_marker == NO_MARKER;
    WORK spikes[SPECIAL_ROWS];
    UNROLL for (int i = 0; i < SPECIAL_ROWS; i++) spikes[i] = 0;
    if ((kinds & 1 << SPIKE) || spreads_markers) {
        sum_spikes(source, block, table, tile, classified, spreads_markers, (int3)(x, first, z), spikes);
    }
#define SUM(layer) ((global const WORK *)SPECTRUM(layer, z))[(y % HALF * LENGTH_X + x) * 2 + y / HALF]
#define IS_REACHED(kind) (REACHED(classified, kind, y, x / 32) >> x % 32 & 1)
    NO_UNROLL for (int y = first; y < first + SPECIAL_ROWS; y++) {
        if (!is_wanted(tile, x, y)) continue;
        WORK sum = SUM(0);
        if (IS_REACHED(MARKER)) {
            const WORK term = SUM(1) * marker;
            const bool is_marginal = isinf(term) && isfinite(SUM(1) * (*NUMBERS(MARGIN_AT) * marker));
            sum += is_marginal ? AS(WORK, AS(WORK_BITS, term) - 1) : term;
        }
        // Adding a zero could change the sign of a sum that is zero.
        if (spikes[y - first] != 0) sum += spikes[y - first];
        const bool is_plus = IS_REACHED(PLUS_INFINITY), is_minus = IS_REACHED(MINUS_INFINITY);
        if (is_plus || is_minus) sum = is_plus && is_minus ? NAN : is_plus ? INFINITY : -INFINITY;
        store_in(block, tile, x, y, z, sum);
    }
}
