// What both targets share. src/codegen/prelude.rs defines SS_INLINE, SS_DOUBLE and SS_LANES before it.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
#if SS_DOUBLE
typedef double real;
#define SS_LOWEST (-1.7976931348623157e308)
#else
typedef float real;
#define SS_LOWEST (-3.40282347e38f)
#endif

// The row that a partial map gives where it has none, and the slot of an item that is not part of a longer list.
#define SS_NONE 0xffffffffu

// Dropout's hash, as in src/base/hash.rs. The macro serves scalars and vectors alike.
#define SS_MIX(x) (x = (x ^ (x >> 16)) * 0x7feb352du, x = (x ^ (x >> 15)) * 0x846ca68bu, x ^ (x >> 16))
#define SS_GOLDEN 0x9e3779b9u
SS_INLINE u32 ss_mix(u32 x) { return SS_MIX(x); }
typedef struct { u32 low, high; } Key;
SS_INLINE u32 ss_row_key(Key key, u32 site, u32 row) {
    return ss_mix(ss_mix(row ^ key.low) + (key.high ^ ss_mix(site)));
}
SS_INLINE real ss_keep_one(u32 row_key, u32 column, u32 threshold) {
    return ss_mix(row_key + column * SS_GOLDEN) >> 8 >= threshold;
}

// A number that a launch passes as the low bytes of a word.
SS_INLINE real ss_passed(u64 word) {
    union { u64 word; real number; } both = {word};
    return both.number;
}
SS_INLINE int ss_clamp(int x, int last) { return x < 0 ? 0 : x > last ? last : x; }
SS_INLINE u32 ss_picked(real id, u32 bound) { return id >= 0 && id < (double)bound ? (u32)id : SS_NONE; }
// What an integer loses on becoming a double. The largest round up to 2^63, which no i64 holds.
SS_INLINE real ss_read_residue(const i64 *p) {
    const double near = *p;
    return near >= 0x1p63 ? *p - 0x7fffffffffffffff - 1 : *p - (i64)near;
}
