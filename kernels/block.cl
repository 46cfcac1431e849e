// Reads a step's input as a padded block, and writes its output. Every program has this file after
// samples.cl. Borders and masks are applied only here, through the planner's maps from padded
// positions to stored ones: the window of output (x, y, z) starts at padded voxel (x, y, z).
//
// The host defines:
//   SIZE_X, _Y, _Z      the window's extent
//   CENTRE_X, _Y, _Z    the position of the output voxel in its window
//   READS_IMAGE         the input is a 3D image, not a buffer
//   FURTHER_INPUTS      the parameters for the inputs after the first, if the step has no window
//   MASKED              voxels where the mask is 0 are left out
//   SHRINKS             voxels outside the volume are left out
//   FILLS, FILL_RAW     voxels outside the volume are a constant, and its bits
//   OMITS_NAN           NaNs are left out
//   PROPAGATES_NAN      a NaN makes its windows' results NaN
//   REFUSES_NAN         a NaN is an error, which find_nans reports
//   WORK, WORK_BITS     the type in the scratch buffers, and the unsigned type of its width
//   COUNTER_COPIES      how many copies of the counters there are
//   COUNTER_STRIDE      the words from one copy to the next
//   COUNT_CHANGED, COUNT_CLIPPED, COUNT_REFUSED_NANS    the index of each counter in a copy

#if READS_IMAGE
#define SOURCE read_only image3d_t source
#define KERNEL_SOURCE SOURCE
__constant sampler_t UNFILTERED =
    CLK_NORMALIZED_COORDS_FALSE | CLK_FILTER_NEAREST | CLK_ADDRESS_NONE;
#else
// Oclgrind cannot run what `restrict` becomes when a function is inlined.
#define SOURCE global const IN_BITS *source
#define KERNEL_SOURCE global const IN_BITS *restrict source
#endif

// The fields of the argument `geometry`. It is a vector, as a struct's layout may differ between
// host and device. OUTPUTS is the output's extent; the maps start at MAPS_AT, MAP_STRIDE apart.
#define OUTPUTS geometry.s012
#define MAPS_AT geometry.s3
// Only outputs from OWNED_FROM up to OWNED_TO are counted. The rest are halo for a later step.
#define OWNED_FROM geometry.s456
#define MAP_STRIDE geometry.s7
#define OWNED_TO geometry.s89a
// A flag that the first pass sets if any voxel of the block is left out or is a NaN to propagate.
#define HAS_INVALID counters[geometry.sb]
// The pitches of the scratch buffers, in elements.
#define ROW_PITCH geometry.sc
#define PLANE_PITCH geometry.sd
// How many of the FFT's tiles the block has along x.
#define TILES_ACROSS geometry.se
// How often the step has launched the same kernel before.
#define REPEAT geometry.sf

#ifndef FURTHER_INPUTS
#define FURTHER_INPUTS
#endif

// Every kernel takes the same arguments. `table` holds the step's constants, at the indices that
// the host defines as *_AT. The last four buffers are scratch for the first and second passes.
#define STEP_PARAMETERS                                                                \
    KERNEL_SOURCE, global const uchar *restrict mask, global const int *restrict maps, \
        global OUT_BITS *restrict target, global uint *restrict counters,              \
        global const uint *restrict table, global WORK *restrict first_values,         \
        global WORK *restrict first_validity, global WORK *restrict second_values,     \
        global WORK *restrict second_validity, FURTHER_INPUTS int16 geometry

typedef struct {
    global const uchar *mask;
    global const int *maps;
    int map_stride;
    global OUT_BITS *target;
    global uint *counters;
    int3 outputs, owned_from, owned_to;
} Block;

#define BLOCK {mask, maps + MAPS_AT, MAP_STRIDE, target, counters, OUTPUTS, OWNED_FROM, OWNED_TO}

