// Powers, logarithms and hyperbolic functions. WGSL's own are too rough, and have no f64.

// Its product with an exponent is exact.
const LN2_HIGH = 0.693145751953125;
const LN2_LOW = 1.4286068203094172321e-6;
const LOG2E = 1.4426950408889634;
// Past this, e^x is 0 or infinite however it is shifted.
const EXP_LIMIT_f32 = 150.0;
const EXP_LIMIT_f64 = 1100.0;

fn ln2_f32() -> vec2f { return vec2f(0.6931471824645996, -1.904654299957768e-09); }
fn ln2_f64() -> vec2<f64> { return vec2<f64>(0.6931471805599453, 2.3190468138462996e-17); }
fn log10e_f32() -> vec2f { return vec2f(0.4342944920063019, -1.0103050052231683e-08); }
fn log10e_f64() -> vec2<f64> { return vec2<f64>(0.4342944819032518, 1.098319650216765e-17); }
fn two_thirds_f32() -> vec2f { return vec2f(0.6666666865348816, -1.9868214925130207e-08); }
fn two_thirds_f64() -> vec2<f64> { return vec2<f64>(0.6666666666666666, 3.700743415417188e-17); }

fn exp_near_zero_T(r: T) -> T { return 1.0 + keep_T(r + r * r * exp_fit_T(r)); }

// e^(x + low) * 2^shift.
fn exp_shifted_T(x: T, low: T, shift: i32) -> T {
    let held = clamp(x, T(-EXP_LIMIT_T), T(EXP_LIMIT_T));
    let k = round(held * LOG2E);
    let r = keep_T(held - k * LN2_HIGH) + (low - k * LN2_LOW);
    return select(scaled_T(exp_near_zero_T(r), i32(k) + shift), x, isnan_T(x));
}
fn exp_pair_T(x: vec2<T>) -> T { return exp_shifted_T(x.x, select(T(0.0), x.y, exponent_T(x.x) < 10), 0); }
fn exp_T(x: T) -> T { return exp_shifted_T(x, 0.0, 0); }

fn exp2_T(x: T) -> T {
    let held = clamp(x, T(-EXP_LIMIT_T * 1.5), T(EXP_LIMIT_T * 1.5));
    let k = round(held);
    return select(scaled_T(exp_near_zero_T(keep_T(held - k) * ln2_T().x), i32(k)), x, isnan_T(x));
}

fn expm1_T(x: T) -> T {
    if isnan_T(x) | (exponent_T(x) < -i32(DIGITS_T)) { return x; }
    if exponent_T(x) >= 6 { return exp_T(x) - 1.0; }
    let k = round(x * LOG2E);
    let high = keep_T(x - k * LN2_HIGH);
    let low = keep_T(-k * LN2_LOW);
    let r = high + low;
    let scale = two_to_T(i32(k));
    let less_one = two_sum_T(scale, -1.0);
    let sum = two_sum_T(less_one.x, keep_T(scale * high));
    return sum.x + keep_T(sum.y + less_one.y + scale * (low + r * r * exp_fit_T(r)));
}

// (f, k), where x is (1 + f) 2^k, and 1 + f is within a factor of the root of 2 of 1.
fn near_one_T(x: T) -> vec2<T> {
    let is_small = size_T(x) < LEAST_NORMAL_T;
    let normal = select(x, T(significand_T(x)), is_small);
    let k = exponent_T(normal) + select(0, last_place_T(x), is_small);
    let m = bitcast<T>((size_T(normal) & (LEAST_NORMAL_T - 1)) | bitcast<U>(two_to_T(0)));
    let is_high = m > 1.4142135623730951;
    return vec2<T>(keep_T(select(m, 0.5 * m, is_high) - 1.0), T(k + i32(is_high)));
}

// log(1 + f) - f.
fn log_rest_T(f: T) -> T {
    let s = f / (2.0 + f);
    let z = s * s;
    let half_square = keep_T(0.5 * f * f);
    return keep_T(s * (half_square + z * (2.0 / 3.0 + z * log_fit_T(z))) - half_square);
}

// `usual` is the logarithm of x, if that is positive and finite.
fn logarithm_T(x: T, usual: T) -> T {
    let finite = select(select(usual, nan_T(), sign_bit_T(x)), neg_T(inf_T()), size_T(x) == 0);
    return select(finite, x, isnan_T(x) | (bitcast<U>(x) == INF_T));
}

fn log_plus_T(x: T, extra: T) -> T {
    let p = near_one_T(x);
    return logarithm_T(x, p.y * LN2_HIGH + keep_T(p.x + keep_T(log_rest_T(p.x) + keep_T(p.y * LN2_LOW + extra))));
}
fn log_T(x: T) -> T { return log_plus_T(x, 0.0); }
fn log1p_T(x: T) -> T {
    let sum = two_sum_T(1.0, x);
    return select(log_plus_T(sum.x, sum.y / sum.x), x, exponent_T(x) < -i32(DIGITS_T));
}
fn log2_T(x: T) -> T {
    let p = near_one_T(x);
    return logarithm_T(x, p.y + keep_T(p.x + keep_T(p.x * (LOG2E - 1.0) + log_rest_T(p.x) * LOG2E)));
}

