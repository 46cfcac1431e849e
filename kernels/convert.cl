// Changes the type of samples, and applies a scale.

kernel void convert_samples(STEP_PARAMETERS) {
    const Block block = BLOCK;
    int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (!is_output(block, at)) return;
    Word raw = fetch_at(source, block, at).raw;
#if SCALES
    global const REAL *scale = (global const REAL *)table + SCALE_AT;
    store(block, at, encode(fma(to_real(raw), scale[0], scale[1])));
#else
    store(block, at, cast(raw));
#endif
}
