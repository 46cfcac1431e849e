// The step with no window: it subtracts a second input, applies a scale and changes the type.
//
// The host defines:
//   SCALES     there is a scale
//   SCALE_AT   the index in the table of its slope and intercept

#if SCALES
FUNCTION Encoded scaled(global const uint *table, REAL value) {
    global const REAL *scale = (global const REAL *)table + SCALE_AT;
    return encode(fma(value, scale[0], scale[1]));
}
#endif

#if HAS_SECOND && IN_IS_FLOAT
FUNCTION Word float_difference(Word a, Word b) {
#if IN_WIDTH == 32
    if (is_tiny(a) && is_tiny(b)) return unmagnified(magnified(a) - magnified(b));
#endif
    const Word raw = AS(IN_BITS, AS(IN_TYPE, a) - AS(IN_TYPE, b));
    return is_nan(raw) ? IN_NAN : raw;
}
#elif HAS_SECOND
// Works with a sign and a magnitude, as the difference may not fit the input's type.
FUNCTION Encoded integer_difference(global const uint *table, Word a, Word b) {
    const bool is_negative = to_key(a) < to_key(b);
    const Word magnitude = is_negative ? to_key(b) - to_key(a) : to_key(a) - to_key(b);
#if SCALES
    return scaled(table, is_negative ? -CONVERT(REAL, magnitude) : CONVERT(REAL, magnitude));
#elif OUT_IS_FLOAT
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
    Word raw = fetch_at(source, block, at).raw;
#if HAS_SECOND
    const Word second = fetch_second(first_values, block, at);
#if IN_IS_FLOAT
    raw = float_difference(raw, second);
#endif
#endif
#if HAS_SECOND && !IN_IS_FLOAT
    store(block, at, integer_difference(table, raw, second));
#elif SCALES
    store(block, at, scaled(table, to_real(raw)));
#else
    store(block, at, cast(raw));
#endif
}