// Of a positive and finite x.
fn log_pair_T(x: T) -> vec2<T> {
    let p = near_one_T(x);
    let below = two_sum_T(2.0, p.x);
    let rough = keep_T(p.x / below.x);
    let back = pair_product_T(vec2<T>(rough, 0.0), below);
    let s = vec2<T>(rough, keep_T(keep_T(p.x - back.x) - back.y) / below.x);
    let z = pair_product_T(s, s);
    let factor = two_thirds_T();
    let series = two_sum_T(factor.x, keep_T(factor.y + z.x * log_fit_T(z.x)));
    let fraction = pair_sum_T(s + s, pair_product_T(pair_product_T(s, z), series));
    return pair_sum_T(pair_product_T(vec2<T>(p.y, 0.0), ln2_T()), fraction);
}
fn log10_T(x: T) -> T {
    let result = pair_product_T(log_pair_T(x), log10e_T());
    return logarithm_T(x, result.x + result.y);
}

fn is_odd_T(x: T) -> bool { return is_whole_T(x) & !is_whole_T(0.5 * x); }

fn pow_T(x: T, y: T) -> T {
    if (size_T(y) == 0) | eq_T(x, 1.0) | (eq_T(x, -1.0) & isinf_T(y)) { return 1.0; }
    if !are_numbers_T(x, y) | (lt_T(x, 0.0) & is_finite_T(x) & !is_whole_T(y)) { return nan_T(); }
    var size = T(1.0);
    // With an exponent this large, any base but 1 overflows or underflows.
    if (size_T(x) == 0) | isinf_T(x) | (exponent_T(y) >= 64) {
        if ne_T(x, -1.0) { size = select(T(0.0), inf_T(), (exponent_T(x) < 0) == sign_bit_T(y)); }
    } else {
        size = exp_pair_T(pair_product_T(log_pair_T(abs_T(x)), vec2<T>(y, 0.0)));
    }
    return select(size, neg_T(size), sign_bit_T(x) & is_odd_T(y));
}

fn rsqrt_T(x: T) -> T { return div_T(1.0, keep_T(sqrt_T(x))); }

fn cbrt_T(x: T) -> T {
    if (size_T(x) == 0) | !is_finite_T(x) { return x; }
    let p = near_one_T(abs_T(x));
    let third = floordiv_i32(i32(p.y), 3);
    let cube = keep_T(keep_T(p.x + 1.0) * two_to_T(i32(p.y) - 3 * third));
    var root = T(exp2(log2(f32(cube)) / 3.0));
    root -= keep_T(root - div_T(cube, root * root)) / 3.0;
    root -= keep_T(root - div_T(cube, keep_T(root * root))) / 3.0;
    return copysign_T(keep_T(root) * two_to_T(third), x);
}

fn hypot_T(a: T, b: T) -> T {
    let k = clamp(max(exponent_T(a), exponent_T(b)), 2 - BIAS_T, BIAS_T - 2);
    let p = keep_T(a * two_to_T(-k));
    let q = keep_T(b * two_to_T(-k));
    return select(keep_T(sqrt_T(p * p + q * q)) * two_to_T(k), inf_T(), isinf_T(a) | isinf_T(b));
}

fn sinh_T(x: T) -> T {
    if exponent_T(x) >= 5 { return copysign_T(exp_shifted_T(abs_T(x), 0.0, -1), x); }
    let e = keep_T(expm1_T(abs_T(x)));
    return select(copysign_T(0.5 * keep_T(e + div_T(e, e + 1.0)), x), x, exponent_T(x) < -i32(DIGITS_T));
}
fn cosh_T(x: T) -> T {
    let half = keep_T(exp_shifted_T(abs_T(x), 0.0, -1));
    return half + div_T(0.25, half);
}
fn tanh_T(x: T) -> T {
    let e = keep_T(expm1_T(2.0 * abs_T(x)));
    let size = select(div_T(e, e + 2.0), T(1.0), exponent_T(x) >= 5);
    return select(copysign_T(size, x), x, isnan_T(x) | (exponent_T(x) < -i32(DIGITS_T)));
}

fn asinh_T(x: T) -> T {
    let a = abs_T(x);
    if exponent_T(x) >= 28 { return copysign_T(log_plus_T(a, ln2_T().x), x); }
    return copysign_T(log1p_T(keep_T(a + div_T(a * a, 1.0 + sqrt_T(1.0 + a * a)))), x);
}
fn acosh_T(x: T) -> T {
    if !ge_T(x, 1.0) { return nan_T(); }
    if exponent_T(x) >= 28 { return log_plus_T(x, ln2_T().x); }
    let t = keep_T(x - 1.0);
    return log1p_T(keep_T(t + sqrt_T(2.0 * t + t * t)));
}
fn atanh_T(x: T) -> T {
    let a = abs_T(x);
    if !le_T(a, 1.0) { return nan_T(); }
    let size = 0.5 * keep_T(log1p_T(keep_T(div_T(2.0 * a, 1.0 - a))));
    return select(copysign_T(size, x), x, exponent_T(x) < -i32(DIGITS_T));
}
