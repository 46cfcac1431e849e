// Arithmetic on one voxel of each of one or two inputs. src/graph/formula.rs explains the formulas.
//
// The host defines:
//   FORMULA_*       the one that is computed; the others are not defined
//   CONSTANTS_AT    the index in the table of six constants for each volume
//   PERIOD          the volumes after which those repeat
//   VOLUME_AT       the index among the counters of the volume's number
//   LEAST_VARIANCE  as a share of the mean square

FUNCTION REAL formula(REAL a, REAL b, global const REAL *constants) {
    const REAL first = constants[0], second = constants[1], third = constants[2];
    const bool is_between = !(a <= first || a >= second || isnan(a));
#if defined(FORMULA_THRESHOLD)
    return is_between ? third : 0;
#elif defined(FORMULA_PEAK)
    return is_between && a == b ? third : 0;
#elif defined(FORMULA_RESCALE)
    const REAL from = constants[3], to = constants[4], least = min(from, to), greatest = max(from, to);
    const REAL line = third == 0 || from == to ? from : (a * first - second) * (to - from) / third + from;
    return isnan(a) ? a : line < least ? least : line > greatest ? greatest : line;
#elif defined(FORMULA_INSIDE)
    return a;
#elif defined(FORMULA_OTHERWISE)
    return isnan(a) ? b : a;
#elif defined(FORMULA_PROPAGATE)
    return isnan(b) ? b : a;
#elif defined(FORMULA_SQUARE)
    return a * a;
#elif defined(FORMULA_SUM)
    return a + b;
#elif defined(FORMULA_RATIO)
    return b == 0 ? 0 : a / b;
#elif defined(FORMULA_HYPOTENUSE)
    return sqrt(a * a + b * b);
#elif defined(FORMULA_DEVIATION)
    return a - b * b <= a * LEAST_VARIANCE ? 0 : sqrt(a - b * b);
#elif defined(FORMULA_UNSHARP)
    return a == b ? a : a + first * (a - b);
#endif
}

kernel void calculate(STEP_PARAMETERS) {
    const Block block = BLOCK;
    const int3 at = (int3)(get_global_id(0), get_global_id(1), get_global_id(2));
    if (!is_output(block, at)) return;
    global const REAL *constants = (global const REAL *)table + CONSTANTS_AT + (PERIOD > 1 ? counters[VOLUME_AT] % PERIOD * 6 : 0);
    const Voxel voxel = fetch_at(source, block, at);
    const REAL second = HAS_SECOND ? to_real(fetch_second(first_values, block, at)) : 0;
    store(block, at, encode(voxel.excluded ? constants[5] : formula(to_real(voxel.raw), second, constants)));
}
