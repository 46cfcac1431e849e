// Radix selection with sliding histograms (as in Huang's median filter), for windows of any size.
// It reads the padded keys of the first pass, and decides up to BIN_BITS bits of the answer a pass.
//
// A group computes LINE outputs along x. A run is a stretch of the window along x, at most LINE
// long. From one output to the next only the two ends of each run change, so the cost grows with
// the window's cross-section, not its volume.
//
// An output's prefix is the bits of its answer that are decided. Outputs with the same prefix share
// a slot, which is one histogram, and the bins are divided among the slots.
//
// The host defines, besides what selection.cl and first_pass.cl need:
//   RUNS      the number of runs
//   RUNS_AT   their index in the table; each is an offset and a length
//   BATCH     the runs that a work item loads at once
//   TEAMS     the rows of LINE work items in a group, which share out the runs
//   BIN_BITS  the base 2 logarithm of the number of bins

#define LINE 32
#define BINS (1 << BIN_BITS)
#define GROUP_SIZE (LINE * TEAMS)
#define CELL_BITS 8
// With few runs, a word holds a change in its low half and a count of the first window in its high
// half, so one atomic updates both.
#define PACKS_COUNTS (RUNS < 0x8000)

// What a pass looks for.
typedef struct {
    // A mask of the decided bits, the least prefix, and the greatest prefix minus the least.
    Word known, lowest, span;
    int slot_bits, digit_bits, shift, cell_shift;
} Search;

typedef struct {
    // The distinct prefixes in ascending order, then sentinels that are greater than any.
    Word prefixes[LINE];
    // An index into `prefixes`: for each equal cell of the span, the first slot at or after its
    // start.
    uchar first_of_cell[1 << CELL_BITS];
} Slots;

// The bin of a key, or -1 if no output has its prefix.
FUNCTION int bin_of(Word key, Search search, local const Slots *slots) {
    const Word prefix = key & search.known;
    if (prefix - search.lowest > search.span) return -1;
    int slot = 0;
    if (search.slot_bits > 0) {
        slot = slots->first_of_cell[(prefix - search.lowest) >> search.cell_shift];
        NO_UNROLL while (slots->prefixes[slot] < prefix) slot++;
        if (slots->prefixes[slot] != prefix) return -1;
    }
    return slot << search.digit_bits | (int)(key >> search.shift & ((1 << search.digit_bits) - 1));
}

