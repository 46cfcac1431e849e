// Bit-sliced radix selection. It decides the answer one bit at a time from the top: count the
// candidates that have a 0 there, compare the count with the rank, and drop those that disagree.
//
// A group computes one tile. A patch is the tile's cross-section in y and z with its halo, and a
// column is the patch at one x. Each word of a bit plane holds one bit of 32 voxels of a column, so
// counting candidates is a popcount. A bit mask picks each output's window out of the patch.
//
// The host defines, besides what selection.cl needs:
//   TILE_X, _Y, _Z  the outputs of a group
//   GROUP_SIZE      the work items of a group
//   WORDS           the words of one column in one bit plane
//   MASKS_AT        the index in the table of the windows' bit masks
//   ADDERS          the carry-save adders that count_bits uses in place of popcounts
//   PLANE_UNROLL    how far the loop over bit planes is unrolled, as a pragma
//   TAKES_PTX       the compiler accepts NVIDIA's inline assembly

#define PATCH_Y (TILE_Y + SIZE_Y - 1)
#define PATCH_CELLS (PATCH_Y * (TILE_Z + SIZE_Z - 1))
#define PATCH_OUTPUTS (TILE_Y * TILE_Z)
#define JOBS (PATCH_OUTPUTS * TILE_X)
#define COLUMNS (TILE_X + SIZE_X - 1)
#define WINDOW_WORDS (SIZE_X * WORDS)
#define OMITTED_PLANE IN_WIDTH
#define PROPAGATED_PLANE (IN_WIDTH + 1)
// Keys are transposed in parts of at most 32 bits, with narrow ones packed side by side.
#define PART_WIDTH (IN_WIDTH < 32 ? IN_WIDTH : 32)
#define PARTS (IN_WIDTH / PART_WIDTH)
// With wide keys, one candidate is usually left long before the last bit, and is then fetched.
#define STOPS_EARLY (IN_WIDTH >= 32)
// If WORDS is even, a column's words are stored in pairs, so that one load reads two.
#define ADJACENT (2 - WORDS % 2)
#define PLANE(plane, word, column) planes[plane][(word) / ADJACENT][column][(word) % ADJACENT]

typedef struct {
    Place y, z;
} Row;

// Transposes a bit matrix: afterwards bit i of rows[b] is what bit b of key i was.
FUNCTION void transpose(uint *rows) {
    UNROLL for (int round_number = 0; round_number < 5; round_number++) {
        const int distance = 16 >> round_number;
        const uint low = 0xffffffffu / ((1u << distance) + 1);
        UNROLL for (int i = 0; i < PART_WIDTH; i++) {
            if (distance < PART_WIDTH && !(i & distance)) {
                const uint a = rows[i], b = rows[i + distance];
                rows[i] = bitselect(b << distance, a, low);
                rows[i + distance] = bitselect(b, a >> distance, low);
            }
        }
    }
}

// The carry of a full adder, from the sum before, between and after its two terms. The terms
// themselves then need no registers.
FUNCTION uint carry_of(uint sum, uint partial, uint next) {
#if TAKES_PTX
    // From plain C, the compiler derives a form that uses the terms again.
    uint carry;
    __asm__("lop3.b32 %0, %1, %2, %3, 0x74;" : "=r"(carry) : "r"(sum), "r"(partial), "r"(next));
    return carry;
#else
    return bitselect(sum, ~next, partial);
#endif
}

// A Harley-Seal popcount. Popcounts are slow on most GPUs, so some pairs of words first go through
// a carry-save adder, which leaves one word to count for two.
FUNCTION int count_bits(const uint *words) {
    uint sum = words[0];
    int twos = 0;
    UNROLL for (int i = 0; i < ADDERS; i++) {
        const uint partial = sum ^ words[2 * i + 1], next = partial ^ words[2 * i + 2];
        twos += popcount(carry_of(sum, partial, next));
        sum = next;
    }
    int ones = popcount(sum);
    UNROLL for (int i = 2 * ADDERS + 1; i < WINDOW_WORDS; i++) ones += popcount(words[i]);
    return ones + 2 * twos;
}

kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void select_by_bit_planes(STEP_PARAMETERS) {
    const Block block = BLOCK;
    local uint planes[IN_WIDTH + 2][WORDS / ADJACENT][COLUMNS][ADJACENT] __attribute__((aligned(8)));
    local Row rows[32 * WORDS];
    // Over the whole tile: the bits set in some key, those clear in some key, and whether any voxel
    // is excluded or NaN. Bits that are the same in all keys are skipped.
    local uint some_set[PARTS], some_clear[PARTS], tile_has_invalid;
    const int item = get_local_id(0);
    const int3 origin = (int3)(GROUP_ID(0, GROUP_SIZE) * TILE_X, get_global_id(1) * TILE_Y, get_global_id(2) * TILE_Z);

    for (int i = item; i < 32 * WORDS; i += GROUP_SIZE) {
        const int cell = min(i, PATCH_CELLS - 1);
        rows[i] = (Row){place(block, 1, origin.y + cell % PATCH_Y), place(block, 2, origin.z + cell / PATCH_Y)};
    }
    if (item == 0) {
        UNROLL for (int part = 0; part < PARTS; part++) some_set[part] = some_clear[part] = 0;
        tile_has_invalid = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int job = item; job < WORDS * COLUMNS; job += GROUP_SIZE) {
        const int word = job / COLUMNS, column = job % COLUMNS;
        if (origin.x + column >= block.outputs.x + SIZE_X - 1) continue;
        const Place at_x = place(block, 0, origin.x + column);
        Word keys[32];
        uint excluded = 0, nans = 0;
        bool has_nan = false;
        UNROLL for (int i = 0; i < 32; i++) {
            const Row row = rows[32 * word + i];
            const Voxel voxel = fetch(source, block, at_x, row.y, row.z);
            keys[i] = to_key(voxel.raw);
            excluded |= (uint)voxel.excluded << i;
            has_nan |= is_nan(voxel.raw);
        }
        if (has_nan) {
            UNROLL for (int i = 0; i < 32; i++) nans |= (uint)is_nan(from_key(keys[i])) << i;
        }
        if (MAY_OMIT) PLANE(OMITTED_PLANE, word, column) = excluded | (OMITS_NAN ? nans : 0);
        if (PROPAGATES_NAN) PLANE(PROPAGATED_PLANE, word, column) = nans & ~excluded;
        if (excluded | nans) atomic_or(&tile_has_invalid, 1);

        UNROLL for (int part = 0; part < PARTS; part++) {
            uint bits[PART_WIDTH], set = 0, everywhere = 0xffffffffu;
            UNROLL for (int i = 0; i < PART_WIDTH; i++) {
                bits[i] = 0;
                UNROLL for (int j = 0; j < 32; j += PART_WIDTH) bits[i] += (uint)(keys[i + j] >> (32 * part % IN_WIDTH)) << j;
                set |= bits[i];
                everywhere &= bits[i];
            }
            atomic_or(&some_set[part], set);
            atomic_or(&some_clear[part], ~everywhere);
            transpose(bits);
            UNROLL for (int b = 0; b < PART_WIDTH; b++) PLANE(32 * part + b, word, column) = bits[b];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    Word set = 0, clear = 0;
    UNROLL for (int part = 0; part < PARTS; part++) {
        UNROLL for (int j = 0; j < 32; j += PART_WIDTH) {
            set |= (Word)(some_set[part] >> j) << (32 * part % IN_WIDTH);
            clear |= (Word)(some_clear[part] >> j) << (32 * part % IN_WIDTH);
        }
    }
    const Word varying = set & clear & ALL_BITS;

    NO_UNROLL for (int first_job = 0; first_job < JOBS; first_job += GROUP_SIZE) {
        // Neighbouring items read the same words.
        const uint job = first_job + item;
        const int output = job % PATCH_OUTPUTS, column = job / PATCH_OUTPUTS;
        const int3 at = origin + (int3)(column, output % TILE_Y, output / TILE_Y);
        if ((JOBS % GROUP_SIZE && job >= JOBS) || !is_output(block, at)) continue;
#define PLANE_WORD(plane, i) PLANE(plane, (i) % WORDS, column + (i) / WORDS)

        Word answers[PICKS];
        bool has_answer = true;
        UNROLL for (int pick = 0; pick < PICKS; pick++) {
            uint alive[WINDOW_WORDS];
            UNROLL for (int i = 0; i < WINDOW_WORDS; i++) alive[i] = table[MASKS_AT + output * WINDOW_WORDS + i];
            int candidates = TAPS;
            if ((MAY_OMIT || PROPAGATES_NAN) && tile_has_invalid) {
                uint propagated = 0;
                UNROLL for (int i = 0; i < WINDOW_WORDS; i++) {
                    if (MAY_OMIT) alive[i] &= ~PLANE_WORD(OMITTED_PLANE, i);
                    if (PROPAGATES_NAN) propagated |= alive[i] & PLANE_WORD(PROPAGATED_PLANE, i);
                }
                candidates = count_bits(alive);
                has_answer = candidates > 0 && !propagated;
            }

            uint rank = rank_among(table, candidates, pick);
            Word key = set & ALL_BITS;
            PLANE_UNROLL for (int bit = IN_WIDTH - 1; bit >= 0; bit--) {
                if (!(varying >> bit & 1)) continue;
                uint with_zero[WINDOW_WORDS];
                UNROLL for (int i = 0; i < WINDOW_WORDS; i++) with_zero[i] = alive[i] & ~PLANE_WORD(bit, i);
                const uint zeros = count_bits(with_zero), beyond = rank - zeros;
                // All ones if the answer's bit is 0. A comparison instead of the shift would
                // compile to two instructions for each word below.
                const uint is_zero = as_int(beyond) >> 31;
                UNROLL for (int i = 0; i < WINDOW_WORDS; i++) alive[i] &= PLANE_WORD(bit, i) ^ is_zero;
                rank = min(rank, beyond);
                key += (Word)as_int(is_zero) << bit;
                candidates = is_zero ? zeros : candidates - zeros;
                if (STOPS_EARLY && candidates <= 1) break;
            }

            if (STOPS_EARLY) {
                uint survivors = 1;
                int found = 0;
                UNROLL for (int i = 0; i < WINDOW_WORDS; i++) {
                    if (alive[i]) survivors = alive[i], found = i;
                }
                const Row row = rows[found % WORDS * 32 + 31 - clz(survivors)];
                answers[pick] = fetch(source, block, place(block, 0, at.x + found / WORDS), row.y, row.z).raw;
            } else {
                answers[pick] = from_key(key);
            }
        }
        finish_selection(source, block, at, has_answer, answers);
    }
}
