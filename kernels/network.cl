// Selection in windows of up to 32 voxels. Each work item runs a comparator network on keys in
// registers: Batcher's merge exchange sort, or a selection network for the median of 27. The
// compiler removes the comparisons that cannot affect the wanted rank.
//
// The host defines, besides what selection.cl needs:
//   TILE_X, _Y, _Z  the outputs of a group, which has TILE_X by TILE_Y work items
//   EACH_TAP(F)     F(index, x, y, z) for every cell of the window
//   NETWORK         ORDER(i, j) for every comparison, in turn

#define PADDED_X (TILE_X + SIZE_X - 1)
#define PADDED_Y (TILE_Y + SIZE_Y - 1)
#define PADDED_Z (TILE_Z + SIZE_Z - 1)
#define MAY_HAVE_INVALID (MAY_OMIT || PROPAGATES_NAN)

// Validity as bit flags, so that those of a whole window can be combined with OR.
enum { OMITTED_BIT = 1, PROPAGATED_BIT = 2 };

#define ORDER(i, j)                 \
    {                               \
        Word low = min(v[i], v[j]); \
        v[j] = max(v[i], v[j]);     \
        v[i] = low;                 \
    }

kernel __attribute__((reqd_work_group_size(TILE_X, TILE_Y, 1))) void
select_by_network(STEP_PARAMETERS) {
    const Block block = BLOCK;
    local Word keys[PADDED_Z][PADDED_Y][PADDED_X];
    local uchar states[MAY_HAVE_INVALID ? PADDED_Z : 1][PADDED_Y][PADDED_X];
    local int tile_has_invalid;
    const int x = get_local_id(0), y = get_local_id(1);
    const int3 origin = (int3)(GROUP_ID(0, TILE_X) * TILE_X, GROUP_ID(1, TILE_Y) * TILE_Y,
                               get_global_id(2) * TILE_Z);

    if (MAY_HAVE_INVALID) {
        if (x == 0 && y == 0) tile_has_invalid = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int column = y * TILE_X + x; column < PADDED_X * PADDED_Y; column += TILE_X * TILE_Y) {
        const int px = column % PADDED_X, py = column / PADDED_X;
        const Place at_x = place(block, 0, origin.x + px), at_y = place(block, 1, origin.y + py);
        int column_states = 0;
        UNROLL for (int pz = 0; pz < PADDED_Z; pz++) {
            Voxel voxel = fetch(source, block, at_x, at_y, place(block, 2, origin.z + pz));
            keys[pz][py][px] = to_key(voxel.raw);
            if (MAY_HAVE_INVALID) {
                int state = is_omitted(voxel) ? OMITTED_BIT : is_propagated(voxel) ? PROPAGATED_BIT : 0;
                states[pz][py][px] = state;
                column_states |= state;
            }
        }
        if (column_states) atomic_or(&tile_has_invalid, 1);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    if (!is_output(block, origin + (int3)(x, y, 0))) return;
    const bool has_invalid = MAY_HAVE_INVALID && tile_has_invalid;
    const int depth = min(TILE_Z, block.outputs.z - origin.z);
    NO_UNROLL for (int z = 0; z < depth; z++) {
        Word v[TAPS];
#define LOAD(i, dx, dy, dz) v[i] = keys[z + dz][y + dy][x + dx];
        EACH_TAP(LOAD)

        bool has_answer = true;
        if (has_invalid) {
            uint omitted = 0, states_seen = 0;
#define INSPECT(i, dx, dy, dz)                                   \
    omitted |= (uint)(states[z + dz][y + dy][x + dx] & OMITTED_BIT) << i; \
    states_seen |= states[z + dz][y + dy][x + dx];
            EACH_TAP(INSPECT)
            const int valid = TAPS - popcount(omitted);
            has_answer = valid > 0 && !(states_seen & PROPAGATED_BIT);
            // The network only finds FULL_RANK. Give omitted voxels the least or the greatest key,
            // in such numbers that the wanted valid voxel lands there.
            int first = FULL_RANK - rank_among(table, valid, 0);
            UNROLL for (int i = 0; i < TAPS; i++) {
                if (omitted >> i & 1) v[i] = first-- > 0 ? 0 : ALL_BITS;
            }
        }

        NETWORK
        const Word answer = from_key(v[FULL_RANK]);
        finish_selection(source, block, origin + (int3)(x, y, z), has_answer, &answer);
    }
}
