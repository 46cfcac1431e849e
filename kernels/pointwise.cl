// The step with no window: a change of type, an exact subtraction, or any other expression.
//
// The host defines:
//   SUBTRACTS    the step subtracts its second input from its first, which has the same type
//   TERMS        for any other expression: statements that end in `result`
//   TERM_COUNT   the number of terms in that expression
//   NUMBERS_AT   the index in the table of a number for each term, volume after volume
//   PERIOD       the number of volumes after which those numbers repeat
//   VOLUME_AT    the index among the counters of the volume's number

// Each input has three maps. The voxels' positions in the volume follow those of the last input.
FUNCTION int mapped(Block block, int input, int axis, int position) {
    return block.maps[(3 * input + axis) * block.map_stride + position];
}

#define FURTHER(number, type)                                                   \
    ((global const type *)input##number)[(uint)(mapped(block, number, 0, at.x) + \
                                                mapped(block, number, 1, at.y) + \
                                                mapped(block, number, 2, at.z))]

#if SUBTRACTS && IN_IS_FLOAT
FUNCTION Word float_difference(Word a, Word b) {
#if IN_WIDTH == 32
    if (is_tiny(a) && is_tiny(b)) return unmagnified(magnified(a) - magnified(b));
#endif
    const Word raw = AS(IN_BITS, AS(IN_TYPE, a) - AS(IN_TYPE, b));
    return is_nan(raw) ? IN_NAN : raw;
}
#elif SUBTRACTS
// Works with a sign and a magnitude, as the difference may not fit the input's type.
FUNCTION Encoded integer_difference(Word a, Word b) {
    const bool is_negative = to_key(a) < to_key(b);
    const Word magnitude = is_negative ? to_key(b) - to_key(a) : to_key(a) - to_key(b);
#if OUT_IS_FLOAT
    const OUT_TYPE value = CONVERT(OUT_TYPE, magnitude);
    return (Encoded){AS(OUT_BITS, is_negative ? -value : value), false};
#else
    // Read as unsigned, the bits of the least value are its magnitude.
    const ulong limit = is_negative ? OUT_LEAST_RAW : OUT_GREATEST_RAW;
    const ulong held = min((ulong)magnitude, limit);
    return (Encoded){(OUT_BITS)(is_negative ? 0 - held : held), held != magnitude};
#endif
}
#endif

kernel void pointwise(STEP_PARAMETERS) {
    const Block block = BLOCK;
    int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (!is_output(block, at)) return;
    const Word raw = fetch_at(source, block, at).raw;
#if defined(TERMS)
    const uint volume = PERIOD > 1 ? counters[VOLUME_AT] % PERIOD : 0;
    global const REAL *numbers = (global const REAL *)table + NUMBERS_AT + volume * TERM_COUNT;
    TERMS
    store(block, at, encode(result));
#elif SUBTRACTS && IN_IS_FLOAT
    store(block, at, cast(float_difference(raw, FURTHER(1, IN_BITS))));
#elif SUBTRACTS
    store(block, at, integer_difference(raw, FURTHER(1, IN_BITS)));
#else
    store(block, at, cast(raw));
#endif
}
