//! Integer work, conversions and rounding, bit for bit.

use half::{bf16, f16};

use crate::support::{Gpu, ptx, random};

/// An expression of the 64-bit words `a` and `b`, and the host's version.
type Case = (&'static str, fn(u64, u64) -> u64);

const PRELUDE: &str = r#"
    typedef unsigned long long u64; typedef long long i64; typedef unsigned u32; typedef unsigned short u16;
    #define F(x) __uint_as_float(x)
    #define D(x) __longlong_as_double(x)
    #define BITS(x) __float_as_uint(x)
    #define ASM(text, type, to, ...) [&] { type r; asm(text : "=" to(r) : __VA_ARGS__); return r; }()
"#;

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn bits(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
}

/// The greatest single that is no more than `exact`.
fn below(exact: f64) -> f32 {
    if f64::from(exact as f32) > exact { (exact as f32).next_down() } else { exact as f32 }
}

const INTEGERS: &[Case] = &[
    ("a * b + (a ^ ~b) - (a | 5)", |a, b| a.wrapping_mul(b).wrapping_add(a ^ !b).wrapping_sub(a | 5)),
    ("a / (b | 1) + a % (b | 1)", |a, b| (a / (b | 1)).wrapping_add(a % (b | 1))),
    ("(i64)a / 1433", |a, _| (a as i64 / 1433) as u64),
    ("(int)a % 7 + (u32)b / 13", |a, b| ((a as i32 % 7) as u32).wrapping_add(b as u32 / 13).into()),
    ("(int)a / ((int)(b >> 44) + 1)", |a, b| (a as i32 / ((b >> 44) as i32 + 1)) as u64),
    ("__umul64hi(a, b)", |a, b| ((u128::from(a) * u128::from(b)) >> 64) as u64),
    ("__mul64hi(a, b)", |a, b| ((i128::from(a as i64) * i128::from(b as i64)) >> 64) as u64),
    ("__mulhi(a, b)", |a, b| ((i64::from(a as i32) * i64::from(b as i32)) >> 32) as u64),
    ("(i64)(int)a * (int)b", |a, b| (i64::from(a as i32) * i64::from(b as i32)) as u64),
    ("(short)a * (short)b", |a, b| (i32::from(a as i16) * i32::from(b as i16)) as u64),
    ("(signed char)a + (unsigned char)(b >> 8)", |a, b| (i64::from(a as i8) + i64::from((b >> 8) as u8)) as u64),
    ("(u16)((u16)a / (u16)(b | 1))", |a, b| (a as u16 / (b | 1) as u16).into()),
    ("(short)a < (short)b", |a, b| ((a as i16) < b as i16).into()),
    ("((i64)a >> (b & 63)) ^ (a << (b & 63))", |a, b| (a as i64 >> (b & 63)) as u64 ^ a << (b & 63)),
    ("(u32)a << 13 | (u32)a >> 19", |a, _| (a as u32).rotate_left(13).into()),
    ("a << 23 | a >> 41", |a, _| a.rotate_left(23)),
    ("(int)a << 5 >> 20", |a, _| ((a as i32) << 5 >> 20) as u64),
    ("min((int)a, (int)b) ^ max(a, b)", |a, b| (a as i32).min(b as i32) as u64 ^ a.max(b)),
    ("abs((int)a | 1)", |a, _| (a as i32 | 1).unsigned_abs().into()),
    ("__popcll(a) + 100 * __clz(b)", |a, b| (a.count_ones() + 100 * (b as u32).leading_zeros()).into()),
    ("__ffs(a)", |a, _| if a as u32 == 0 { 0 } else { u64::from(a.trailing_zeros()) + 1 }),
    ("__byte_perm(a, b, 0x5140)", |a, b| a & 0xff | (b & 0xff) << 8 | (a & 0xff00) << 8 | (b & 0xff00) << 16),
    ("__funnelshift_r(a, b, 40)", |a, b| ((b << 32 | a & 0xffff_ffff) >> 8) & 0xffff_ffff),
    (r#"ASM("shr.s32 %0, %1, %2;", int, "r", "r"((int)a), "r"((int)b))"#, |a, b| {
        (a as i32 >> (b as u32).min(31)) as u64
    }),
    (r#"ASM("lop3.b32 %0, %1, %2, 9, 0x6a;", u32, "r", "r"((int)a), "r"((int)b))"#, |a, b| (a & b ^ 9) & 0xffff_ffff),
];

const FLOATS: &[Case] = &[
    ("BITS(F(a) + F(b))", |a, b| bits(single(a) + single(b))),
    ("BITS(__fmul_rd(F(a), F(b)))", |a, b| bits(below(f64::from(single(a)) * f64::from(single(b))))),
    ("BITS(__fadd_ru(1, fminf(fabsf(F(a)), 1e-20f)))", |a, _| {
        bits(if single(a) == 0.0 { 1.0 } else { 1f32.next_up() })
    }),
    ("BITS(__fadd_rd((int)a, -(float)(int)a))", |_, _| bits(-0.0)),
    ("BITS(__double2float_rd(D(a)))", |a, _| bits(below(f64::from_bits(a)))),
    ("BITS(__int2float_rd(a))", |a, _| bits(below(f64::from(a as i32)))),
    ("BITS((float)a) + BITS((float)(short)b)", |a, b| (bits(a as f32) + bits(f32::from(b as i16))) & 0xffff_ffff),
    ("__float2int_rz(F(a))", |a, _| single(a) as i32 as u64),
    ("__float2uint_rn(F(a))", |a, _| (single(a).round_ties_even() as u32).into()),
    ("__float2ll_rd(F(a))", |a, _| if single(a).is_nan() { 1 << 63 } else { single(a).floor() as i64 as u64 }),
    ("BITS(__saturatef(F(a)))", |a, _| bits(if single(a) > 0.0 { single(a).min(1.0) } else { 0.0 })),
    (r#"BITS(ASM("max.NaN.f32 %0, %1, %2;", float, "f", "f"(F(a)), "f"(F(b))))"#, |a, b| {
        let (a, b) = (single(a), single(b));
        bits(if a.is_nan() || b.is_nan() { f32::NAN } else { std::cmp::max_by(a, b, f32::total_cmp) })
    }),
    (r#"BITS(ASM("min.NaN.f32 %0, %1, %2;", float, "f", "f"(F(a)), "f"(F(b))))"#, |a, b| {
        let (a, b) = (single(a), single(b));
        bits(if a.is_nan() || b.is_nan() { f32::NAN } else { std::cmp::min_by(a, b, f32::total_cmp) })
    }),
    (r#"ASM("cvt.rn.f16.f32 %0, %1;", u16, "h", "f"(F(a)))"#, |a, _| {
        if single(a).is_nan() { 0x7fff } else { f16::from_f32(single(a)).to_bits().into() }
    }),
    (r#"ASM("cvt.rn.bf16.f32 %0, %1;", u16, "h", "f"(F(a)))"#, |a, _| {
        if single(a).is_nan() { 0x7fff } else { bf16::from_f32(single(a)).to_bits().into() }
    }),
    (r#"BITS(ASM("{.reg.b16 l, h; mov.b32 {l, h}, %1; cvt.f32.f16 %0, h;}", float, "f", "r"((int)a)))"#, |a, _| {
        bits(f16::from_bits((a >> 16) as u16).to_f32())
    }),
    // Just above a tie, by less than a single can hold.
    (r#"ASM("cvt.rn.f16.f64 %0, %1;", u16, "h", "d"(1 + 0x1p-11 + (a & 1) * 0x1p-40))"#, |a, _| 0x3c00 + (a & 1)),
];

