// Selection in large windows, by histograms of a few bits at a time, after the first pass has padded
// the keys. A group takes a line of outputs along x. From one output to the next only the two ends
// of each run of the window change, so the cost grows with the window's cross-section.
//
// Outputs that agree on the bits so far share a slot, and the slots share the bins.
// The table holds each run, at RUNS_AT, as its offset and its length, which is at most LINE.

#define LINE 32
#define BINS (1 << BIN_BITS)
#define GROUP_SIZE (LINE * TEAMS)
// With few enough runs one word holds both a change and a count of the first window.
#define PACKS_COUNTS (RUNS < 0x8000)

// What a pass looks for.
typedef struct {
    // The bits that are decided, and the least and greatest slot.
    Word known, lowest, span;
    int slot_bits, digit_bits, shift;
} Search;

// A negative bin for a key that no output is interested in.
FUNCTION int bin_of(Word key, Search search, local const Word *slots) {
    const Word prefix = key & search.known;
    if (prefix - search.lowest > search.span) return -1;
    int slot = 0;
    for (int step = (1 << search.slot_bits) >> 1; step > 0; step >>= 1) slot += slots[slot + step] <= prefix ? step : 0;
    if (search.slot_bits > 0 && slots[slot] != prefix) return -1;
    return slot << search.digit_bits | (int)(key >> search.shift & ((1 << search.digit_bits) - 1));
}

