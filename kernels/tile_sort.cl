// A sample sort of each tile with its halo, for sweep.cl. It reads the padded keys of the first
// pass, and lists the voxels' positions by ascending key in `second_values`.
//
// A group sorts one tile. Keys drawn from it at random are the splitters between buckets: odd
// buckets hold the keys equal to a splitter, and even ones those between two. Neighbouring buckets
// are then sorted together in local memory, by Batcher's bitonic sort.
//
// The host defines, besides what first_pass.cl needs:
//   TILE_X, _Y, _Z  the outputs of a group, which has a work item for each row
//   SPLITTERS       the number of splitters, a power of two
//   SEGMENT         the most voxels that are sorted at once, a power of two
//   CHUNK           the voxels that the sweep counts at once; lists are padded to a multiple of it

#define GROUP_SIZE (TILE_Y * TILE_Z)
#define PADDED_Y (TILE_Y + SIZE_Y - 1)
#define PADDED_Z (TILE_Z + SIZE_Z - 1)
#define BUCKETS (2 * SPLITTERS + 1)

// A position packs a voxel's row of the padded tile (high bits) and its column plus one (low bits).
// Position 0 lies in no window, and pads the list.
#define ROW_SHIFT 8
#define COLUMN_BITS 6

typedef struct {
    int3 origin, padded;
    int voxels, row_pitch, plane_pitch;
    // Where its corner lies in the padded block, and its list among all lists.
    uint corner, list;
} Tile;

FUNCTION Tile own_tile(int3 outputs, int row_pitch, int plane_pitch) {
    const int3 full = (int3)(TILE_X, TILE_Y, TILE_Z), halo = (int3)(SIZE_X, SIZE_Y, SIZE_Z) - 1;
    const int3 number = (int3)(GROUP_ID(0, GROUP_SIZE), get_global_id(1), get_global_id(2)), tiles = (outputs + full - 1) / full;
    const int3 origin = number * full, padded = min(full, outputs - origin) + halo, largest = min(full, outputs) + halo;
    const uint list_pitch = (largest.x * largest.y * largest.z + CHUNK - 1) / CHUNK * CHUNK;
    return (Tile){origin, padded, padded.x * padded.y * padded.z, row_pitch, plane_pitch,
                  origin.z * plane_pitch + origin.y * row_pitch + origin.x,
                  ((number.z * tiles.y + number.y) * tiles.x + number.x) * list_pitch};
}

FUNCTION uint position_of(int x, int y, int z) { return (z * PADDED_Y + y) << ROW_SHIFT | (x + 1); }

FUNCTION uint place_of(Tile tile, uint position) {
    const uint row = position >> ROW_SHIFT, x = position % (1 << COLUMN_BITS) - 1;
    return tile.corner + row / PADDED_Y * tile.plane_pitch + row % PADDED_Y * tile.row_pitch + x;
}

// A key and its position.
#if IN_WIDTH == 64
typedef ulong2 Entry;
#else
typedef uint2 Entry;
#endif

// A gap after every 16 entries avoids bank conflicts in strided access.
#define ENTRY(index) entries[(index) + (index) / 16]
#define LAST_ENTRY ((Entry)(ALL_BITS, 0))

FUNCTION void order_pair(Entry *low, Entry *high) {
    const Entry a = *low, b = *high;
    *low = a.x > b.x ? b : a;
    *high = a.x > b.x ? a : b;
}

// Orders each of eight entries with the one whose index differs in the bits of `partner`.
FUNCTION void order_eight(Entry *eight, int partner) {
    UNROLL for (int i = 0; i < 8; i++) {
        if (i < (i ^ partner)) order_pair(&eight[i], &eight[i ^ partner]);
    }
}

// Three rounds of a bitonic merge, on the bits of the index from `shift` up. A merge starts by
// mirroring its upper half, so every pair is put in ascending order and padding stays at the end.
FUNCTION void merge_steps(local Entry *entries, int job, int shift, bool is_first) {
    const int low_bits = (1 << shift) - 1, base = (job & ~low_bits) << 3 | (job & low_bits);
    int places[8];
    Entry eight[8];
    UNROLL for (int i = 0; i < 8; i++) {
        places[i] = (base | i << shift) ^ (is_first && i >= 4 ? low_bits : 0);
        eight[i] = ENTRY(places[i]);
    }
    if (is_first && shift == 0) order_eight(eight, 1), order_eight(eight, 3), order_eight(eight, 1);
    if (is_first) order_eight(eight, 7);
    else order_eight(eight, 4);
    order_eight(eight, 2);
    order_eight(eight, 1);
    UNROLL for (int i = 0; i < 8; i++) ENTRY(places[i]) = eight[i];
}

