// The circular functions and their inverses.

const PI = 3.141592653589793;

fn half_pi_f32() -> vec2f { return vec2f(1.5707963705062866, -4.3711390001862426e-08); }
fn half_pi_f64() -> vec2<f64> { return vec2<f64>(1.5707963267948966, 6.123233995736766e-17); }
// The first three have exact products with the quarter turns in an angle below 2^NEAR.
fn half_pi_parts_f32() -> vec4f { return vec4f(0x1.922p+0, -0x1.2aeep-18, -0x1.e974p-35, 0x1.1a6264p-54); }
fn half_pi_parts_f64() -> vec4<f64> {
    return vec4<f64>(0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104);
}
const NEAR_f32 = 8i;
const NEAR_f64 = 20i;

// The bits of 2 / pi, from 64 places before the point.
var<private> TWO_OVER_PI: array<u32, 40> = array<u32, 40>(0, 0,
    0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0,
    0x06492eea, 0x09d1921c, 0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639, 0x835339f4,
    0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f, 0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d,
    0x7527bac7, 0xebe5f17b, 0x3d0739f7, 0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab);

// Payne and Hanek's reduction: the significand times the 192 bits of 2 / pi that decide the product modulo 4.
fn far_angle_T(x: T) -> vec2<T> {
    let digits = words_T(significand_T(x));
    let first = u32(last_place_T(x) + 62);
    var turns: array<u32, 6>;
    var carry = vec2u();
    for (var k = 0u; k < 6; k++) {
        let at = first / 32 + 5 - k;
        let word = shl_64(vec2u(TWO_OVER_PI[at + 1], TWO_OVER_PI[at]), first % 32).y;
        let low = add_64(product(word, digits.x), vec2u(carry.x, 0));
        turns[k] = low.x;
        carry = add_64(add_64(product(word, digits.y), vec2u(carry.y, 0)), vec2u(low.y, 0));
    }
    let quarters = (turns[5] + 0x20000000) >> 30;
    let flip = u32(i32(turns[5] << 2) >> 31);
    var fraction = vec2<T>();
    for (var k = 4u; k < 12; k++) {
        let piece = ((turns[k / 2] ^ flip) >> (k % 2 * 16)) & select(0xffffu, 0x3fffu, k == 11);
        fraction = pair_sum_T(fraction, vec2<T>(keep_T(T(piece) * two_to_T(i32(16 * k) - 190)), 0.0));
    }
    let rest = pair_product_T(fraction, half_pi_T());
    return vec2<T>(select(rest.x + rest.y, -(rest.x + rest.y), flip != 0), T(quarters));
}

// (r, k), where |x| is r, up to an eighth of a turn in size, and k quarter turns.
fn angle_T(x: T) -> vec2<T> {
    if !is_finite_T(x) { return vec2<T>(nan_T(), 0.0); }
    if exponent_T(x) >= NEAR_T { return far_angle_T(x); }
    let parts = half_pi_parts_T();
    let k = round(abs_T(x) * (2.0 / PI));
    let high = two_sum_T(keep_T(abs_T(x) - k * parts.x), keep_T(-k * parts.y));
    let lower = two_sum_T(high.x, keep_T(-k * parts.z));
    return vec2<T>(lower.x + keep_T(high.y + lower.y - k * parts.w), k);
}

fn sine_T(r: T, quarters: u32) -> T {
    let z = keep_T(r * r);
    let size = select(r + keep_T(r * z * sin_fit_T(z)), 1.0 + keep_T(z * (z * cos_fit_T(z) - 0.5)), (quarters & 1) != 0);
    return select(size, neg_T(size), (quarters & 2) != 0);
}
fn odd_function_T(x: T, of_size: T) -> T {
    return select(select(of_size, neg_T(of_size), sign_bit_T(x)), x, exponent_T(x) < -i32(DIGITS_T));
}
fn sin_T(x: T) -> T {
    let a = angle_T(x);
    return odd_function_T(x, sine_T(keep_T(a.x), u32(a.y)));
}
fn cos_T(x: T) -> T {
    let a = angle_T(x);
    return sine_T(keep_T(a.x), u32(a.y) + 1);
}
fn tan_T(x: T) -> T {
    let a = angle_T(x);
    return odd_function_T(x, div_T(sine_T(keep_T(a.x), u32(a.y)), sine_T(keep_T(a.x), u32(a.y) + 1)));
}

fn atan2_T(y: T, x: T) -> T {
    let is_steep = size_T(y) > size_T(x);
    var t = keep_T(div_T(abs_T(select(y, x, is_steep)), abs_T(select(x, y, is_steep))));
    if size_T(x) == size_T(y) { t = T(size_T(x) != 0); }
    // The result is `eighths` of a turn, plus or minus the arc tangent of `small`.
    let is_large = t > 0.5;
    let small = keep_T(select(t, div_T(t - 1.0, t + 1.0), is_large));
    var eighths = T(is_large);
    eighths = select(eighths, 2.0 - eighths, is_steep);
    eighths = select(eighths, 4.0 - eighths, sign_bit_T(x));
    let r = select(small, neg_T(small), is_steep != sign_bit_T(x));
    let base = pair_product_T(vec2<T>(0.5 * eighths, 0.0), half_pi_T());
    let sum = two_sum_T(base.x, r);
    let size = sum.x + keep_T(sum.y + base.y + r * (r * r) * atan_fit_T(r * r));
    return select(nan_T(), copysign_T(size, y), are_numbers_T(x, y));
}
fn atan_T(x: T) -> T { return select(atan2_T(x, 1.0), x, exponent_T(x) < -i32(DIGITS_T)); }

// The root of 1 - x^2.
fn other_side_T(x: T) -> T {
    let square = two_product_T(x, x);
    return keep_T(sqrt_T(keep_T(1.0 - square.x) - square.y));
}
fn asin_T(x: T) -> T { return select(atan2_T(x, other_side_T(x)), x, exponent_T(x) < -i32(DIGITS_T)); }
fn acos_T(x: T) -> T { return atan2_T(other_side_T(x), x); }
