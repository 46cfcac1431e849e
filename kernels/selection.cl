// What all selection kernels share: which ranks to find, and how the answers become outputs.
// A rank is an index, from 0, into the window's valid voxels in ascending order.
//
// The host defines:
//   TAPS               the voxels of a full window
//   FULL_RANK          the rank to find in a full window
//   RANKS_AT           the index in the table of the rank for each smaller number of valid voxels
//   AVERAGES_MIDDLE    the output is the mean of the two middle voxels
//   REPLACES_OUTLIERS  a voxel is replaced by the answer only if they differ by the threshold
//   THRESHOLD_RAW      the bits of that threshold
//   REPLACES_ABOVE     voxels above the answer may be replaced
//   REPLACES_BELOW     voxels below the answer may be replaced

// The number of ranks to find for each output. The mean of the middle two needs two.
#define PICKS (AVERAGES_MIDDLE ? 2 : 1)

FUNCTION int rank_among(global const uint *table, int valid, int pick) {
    int rank = MAY_OMIT && valid != TAPS ? table[RANKS_AT + valid] : FULL_RANK;
    return pick == 0 ? rank : max(valid - 1 - rank, 0);
}

#if AVERAGES_MIDDLE
FUNCTION Encoded midpoint(Word low, Word high) {
    if (low == high) return cast(low);
#if IN_IS_FLOAT && IN_WIDTH == 32
    if (is_tiny(low) && is_tiny(high))
        return cast(unmagnified((magnified(low) + magnified(high)) * 0.5f));
#endif
#if OUT_IS_FLOAT
    REAL a = to_real(low), b = to_real(high), sum = a + b, one_half = 0.5f;
    return encode(isfinite(sum) ? sum * one_half : a * one_half + b * one_half);
#else
    // Keys differ from values by a constant. An odd sum rounds up unless the mean is negative.
    Word a = to_key(low), b = to_key(high), below = (a & b) + ((a ^ b) >> 1);
    return cast(from_key(below + (((a ^ b) & 1) && (!IN_IS_SIGNED || below >= TOP_BIT))));
#endif
}
#endif

#if REPLACES_OUTLIERS
FUNCTION bool reaches_threshold(Word high, Word low) {
#if IN_IS_FLOAT && IN_WIDTH == 32
    if (is_tiny(high) && is_tiny(low))
        return magnified(high) - magnified(low) >= magnified(THRESHOLD_RAW);
#endif
#if IN_IS_FLOAT
    return to_real(high) - to_real(low) >= to_real(THRESHOLD_RAW);
#else
    return to_key(high) >= to_key(low) && to_key(high) - to_key(low) >= THRESHOLD_RAW;
#endif
}
#endif

// `answers` holds the raw sample of each pick.
FUNCTION void finish_selection(SOURCE, Block block, int3 at, bool has_answer, const Word *answers) {
#if REPLACES_OUTLIERS
    Voxel centre = fetch_centre(source, block, at);
    Word median = answers[0];
    bool is_outlier = is_nan(centre.raw) ||
                      (REPLACES_ABOVE && reaches_threshold(centre.raw, median)) ||
                      (REPLACES_BELOW && reaches_threshold(median, centre.raw));
    bool changes = has_answer && !centre.excluded && is_outlier && median != centre.raw;
    store(block, at, cast(changes ? median : centre.raw));
    if (changes && all(at >= block.owned_from) && all(at < block.owned_to))
        count(block, COUNT_CHANGED);
#elif AVERAGES_MIDDLE
    finish(source, block, at, has_answer, midpoint(answers[1], answers[0]));
#else
    finish(source, block, at, has_answer, cast(answers[0]));
#endif
}
