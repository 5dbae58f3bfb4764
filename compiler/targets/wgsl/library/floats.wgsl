// IEEE 754 where WGSL promises less. A compiler of WGSL may assume that there are no NaNs, infinities or signed zeros, and
// may fuse and reorder. So those values are told by their bits, and `keep` hides from it how a value was computed.

const DIGITS_f32 = 24u;
const DIGITS_f64 = 53u;
const BIAS_f32 = 127i;
const BIAS_f64 = 1023i;
const SIGN_f32 = 0x80000000u;
const SIGN_f64 = 0x8000000000000000lu;
const INF_f32 = 0x7f800000u;
const INF_f64 = 0x7ff0000000000000lu;
const NAN_f32 = 0x7fc00000u;
const NAN_f64 = 0x7ff8000000000000lu;
const LEAST_NORMAL_f32 = 0x800000u;
const LEAST_NORMAL_f64 = 0x10000000000000lu;

// The first word of the arguments is 0, which no compiler can know. It is added, since two XORs would cancel.
fn hidden_T(bits: U) -> T { return bitcast<T>(bits + U(arguments.words[0].x)); }
fn keep_T(x: T) -> T { return bitcast<T>(bitcast<U>(x) + U(arguments.words[0].x)); }
fn nan_T() -> T { return hidden_T(NAN_T); }
fn inf_T() -> T { return hidden_T(INF_T); }

fn joined(words: vec2u) -> u64 { return u64(words.x) | (u64(words.y) << 32); }
fn words_f32(bits: u32) -> vec2u { return vec2u(bits, 0); }
fn words_f64(bits: u64) -> vec2u { return vec2u(u32(bits), u32(bits >> 32)); }

fn size_T(x: T) -> U { return bitcast<U>(x) & ~SIGN_T; }
fn sign_bit_T(x: T) -> bool { return (bitcast<U>(x) & SIGN_T) != 0; }
fn isnan_T(x: T) -> bool { return size_T(x) > INF_T; }
fn isinf_T(x: T) -> bool { return size_T(x) == INF_T; }
fn is_finite_T(x: T) -> bool { return size_T(x) < INF_T; }
fn is_normal_T(x: T) -> bool { return size_T(x) - LEAST_NORMAL_T < INF_T - LEAST_NORMAL_T; }
fn exponent_T(x: T) -> i32 { return i32(u32(size_T(x) >> (DIGITS_T - 1))) - BIAS_T; }
fn two_to_T(k: i32) -> T { return bitcast<T>(U(u32(k + BIAS_T)) << (DIGITS_T - 1)); }
// For k up to twice the largest exponent.
fn scaled_T(x: T, k: i32) -> T { return keep_T(x * two_to_T(k >> 1)) * two_to_T(k - (k >> 1)); }

fn abs_T(x: T) -> T { return bitcast<T>(size_T(x)); }
fn neg_T(x: T) -> T { return bitcast<T>(bitcast<U>(x) ^ SIGN_T); }
fn copysign_T(x: T, like: T) -> T { return bitcast<T>(size_T(x) | (bitcast<U>(like) & SIGN_T)); }
fn sign_T(x: T) -> T { return select(copysign_T(1.0, x), x, isnan_T(x) | (size_T(x) == 0)); }

// Integers in the order of the numbers, with both zeros alike. They tell subnormals apart where the device does not.
fn rank_T(x: T) -> S { return select(S(size_T(x)), -S(size_T(x)), sign_bit_T(x)); }
fn are_numbers_T(a: T, b: T) -> bool { return !isnan_T(a) & !isnan_T(b); }
fn eq_T(a: T, b: T) -> bool { return (rank_T(a) == rank_T(b)) & !isnan_T(b); }
fn ne_T(a: T, b: T) -> bool { return !eq_T(a, b); }
fn lt_T(a: T, b: T) -> bool { return (rank_T(a) < rank_T(b)) & are_numbers_T(a, b); }
fn le_T(a: T, b: T) -> bool { return (rank_T(a) <= rank_T(b)) & are_numbers_T(a, b); }
fn gt_T(a: T, b: T) -> bool { return lt_T(b, a); }
fn ge_T(a: T, b: T) -> bool { return le_T(b, a); }