// Afterwards the window of output i holds first[b] + changes[b][i] keys of bin b.
FUNCTION void count_keys(global const WORK *keys, global const uint2 *runs, Search search, local const Slots *slots,
                         local int (*changes)[LINE], local int *first) {
    const int lane = get_local_id(0), team = get_local_id(1), next = (lane + 1) % LINE;
    for (int bin = team; bin < BINS; bin += TEAMS) changes[bin][lane] = 0;
    for (int bin = team * LINE + lane; bin < BINS; bin += GROUP_SIZE) first[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    // Several runs are loaded before any is counted, to hide the memory's latency.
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

    // Prefix sums of each bin's changes. To avoid bank conflicts, an item starts at its own lane and
    // wraps around; the second loop corrects the sums for that rotation.
    for (int bin = team * LINE + lane; bin < BINS; bin += GROUP_SIZE) {
        int total = 0, in_first = 0;
        int row[LINE];
        int before_turn = 0;
        UNROLL for (int step = 0; step < LINE; step++) {
            const int output = (lane + step) % LINE, word = changes[bin][output];
            const int change = PACKS_COUNTS ? (short)word : word;
            in_first += (word - change) >> 16;
            total += output > 0 ? change : 0;
            before_turn = output == 0 ? total : before_turn;
            row[step] = total;
        }
        UNROLL for (int step = 0; step < LINE; step++) {
            changes[bin][(lane + step) % LINE] = row[step] - before_turn + (lane > 0 && lane + step < LINE ? total : 0);
        }
        first[bin] += in_first;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Gives each distinct prefix a slot, in ascending order.
FUNCTION void assign_slots(local const Word *prefixes, local int *is_new, local Word *slots, local int *own_slots, local int *slot_count) {
    const int lane = get_local_id(0);
    const bool leads = get_local_id(1) == 0;
    if (leads) {
        bool is_repeat = false;
        for (int i = 0; i < lane; i++) is_repeat |= prefixes[i] == prefixes[lane];
        is_new[lane] = !is_repeat;
        // A sentinel: it exceeds every prefix, as their undecided bits are 0.
        slots[lane] = ALL_BITS;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (leads) {
        int slot = 0, count = 0;
        for (int i = 0; i < LINE; i++) {
            slot += is_new[i] && prefixes[i] < prefixes[lane];
            count += is_new[i];
        }
        if (is_new[lane]) slots[slot] = prefixes[lane];
        own_slots[lane] = slot;
        if (lane == 0) *slot_count = count;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

FUNCTION void index_slots(Search search, local Slots *slots) {
    // PoCL 3.1 miscompiles a loop here that starts from the local id.
    UNROLL for (int turn = 0; turn < (1 << CELL_BITS) / GROUP_SIZE; turn++) {
        const int cell = turn * GROUP_SIZE + get_local_id(1) * LINE + get_local_id(0);
        const Word start = search.lowest + ((Word)cell << search.cell_shift);
        int slot = 0;
        UNROLL for (int step = LINE / 2; step > 0; step /= 2) slot += slots->prefixes[slot + step - 1] < start ? step : 0;
        slots->first_of_cell[cell] = slot;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

// Once every output has one candidate left, this scan for it replaces the remaining passes.
FUNCTION void find_keys(global const WORK *keys, global const uint2 *runs, Search search, local const Slots *slots,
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
    local int changes[BINS][LINE], first[BINS], parts[TEAMS][LINE], is_new[LINE], own_slots[LINE], slot_count, has_ties;
    local Word prefixes[LINE], found[LINE];
    local Slots slots;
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
    if (HAS_INVALID) {
        count_keys(first_validity + start, runs, (Search){0, 0, 0, 0, 2, 0, 0}, &slots, changes, first);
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
            assign_slots(prefixes, is_new, slots.prefixes, own_slots, &slot_count);

            Search search = {ALL_BITS & ~(ALL_BITS >> (IN_WIDTH - unknown)), slots.prefixes[0], 0, 0, 0, 0, 0};
            search.span = slots.prefixes[slot_count - 1] - search.lowest;
            search.slot_bits = 32 - clz(slot_count - 1);
            search.cell_shift = max((int)(8 * sizeof(Word) - clz(search.span)) - CELL_BITS, 0);
            index_slots(search, &slots);
            if (is_settled) {
                find_keys(first_values + start, runs, search, &slots, prefixes, found, outputs);
                key = found[output];
                break;
            }
            search.digit_bits = min(BIN_BITS - search.slot_bits, unknown);
            search.shift = unknown -= search.digit_bits;
            if (search.known == 0) {
                // No bit is decided yet. With constants, the compiler removes the tests of the
                // prefix.
                count_keys(first_values + start, runs, (Search){0, 0, 0, 0, BIN_BITS, IN_WIDTH - BIN_BITS, 0}, &slots, changes, first);
            } else {
                count_keys(first_values + start, runs, search, &slots, changes, first);
            }

            // Each team adds up a part of every output's bins, so that one team need not walk them all.
            const int first_bin = own_slots[lane] << search.digit_bits, part_bins = max((1 << search.digit_bits) / TEAMS, 1);
            int in_part = 0;
            for (int i = get_local_id(1) * part_bins; i < min((int)(get_local_id(1) + 1) * part_bins, 1 << search.digit_bits); i++) {
                in_part += first[first_bin + i] + changes[first_bin + i][output];
            }
            parts[get_local_id(1)][lane] = in_part;
            barrier(CLK_LOCAL_MEM_FENCE);

            if (leads) {
                int bin = first_bin, held;
                for (int part = 0; rank >= parts[part][lane]; part++, bin += part_bins) rank -= parts[part][lane];
                for (; rank >= (held = first[bin] + changes[bin][output]); bin++) rank -= held;
                key |= (Word)(bin - first_bin) << search.shift;
                if (held > 1) atomic_or(&has_ties, 1);
            }
        }
        answers[pick] = from_key(key);
    }
    if (leads && lane < outputs) finish_selection(source, block, origin + (int3)(lane, 0, 0), has_answer, answers);
}