// Afterwards the window of output i holds first[b] + changes[b][i] keys of bin b.
FUNCTION void count_keys(global const WORK *keys, global const uint2 *runs, Search search, local const Word *slots,
                         local int (*changes)[LINE], local int *first) {
    const int lane = get_local_id(0), team = get_local_id(1), next = (lane + 1) % LINE;
    for (int bin = team; bin < BINS; bin += TEAMS) changes[bin][lane] = 0;
    for (int bin = team * LINE + lane; bin < BINS; bin += GROUP_SIZE) first[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    // Several runs are loaded before any is counted, to keep the memory busy.
    for (int batch = team * BATCH; batch < RUNS; batch += TEAMS * BATCH) {
        Word leaving[BATCH], entering[BATCH];
        int lengths[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) {
            // The list ends in empty runs, whose two ends cancel.
            const uint2 run = runs[batch + i];
            lengths[i] = run.y;
            leaving[i] = keys[run.x + lane];
            entering[i] = keys[run.x + run.y + lane];
        }
        UNROLL for (int i = 0; i < BATCH; i++) {
            const int leaves = bin_of(leaving[i], search, slots), enters = bin_of(entering[i], search, slots);
            const bool is_first = lane < lengths[i];
            if (leaves >= 0) atomic_add(&changes[leaves][next], PACKS_COUNTS && is_first ? 0x10000 - 1 : -1);
            if (leaves >= 0 && !PACKS_COUNTS && is_first) atomic_inc(&first[leaves]);
            if (enters >= 0) atomic_inc(&changes[enters][next]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // Neighbouring items start a step apart, so that they use different banks.
    for (int bin = team * LINE + lane; bin < BINS; bin += GROUP_SIZE) {
        int total = 0, in_first = 0;
        for (int step = 0; step < 2 * LINE - 1; step++) {
            const int output = step - lane;
            if (output < 0 || output >= LINE) continue;
            const int word = changes[bin][output], change = PACKS_COUNTS ? (short)word : word;
            in_first += (word - change) >> 16;
            total += output > 0 ? change : 0;
            changes[bin][output] = total;
        }
        first[bin] += in_first;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Gives the outputs' different prefixes their slots, in order. Returns the calling output's slot.
FUNCTION int assign_slots(local const Word *prefixes, local int *is_new, local Word *slots, local int *slot_count) {
    const int lane = get_local_id(0);
    const bool leads = get_local_id(1) == 0;
    if (leads) {
        bool is_repeat = false;
        for (int i = 0; i < lane; i++) is_repeat |= prefixes[i] == prefixes[lane];
        is_new[lane] = !is_repeat;
        // Some bits are still unknown, and clear in every prefix.
        slots[lane] = ALL_BITS;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    int slot = 0, count = 0;
    if (leads) {
        for (int i = 0; i < LINE; i++) {
            slot += is_new[i] && prefixes[i] < prefixes[lane];
            count += is_new[i];
        }
        if (is_new[lane]) slots[slot] = prefixes[lane];
        if (lane == 0) *slot_count = count;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return slot;
}

// Once every output has one candidate left, that key need only be seen.
FUNCTION void find_keys(global const WORK *keys, global const uint2 *runs, Search search, local const Word *slots,
                        local const Word *prefixes, local Word *found, int outputs) {
    const int lane = get_local_id(0);
    for (int i = get_local_id(1); i < RUNS; i += TEAMS) {
        const int length = runs[i].y;
        for (int x = lane; x < length + outputs - 1; x += LINE) {
            const Word key = keys[runs[i].x + x];
            if (bin_of(key, search, slots) < 0) continue;
            for (int output = max(x - length + 1, 0); output <= min(x, outputs - 1); output++) {
                if (prefixes[output] == (key & search.known)) found[output] = key;
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

kernel __attribute__((reqd_work_group_size(LINE, TEAMS, 1))) void select_by_histograms(STEP_PARAMETERS) {
    const Block block = BLOCK;
    local int changes[BINS][LINE], first[BINS], is_new[LINE], slot_count, has_ties;
    local Word prefixes[LINE], slots[LINE], found[LINE];
    const int lane = get_local_id(0);
    const bool leads = get_local_id(1) == 0;
    const int3 origin = (int3)(GROUP_ID(0, LINE) * LINE, GROUP_ID(1, TEAMS), get_global_id(2));
    const uint start = origin.z * PLANE_PITCH + origin.y * ROW_PITCH + origin.x;
    global const uint2 *runs = (global const uint2 *)(table + RUNS_AT);
    // Lanes past the end of the row repeat its last output.
    const int outputs = min(LINE, block.outputs.x - origin.x), output = min(lane, outputs - 1);

    int valid = TAPS;
    bool has_answer = true;
#if NEEDS_VALIDITY
    if (FLAWED) {
        count_keys(first_validity + start, runs, (Search){0, 0, 0, 0, 2, 0}, slots, changes, first);
        valid = first[VALID] + changes[VALID][output];
        has_answer = valid > 0 && first[PROPAGATED] + changes[PROPAGATED][output] == 0;
    }
#endif

    Word answers[PICKS];
    for (int pick = 0; pick < PICKS; pick++) {
        int rank = rank_among(table, valid, pick);
        Word key = 0;
        for (int unknown = IN_WIDTH; unknown > 0;) {
            barrier(CLK_LOCAL_MEM_FENCE);
            const bool is_settled = unknown < IN_WIDTH && !has_ties;
            if (leads) prefixes[lane] = key;
            barrier(CLK_LOCAL_MEM_FENCE);
            if (leads && lane == 0) has_ties = 0;
            const int slot = assign_slots(prefixes, is_new, slots, &slot_count);

            Search search = {ALL_BITS & ~(ALL_BITS >> (IN_WIDTH - unknown)), slots[0], slots[slot_count - 1] - slots[0], 0, 0, 0};
            search.slot_bits = 32 - clz(slot_count - 1);
            if (is_settled) {
                find_keys(first_values + start, runs, search, slots, prefixes, found, outputs);
                key = found[output];
                break;
            }
            search.digit_bits = min(BIN_BITS - search.slot_bits, unknown);
            search.shift = unknown -= search.digit_bits;
            count_keys(first_values + start, runs, search, slots, changes, first);

            if (leads) {
                const int first_bin = slot << search.digit_bits;
                int bin = first_bin, held;
                for (; rank >= (held = first[bin] + changes[bin][output]); bin++) rank -= held;
                key |= (Word)(bin - first_bin) << search.shift;
                if (held > 1) atomic_or(&has_ties, 1);
            }
        }
        answers[pick] = from_key(key);
    }
    if (leads && lane < outputs) finish_selection(source, block, origin + (int3)(lane, 0, 0), has_answer, answers);
}