// As signed integers, a positive NaN is above all the numbers. As unsigned ones, a negative NaN is.
fn max_T(a: T, b: T) -> T {
    let top = max(bitcast<S>(a), bitcast<S>(b));
    let highest = max(bitcast<U>(a), bitcast<U>(b));
    let found = select(U(top), min(bitcast<U>(a), bitcast<U>(b)), top < 0);
    return bitcast<T>(select(found, highest, highest > (SIGN_T | INF_T)));
}
fn min_T(a: T, b: T) -> T {
    let top = max(bitcast<S>(a), bitcast<S>(b));
    let highest = max(bitcast<U>(a), bitcast<U>(b));
    let found = select(min(bitcast<U>(a), bitcast<U>(b)), highest, highest >= SIGN_T);
    return bitcast<T>(select(found, U(top), top > S(INF_T)));
}
fn fmax_T(a: T, b: T) -> T { return max_T(select(a, b, isnan_T(a)), select(b, a, isnan_T(b))); }
fn fmin_T(a: T, b: T) -> T { return min_T(select(a, b, isnan_T(a)), select(b, a, isnan_T(b))); }

// Mesa's own `trunc` and `round` take any f64 from 2^24 up for a whole number.
fn trunc_T(x: T) -> T {
    let fraction = select((LEAST_NORMAL_T - 1) >> min(u32(exponent_T(x)), DIGITS_T), ~SIGN_T, exponent_T(x) < 0);
    return bitcast<T>(bitcast<U>(x) & ~fraction);
}
fn floor_T(x: T) -> T { return select(trunc_T(x), trunc_T(x) - 1.0, sign_bit_T(x) & !is_whole_T(x)); }
fn ceil_T(x: T) -> T { return neg_T(floor_T(neg_T(x))); }
fn round_T(x: T) -> T {
    let units = two_to_T(i32(DIGITS_T) - 1);
    return select(copysign_T(keep_T(abs_T(x) + units) - units, x), x, is_whole_T(x));
}
fn is_whole_T(x: T) -> bool { return size_T(trunc_T(x)) == size_T(x); }

fn fma_T(a: T, b: T, c: T) -> T { return fma(a, b, c); }

// The error of a product this small would underflow.
fn is_tiny_T(x: T) -> bool { return exponent_T(x) <= 2 * i32(DIGITS_T) - BIAS_T; }

// A GPU multiplies by a reciprocal, which is 0 for the largest divisors. One step of Newton's mends the last place.
fn div_T(a: T, b: T) -> T {
    let scale = select(select(T(1.0), T(0.25), exponent_T(b) >= BIAS_T - 1), two_to_T(2 * i32(DIGITS_T)), is_tiny_T(a));
    let top = keep_T(a * scale);
    let bottom = keep_T(keep_T(b) * scale);
    let rough = keep_T(top / bottom);
    let better = fma(keep_T(fma(-rough, bottom, top)), 1.0 / bottom, rough);
    return select(rough, better, is_normal_T(better));
}
fn sqrt_T(x: T) -> T {
    let shift = select(0, 2 * i32(DIGITS_T), is_tiny_T(x));
    let square = keep_T(x * two_to_T(2 * shift));
    let rough = keep_T(sqrt(square));
    let better = fma(keep_T(fma(-rough, rough, square)), 0.5 / rough, rough);
    // That may have broken a near tie the wrong way, which the product with a neighbour tells.
    let below = bitcast<T>(bitcast<U>(better) - 1);
    let above = bitcast<T>(bitcast<U>(better) + 1);
    let nearest = select(select(better, above, fma(-above, better, square) > 0.0), below, fma(-below, better, square) <= 0.0);
    return select(select(rough, nearest * two_to_T(-shift), is_normal_T(square)), nan_T(), lt_T(x, 0.0));
}

