// Casts. The 16-bit floats are carried as their bits, since WGSL's own conversions may round either way.
// The bits may be a constant zero or infinity, which a compiler must not see.

fn f32_of_bf16(bits: u32) -> f32 { return hidden_f32(bits << 16); }
fn bf16_of_f32(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select((bits + 0x7fff + ((bits >> 16) & 1)) >> 16, 0x7fc0u, isnan_f32(x));
}

fn f32_of_f16(bits: u32) -> f32 {
    let size = bits & 0x7fff;
    let usual = (size << 13) + select(112u << 23, 224u << 23, size >= 0x7c00);
    return hidden_f32(select(usual, bitcast<u32>(f32(size) * 0x1p-24), size < 0x400) | ((bits & 0x8000) << 16));
}
fn f16_of_f32(x: f32) -> u32 {
    let size = size_f32(x);
    let usual = min((size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13, 0x7c00);
    // The last place of 0.5 is that of a subnormal f16.
    let small = bitcast<u32>(abs_f32(x) + 0.5) & 0x7ff;
    return select(select(usual, small, size < (113u << 23)), 0x7e00u, isnan_f32(x)) | ((bitcast<u32>(x) >> 16) & 0x8000);
}

// Of 16-bit floats, whose product is exact unless it overflows.
fn odd_fma(a: f32, b: f32, c: f32) -> f32 {
    let whole = keep_f32(a * b);
    return select(fma_f32(a, b, c), odd_sum_f32(whole, c), is_normal_f32(whole));
}

// A subnormal f32 is a whole number of its least one, which is a normal f64.
fn f64_of_f32(x: f32) -> f64 {
    let small = f64(size_f32(x)) * 0x1p-149;
    return select(f64(x), select(small, neg_f64(small), sign_bit_f32(x)), size_f32(x) < LEAST_NORMAL_f32);
}
fn f32_of_f64(x: f64) -> f32 {
    let small = words_f64(bitcast<u64>(abs_f64(x) + 0x1p-97)).x | select(0u, SIGN_f32, sign_bit_f64(x));
    return select(f32(x), bitcast<f32>(small), exponent_f64(x) < -126);
}
fn odd_f32_of_f64(x: f64) -> f32 {
    let rounded = keep_f32(f32_of_f64(x));
    let lost = x - f64_of_f32(rounded);
    return to_odd_f32(rounded, select(0.0f, select(1.0f, -1.0f, sign_bit_f64(lost)), (size_f64(lost) != 0) & is_finite_f64(lost)));
}

// The first `digits` bits of an integer, with the last set if any later one is.
fn leading_f32(a: vec2u, digits: u32) -> f32 {
    let dropped = max(64 - clz_64(a).x, digits) - digits;
    let kept = shr_u64(a, dropped);
    return keep_f32(f32(kept.x | u32(any(shl_64(kept, dropped) != a)))) * two_to_f32(i32(dropped));
}
fn f32_of_u64(a: vec2u) -> f32 { return leading_f32(a, 31); }
fn odd_f32_of_u64(a: vec2u) -> f32 { return leading_f32(a, 24); }
fn f64_of_u64(a: vec2u) -> f64 { return f64(a.y) * 0x1p32 + f64(a.x); }
fn signed_T(size: T, a: vec2u) -> T { return select(size, neg_T(size), is_negative(a)); }
fn f32_of_i64(a: vec2u) -> f32 { return signed_f32(f32_of_u64(abs_i64(a)), a); }
fn odd_f32_of_i64(a: vec2u) -> f32 { return signed_f32(odd_f32_of_u64(abs_i64(a)), a); }
fn f64_of_i64(a: vec2u) -> f64 { return signed_f64(f64_of_u64(abs_i64(a)), a); }

fn i32_of_T(x: T) -> i32 {
    let end = select(0x7fffffffi, i32(-0x80000000), sign_bit_T(x));
    return select(select(i32(x), end, exponent_T(x) >= 31), 0i, isnan_T(x));
}
fn u32_of_T(x: T) -> u32 { return select(select(u32(x), 0xffffffffu, exponent_T(x) >= 32), 0u, isnan_T(x) | sign_bit_T(x)); }
fn whole_T(x: T) -> vec2u {
    let digits = words_T(significand_T(x));
    return shr_u64(shl_64(digits, u32(max(last_place_T(x), 0))), u32(max(-last_place_T(x), 0)));
}
fn i64_of_T(x: T) -> vec2u {
    let end = select(vec2u(0xffffffff, 0x7fffffff), vec2u(0, 0x80000000), sign_bit_T(x));
    let size = whole_T(x);
    return select(select(select(size, neg_64(size), sign_bit_T(x)), end, exponent_T(x) >= 63), vec2u(), isnan_T(x));
}
fn u64_of_T(x: T) -> vec2u {
    return select(select(whole_T(x), ~vec2u(), exponent_T(x) >= 64), vec2u(), isnan_T(x) | sign_bit_T(x));
}
