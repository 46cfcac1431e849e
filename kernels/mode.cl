// The most frequent value of each window, from the padded keys of the first pass.
//
// A work item counts its centre's key first, which mostly settles a window of labels. It then counts
// the others in ascending order, while enough voxels are left for one of them to win.
//
// The host defines, besides what first_pass.cl needs:
//   RUNS, RUNS_AT  the window's runs along x, and their index in the table. The bytes of each, from
//                  the lowest, are its x, y, z and length

// Both zeros of a float are one value.
FUNCTION Word unsigned_zero(Word key) { return IN_IS_FLOAT && key == TOP_BIT - 1 ? TOP_BIT : key; }

kernel void select_mode(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (!is_output(block, at)) return;
    const uint corner = at.z * PLANE_PITCH + at.y * ROW_PITCH + at.x;
    const uint centre = corner + CENTRE_Z * PLANE_PITCH + CENTRE_Y * ROW_PITCH + CENTRE_X;
    const bool has_invalid = NEEDS_VALIDITY && HAS_INVALID;
    const Word own = unsigned_zero(first_values[centre]);
    Word key = own, winner = own;
    int most = 0;
    bool is_spoilt = false;
    NO_UNROLL for (bool is_first = true;; is_first = false) {
        // `next` is the least key that is still to be counted, and `left` is the number of voxels
        // still to be counted.
        Word next = ALL_BITS;
        int count = 0, left = 0;
        NO_UNROLL for (int i = 0; i < RUNS; i++) {
            const uint run = table[RUNS_AT + i];
            const uint start = corner + (run >> 16 & 255) * PLANE_PITCH + (run >> 8 & 255) * ROW_PITCH + (run & 255);
            for (uint index = start; index < start + (run >> 24); index++) {
                const int validity = has_invalid ? first_validity[index] : VALID;
                const Word other = unsigned_zero(first_values[index]);
                const bool is_left = validity == VALID && other != own && (is_first || other > key);
                is_spoilt |= validity == PROPAGATED;
                count += validity == VALID && other == key;
                left += is_left;
                next = is_left ? min(next, other) : next;
            }
        }
        if (count > most) most = count, winner = key;
        if (is_spoilt || left <= most) break;
        key = next;
    }
    finish(source, block, at, most > 0 && !is_spoilt, cast(from_key(winner)));
}