// The significand as a whole number, and the power of two that it counts.
fn significand_T(x: T) -> U {
    return (size_T(x) & (LEAST_NORMAL_T - 1)) | select(U(0), LEAST_NORMAL_T, size_T(x) >= LEAST_NORMAL_T);
}
fn last_place_T(x: T) -> i32 { return max(exponent_T(x), 1 - BIAS_T) - i32(DIGITS_T - 1); }

fn rem_T(a: T, b: T) -> T {
    if !is_finite_T(a) | isnan_T(b) | (size_T(b) == 0) { return nan_T(); }
    if size_T(a) < size_T(b) { return a; }
    let divisor = significand_T(b);
    var rest = significand_T(a);
    var places = last_place_T(a) - last_place_T(b);
    loop {
        rest = (rest << u32(min(places, 8))) % divisor;
        places -= 8;
        if places <= 0 { break; }
    }
    return copysign_T(scaled_T(T(rest), last_place_T(b)), a);
}
fn wraps_T(rest: T, b: T) -> bool { return (size_T(rest) != 0) & (sign_bit_T(rest) != sign_bit_T(b)); }
fn mod_T(a: T, b: T) -> T {
    let rest = keep_T(rem_T(a, b));
    return copysign_T(select(rest, rest + b, wraps_T(rest, b)), b);
}
fn floordiv_T(a: T, b: T) -> T {
    let plain = div_T(a, b);
    let rest = keep_T(rem_T(a, b));
    let quotient = keep_T(keep_T(div_T(keep_T(a - rest), b)) - T(wraps_T(rest, b)));
    let whole = keep_T(floor_T(quotient));
    let rounded = whole + T(gt_T(quotient - whole, 0.5));
    return select(select(rounded, copysign_T(0.0, plain), size_T(quotient) == 0), plain, size_T(b) == 0);
}
fn cdiv_T(a: T, b: T) -> T { return neg_T(floordiv_T(neg_T(a), b)); }

// ---- Pairs, whose sum has twice the digits: a rounded result, and what the rounding lost.

fn two_sum_T(a: T, b: T) -> vec2<T> {
    let sum = keep_T(a + b);
    let of_b = keep_T(sum - a);
    return vec2<T>(sum, keep_T(keep_T(a - keep_T(sum - of_b)) + keep_T(b - of_b)));
}
fn halves_T(x: T) -> vec2<T> {
    let unit = U(1) << ((DIGITS_T + 1) / 2);
    let high = bitcast<T>((bitcast<U>(x) + (unit >> 1)) & ~(unit - 1));
    return vec2<T>(high, keep_T(x - high));
}
fn two_product_T(a: T, b: T) -> vec2<T> {
    let rounded = keep_T(a * b);
    let p = halves_T(a);
    let q = halves_T(b);
    let lost = keep_T(keep_T(keep_T(p.x * q.x - rounded) + p.x * q.y) + p.y * q.x);
    return vec2<T>(rounded, keep_T(lost + p.y * q.y));
}
fn pair_sum_T(a: vec2<T>, b: vec2<T>) -> vec2<T> {
    let sum = two_sum_T(a.x, b.x);
    return two_sum_T(sum.x, keep_T(sum.y + a.y + b.y));
}
fn pair_product_T(a: vec2<T>, b: vec2<T>) -> vec2<T> {
    let whole = two_product_T(a.x, b.x);
    return vec2<T>(whole.x, keep_T(whole.y + a.x * b.y + a.y * b.x));
}

// Makes the last bit 1 if anything was lost, after which rounding to fewer digits is as good as rounding once.
fn to_odd_T(rounded: T, lost: T) -> T {
    let bits = bitcast<U>(rounded);
    let moved = select(bits + 1, bits - 1, sign_bit_T(rounded) != sign_bit_T(lost));
    return bitcast<T>(select(bits, moved, ((bits & 1) == 0) & (size_T(lost) != 0) & is_finite_T(lost)));
}
fn odd_sum_T(a: T, b: T) -> T {
    let sum = two_sum_T(a, b);
    return to_odd_T(sum.x, sum.y);
}