// The group's index in the whole range. get_group_id would ignore the offset of a partial launch.
#define GROUP_ID(axis, size) ((int)(get_global_id(axis) - get_local_id(axis)) / (size))

// Where a padded position lies along one axis, in the source and in the mask. Negative is outside.
// The maps hold offsets for a buffer and coordinates for an image. Each repeats its last entry, so
// a tile that overhangs the block needs no bounds check.
typedef struct {
    int source, mask;
} Place;

FUNCTION Place place(Block block, int axis, int position) {
    global const int *map = block.maps + axis * block.map_stride + position;
    return (Place){map[0], MASKED ? map[3 * block.map_stride] : 0};
}

typedef struct {
    Word raw;
    // Whether the mask or the border leaves the voxel out.
    bool excluded;
    bool outside;
} Voxel;

FUNCTION Voxel fetch(SOURCE, Block block, Place x, Place y, Place z) {
    if ((SHRINKS || FILLS) && (x.source | y.source | z.source) < 0)
        return (Voxel){FILL_RAW, SHRINKS, true};
#if READS_IMAGE
    Word raw = read_imageui(source, UNFILTERED, (int4)(x.source, y.source, z.source, 0)).s0;
#else
    Word raw = source[(uint)(x.source + y.source + z.source)];
#endif
    return (Voxel){raw, MASKED && block.mask[x.mask + y.mask + z.mask] == 0, false};
}

FUNCTION Voxel fetch_at(SOURCE, Block block, int3 at) {
    return fetch(source, block, place(block, 0, at.x), place(block, 1, at.y),
                 place(block, 2, at.z));
}

FUNCTION Voxel fetch_centre(SOURCE, Block block, int3 output) {
    return fetch_at(source, block, output + (int3)(CENTRE_X, CENTRE_Y, CENTRE_Z));
}

// A voxel's validity. OMITTED is 0 and VALID is 1, so that an average can sum them as weights.
enum { OMITTED, VALID, PROPAGATED };

#define MAY_OMIT (MASKED || SHRINKS || OMITS_NAN)

FUNCTION bool is_omitted(Voxel voxel) { return voxel.excluded || (OMITS_NAN && is_nan(voxel.raw)); }

FUNCTION bool is_propagated(Voxel voxel) {
    return PROPAGATES_NAN && !voxel.excluded && is_nan(voxel.raw);
}

FUNCTION bool is_output(Block block, int3 at) {
    return at.x < block.outputs.x && at.y < block.outputs.y && at.z < block.outputs.z;
}

// Raises a counter. Groups use different copies of it, to reduce contention.
FUNCTION void count(Block block, int kind) {
    uint spread = (get_group_id(0) + 5 * get_group_id(1) + 17 * get_group_id(2)) % COUNTER_COPIES;
    atomic_inc(block.counters + spread * COUNTER_STRIDE + kind);
}

FUNCTION void store(Block block, int3 at, Encoded sample) {
    block.target[(uint)((at.z * block.outputs.y + at.y) * block.outputs.x + at.x)] = sample.raw;
    if (sample.clipped) count(block, COUNT_CLIPPED);
}

// Stores a window's result. A masked-out voxel keeps its input value instead, and a window without
// an answer gives `without_answer`.
FUNCTION void finish(SOURCE, Block block, int3 at, bool has_answer, Encoded answer) {
    if (MASKED || !has_answer) {
        Voxel centre = fetch_centre(source, block, at);
        if (centre.excluded) answer = cast(centre.raw);
        else if (!has_answer) answer = without_answer(centre.raw);
    }
    store(block, at, answer);
}

#if REFUSES_NAN
kernel void find_nans(STEP_PARAMETERS) {
    const Block block = BLOCK;
    int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (is_output(block, at - (int3)(SIZE_X - 1, SIZE_Y - 1, SIZE_Z - 1))) {
        if (is_propagated(fetch_at(source, block, at))) count(block, COUNT_REFUSED_NANS);
    }
}
#endif