// `count` is 0, or a power of two from 8 up. Some rounds are repeated, which changes nothing.
FUNCTION void sort_entries(local Entry *entries, int count) {
    NO_UNROLL for (int first = 0; 8 << first <= count; first++) {
        NO_UNROLL for (int shift = first; shift > -3; shift -= 3) {
            for (int job = get_local_id(0); job < count / 8; job += GROUP_SIZE) merge_steps(entries, job, max(shift, 0), shift == first);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }
}

FUNCTION uint scramble(uint number) {
    UNROLL for (int round = 0; round < 3; round++) number = (number ^ number >> 15) * 0x9e3779b1u + 1;
    return number;
}

FUNCTION int bucket_of(Word key, local const Word *splitters) {
    int below = 0;
    UNROLL for (int step = SPLITTERS / 2; step > 0; step /= 2) below += splitters[below + step - 1] < key ? step : 0;
    return 2 * below + (splitters[below] <= key) + (splitters[below] < key);
}

// Raises the count of each voxel's bucket. Given a list, it also scatters the voxel to that count.
FUNCTION void deal(Tile tile, global const WORK *keys, local const Word *splitters, local uint *counts, global uint *list) {
    const int lane = get_local_id(0) % TILE_X, team = get_local_id(0) / TILE_X;
    for (int z = 0; z < tile.padded.z; z++) {
        for (int y = team; y < tile.padded.y; y += GROUP_SIZE / TILE_X) {
            UNROLL for (int half_row = 0; half_row < 2; half_row++) {
                const int x = half_row * TILE_X + lane;
                if (x >= tile.padded.x) continue;
                const Word key = keys[tile.corner + z * tile.plane_pitch + y * tile.row_pitch + x];
                const uint before = atomic_inc(&counts[bucket_of(key, splitters)]);
                if (list) list[before] = position_of(x, y, z);
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

// Shares `count` indices among the work items; `index` may overshoot. Every item makes the same
// number of turns, as PoCL 3.1 miscompiles loops that start from the local id.
#define EACH_TURN(index, count) for (int turn = 0, index; index = turn + get_local_id(0), turn < (count); turn += GROUP_SIZE)

kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void sort_tiles(STEP_PARAMETERS) {
    local Entry entries[SEGMENT + SEGMENT / 16];
    local Word splitters[SPLITTERS];
    local uint counts[BUCKETS], fits, unsorted_end;
    const Tile tile = own_tile(OUTPUTS, ROW_PITCH, PLANE_PITCH);
    global uint *list = (global uint *)second_values + tile.list;
    const int item = get_local_id(0);

    // Draw splitters until every even bucket fits a segment. For any data, most draws succeed.
    uint draws = 0;
    do {
        EACH_TURN(i, SPLITTERS) {
            const int voxel = mul_hi(scramble(draws + i), (uint)tile.voxels), row = voxel / tile.padded.x;
            const uint position = position_of(voxel % tile.padded.x, row % tile.padded.y, row / tile.padded.y);
            ENTRY(i) = (Entry)(first_values[place_of(tile, position)], 0);
        }
        draws += SPLITTERS;
        barrier(CLK_LOCAL_MEM_FENCE);
        sort_entries(entries, SPLITTERS);
        EACH_TURN(i, SPLITTERS) splitters[i] = ENTRY(i).x;
        EACH_TURN(i, BUCKETS) if (i < BUCKETS) counts[i] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        deal(tile, first_values, splitters, counts, 0);
        if (item == 0) {
            uint start = 0, largest = 0;
            for (int bucket = 0; bucket < BUCKETS; bucket++) {
                const uint held = counts[bucket];
                largest = max(largest, bucket % 2 ? 0 : held);
                counts[bucket] = start;
                start += held;
            }
            fits = largest <= SEGMENT;
            unsorted_end = 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while (!fits);
    // From here on the counts are the ends of the buckets.
    deal(tile, first_values, splitters, counts, list);

    for (int start = 0, end, bucket = 0; start < tile.voxels; start = end) {
        while (bucket < BUCKETS && counts[bucket] <= start + SEGMENT) bucket++;
        // An odd bucket holds equal keys, so a segment may end anywhere in it.
        end = bucket == BUCKETS ? tile.voxels : bucket % 2 ? start + SEGMENT : counts[bucket - 1];
        EACH_TURN(i, SEGMENT) {
            const uint position = list[min(start + i, end - 1)];
            ENTRY(i) = start + i < end ? (Entry)(first_values[place_of(tile, position)], position) : LAST_ENTRY;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        bool is_unsorted = false;
        EACH_TURN(i, SEGMENT) is_unsorted |= ENTRY(max(i - 1, 0)).x > ENTRY(i).x;
        if (is_unsorted) atomic_max(&unsorted_end, end);
        barrier(CLK_LOCAL_MEM_FENCE);
        sort_entries(entries, unsorted_end == end ? SEGMENT : 0);
        EACH_TURN(i, SEGMENT) if (start + i < end) list[start + i] = ENTRY(i).y;
    }
    EACH_TURN(i, CHUNK) if (i < (CHUNK - tile.voxels % CHUNK) % CHUNK) list[tile.voxels + i] = 0;
}
