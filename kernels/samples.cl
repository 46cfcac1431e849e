// Samples, their sort keys and their conversions. Every program starts with this file.
// Samples are passed around as raw bits, so that no device can alter a NaN or a denormal.
//
// The host defines the following. In all files, a switch is 0 or 1.
//   IN_TYPE, OUT_TYPE          the step's input and output sample types
//   IN_BITS, OUT_BITS          the unsigned types of the same widths
//   IN_WIDTH, OUT_WIDTH        those widths, in bits
//   IN_IS_FLOAT, OUT_IS_FLOAT  the type is a float
//   IN_IS_SIGNED               the input is a signed integer
//   IN_NAN, OUT_NAN            the bits of the NaN that filters produce
//   OUT_LEAST, OUT_BEYOND      an integer output's least value, and its greatest plus one, as floats
//   OUT_LEAST_RAW              the bits of its least value
//   OUT_GREATEST_RAW           the bits of its greatest value
//   KEEPS_TYPE                 the input and output types are the same
//   HAS_REAL                   the step computes in a float type
//   REAL, REAL_WIDTH           that type, and its width in bits
//   USES_F64                   the step needs doubles

#if USES_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#pragma OPENCL FP_CONTRACT OFF
// Switches are used in ordinary conditions, where clang would warn that they are constant.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#endif

#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define AS(type, value) JOIN(as_, type)(value)
#define CONVERT(type, value) JOIN(convert_, type)(value)
#define SATURATE(type, value) JOIN(JOIN(convert_, type), _sat)(value)
#define FUNCTION static inline __attribute__((always_inline))

// A raw sample or a key, in a register's width.
#if IN_WIDTH == 64
typedef ulong Word;
#else
typedef uint Word;
#endif

#define TOP_BIT ((Word)1 << (IN_WIDTH - 1))
#define ALL_BITS (TOP_BIT | (TOP_BIT - 1))

// Keys are unsigned and sort as the samples do. For floats, the keys 0 and ALL_BITS are NaNs.
FUNCTION Word to_key(Word raw) {
    if (IN_IS_FLOAT) return raw ^ (TOP_BIT | (0 - (raw >> (IN_WIDTH - 1))));
    return IN_IS_SIGNED ? raw ^ TOP_BIT : raw;
}

FUNCTION Word from_key(Word key) {
    if (IN_IS_FLOAT) return key ^ (TOP_BIT | ((key >> (IN_WIDTH - 1)) - 1));
    return IN_IS_SIGNED ? key ^ TOP_BIT : key;
}

FUNCTION bool is_nan(Word raw) {
#if IN_IS_FLOAT && IN_WIDTH == 32
    return isnan(as_float(raw));
#else
    return IN_IS_FLOAT && (raw & (TOP_BIT - 1)) > (Word)0x7ff
                                                      << (IN_WIDTH > 12 ? IN_WIDTH - 12 : 0);
#endif
}

// An output sample, and whether it had to be clipped.
typedef struct {
    OUT_BITS raw;
    bool clipped;
} Encoded;

// A device may flush f32 denormals to zero. Where all devices must give the same bytes, tiny values
// are scaled up by 2^64 with integer operations, which is exact, and the result is scaled back.
#define F32_SIGN 0x80000000u

// Whether the magnitude is under 2^-100. Added to anything larger, a denormal is rounded away.
FUNCTION bool is_tiny(uint raw) { return (raw & ~F32_SIGN) < 27u << 23; }

FUNCTION float magnified(uint raw) {
    const uint magnitude = raw & ~F32_SIGN;
    if (magnitude >> 23) return as_float(raw) * 0x1p64f;
    return as_float(as_uint(convert_float(magnitude) * 0x1p-85f) | (raw & F32_SIGN));
}

FUNCTION uint unmagnified(float value) {
    if (fabs(value) >= 0x1p-62f) return as_uint(value * 0x1p-64f);
    return convert_uint(rint(fabs(value) * 0x1p85f)) | (as_uint(value) & F32_SIGN);
}

#if HAS_REAL
FUNCTION REAL to_real(Word raw) {
#if IN_IS_FLOAT && IN_WIDTH < REAL_WIDTH
    if (is_tiny(raw)) return (double)magnified(raw) * 0x1p-64;
#endif
    return CONVERT(REAL, AS(IN_TYPE, (IN_BITS)raw));
}

// Rounds halves away from zero. An integer cannot hold NaN, so NaN is clipped to 0.
FUNCTION Encoded encode(REAL value) {
#if OUT_IS_FLOAT
#if OUT_WIDTH < REAL_WIDTH
    if (fabs(value) < 0x1p-126) {
        const uint sign = as_ulong(value) >> 32 & F32_SIGN;
        return (Encoded){convert_uint(rint(fabs(value) * 0x1p149)) | sign, false};
    }
#endif
    OUT_TYPE held = CONVERT(OUT_TYPE, value);
    bool overflows = sizeof(OUT_TYPE) < sizeof(REAL) && isinf(held) && !isinf(value);
    if (overflows) held = copysign((OUT_TYPE)FLT_MAX, held);
    return (Encoded){isnan(value) ? OUT_NAN : AS(OUT_BITS, held), overflows};
#else
    REAL whole = round(value);
    bool fits = whole >= (REAL)OUT_LEAST && whole < (REAL)OUT_BEYOND;
    OUT_BITS limit = whole > 0 ? OUT_GREATEST_RAW : whole < 0 ? OUT_LEAST_RAW : 0;
    return (Encoded){fits ? AS(OUT_BITS, CONVERT(OUT_TYPE, fits ? whole : 0)) : limit, !fits};
#endif
}
#endif

// An input sample as an output sample: bit for bit if the type is the same.
FUNCTION Encoded cast(Word raw) {
#if KEEPS_TYPE
    return (Encoded){(OUT_BITS)raw, false};
#elif IN_IS_FLOAT
#if OUT_IS_FLOAT && OUT_WIDTH > REAL_WIDTH
    if (is_tiny(raw)) return (Encoded){as_ulong((double)magnified(raw) * 0x1p-64), false};
#endif
    return encode(to_real(raw));
#elif OUT_IS_FLOAT
    return (Encoded){AS(OUT_BITS, CONVERT(OUT_TYPE, AS(IN_TYPE, (IN_BITS)raw))), false};
#else
    IN_TYPE value = AS(IN_TYPE, (IN_BITS)raw);
    OUT_TYPE held = SATURATE(OUT_TYPE, value);
    return (Encoded){AS(OUT_BITS, held), SATURATE(IN_TYPE, held) != value};
#endif
}

// The output for a window that has no valid voxel, or a NaN to propagate: NaN for floats, and the
// centre voxel for integers.
FUNCTION Encoded without_answer(Word centre) {
    return cast(IN_IS_FLOAT && !is_nan(centre) ? IN_NAN : centre);
}