#[test]
fn integers() {
    check(INTEGERS, "-arch=compute_90");
}

#[test]
fn conversions_and_rounding() {
    check(FLOATS, "-arch=compute_90");
}

/// From sm_100 on, NVRTC uses a newer back end, which words its PTX differently.
#[test]
fn the_newest_cards() {
    if crate::support::is_alone("numbers::the_newest_cards", &[("GPU_SIM_ARCH", "120")]) {
        check(INTEGERS, "-arch=compute_120");
        check(FLOATS, "-arch=compute_120");
        crate::maths::check(true, &["-arch=compute_100", "--fmad=false"]);
        crate::maths::check(false, &["-arch=compute_120"]);
        crate::sweep::check(100, 5, "-arch=compute_100");
    }
}

fn check(cases: &[Case], arch: &str) {
    let gpu = Gpu::new();
    let lines: String = cases.iter().map(|(expression, _)| format!("*out++ = {expression};\n")).collect();
    let source = format!(
        "{PRELUDE} KERNEL(const ulonglong2* in, u64* out) {{
            u64 a = in[threadIdx.x].x, b = in[threadIdx.x].y;
            out += threadIdx.x * {};
            {lines}
        }}",
        cases.len()
    );
    let kernel = gpu.load(&ptx(&source, &[arch])).unwrap();
    let awkward =
        [0, 1, 31, 32, 0x8000, 0x3fc0_0000, 0x7f7f_ffff, 0x7f80_0000, 0x7fc0_0000, 1 << 31, 1 << 63, u64::MAX];
    let mut inputs: Vec<[u64; 2]> = awkward.iter().flat_map(|&a| awkward.map(|b| [a, b])).collect();
    inputs.extend(random(1024 - inputs.len(), 1).zip(random(1024, 2)).map(<[u64; 2]>::from));
    let out = gpu.allocate(8 * 1024 * cases.len());
    gpu.launch(kernel, 1, 1024, &[gpu.upload(&inputs), out]).unwrap();
    for (results, &[a, b]) in gpu.download::<u64>(out, 1024 * cases.len()).chunks(cases.len()).zip(&inputs) {
        for (&actual, (expression, host)) in results.iter().zip(cases) {
            assert_eq!(actual, host(a, b), "{expression} with a = {a:#x}, b = {b:#x}");
        }
    }
}
