// The error and gamma functions.

// For x of 0 or more.
fn erfc_tail_T(x: T) -> T {
    let held = min(x, 28.0);
    let t = min(held, T(select(28.0, 10.5, DIGITS_T < 32)));
    let factor = div_T(erfc_fit_T(div_T(t - 4.0, t + 4.0)), 1.0 + 2.0 * t);
    return keep_T(factor) * keep_T(exp_pair_T(-two_product_T(held, held)));
}
fn erf_T(x: T) -> T {
    if exponent_T(x) < 0 { return copysign_T(x * erf_fit_T(x * x), x); }
    return select(copysign_T(1.0 - erfc_tail_T(abs_T(x)), x), x, isnan_T(x));
}
fn erfc_T(x: T) -> T {
    if exponent_T(x) < -1 { return 1.0 - x * erf_fit_T(x * x); }
    let tail = keep_T(erfc_tail_T(abs_T(x)));
    return select(select(tail, 2.0 - tail, sign_bit_T(x)), x, isnan_T(x));
}

// The logarithm of the root of 2 pi.
fn stirling_base_f32() -> vec2f { return vec2f(0.9189385175704956, 1.563417713631158e-08); }
fn stirling_base_f64() -> vec2<f64> { return vec2<f64>(0.9189385332046728, -3.8782941580672414e-17); }

// lgamma(x), for a positive x that is far from overflow. Its error is small beside 1, but near its zeros not beside itself.
fn lgamma_pair_T(x: T) -> vec2<T> {
    var factor = vec2<T>(1.0, 0.0);
    var series = vec2<T>(0.0, 0.0);
    var power = vec2<T>(1.0, 0.0);
    if x >= 10.0 {
        let r = 1.0 / x;
        let z = r * r;
        let tail = r * (1.0 / 12.0 - z * (1.0 / 360.0 - z * (1.0 / 1260.0 - z * (1.0 / 1680.0 - z * (1.0 / 1188.0 -
            z * (691.0 / 360360.0 - z * (1.0 / 156.0)))))));
        factor.x = x;
        power = two_sum_T(x, -0.5);
        series = pair_sum_T(two_sum_T(-x, keep_T(tail)), stirling_base_T());
    } else {
        // Steps of 1 lead to 2 + t, for t within a half of 0.
        let steps = round(x);
        let t = keep_T(x - steps);
        for (var k = T(2.0); k < steps; k += 1.0) { factor = pair_product_T(factor, two_sum_T(t, k)); }
        if steps < 2.0 {
            factor.x = x;
            power.x = -1.0;
        }
        series.x = keep_T(t * lgamma_fit_T(t));
        if steps < 1.0 { series.x = keep_T(series.x - log1p_T(x)); }
    }
    let logarithm = log_pair_T(factor.x) + vec2<T>(0.0, select(factor.y / factor.x, T(0.0), size_T(factor.y) == 0));
    return pair_sum_T(pair_product_T(logarithm, power), series);
}

// The logarithm of the size of gamma(x), for an x that is no pole and far from overflow. Below 0, gamma(x) gamma(-x) is
// -pi / (x sin(pi x)).
fn log_gamma_T(x: T) -> vec2<T> {
    let of_size = lgamma_pair_T(abs_T(x));
    if !sign_bit_T(x) | (exponent_T(x) < -i32(DIGITS_T)) { return of_size; }
    let offset = abs_T(keep_T(x - keep_T(round_T(x))));
    let is_far = offset > 0.25;
    let sine = sine_T(keep_T(keep_T(select(offset, 0.5 - offset, is_far)) * PI), u32(is_far));
    return -pair_sum_T(of_size, log_pair_T(keep_T(keep_T(sine * (1.0 / PI)) * abs_T(x))));
}

fn is_pole_T(x: T) -> bool { return le_T(x, 0.0) & is_whole_T(x); }

fn lgamma_T(x: T) -> T {
    if !is_finite_T(x) | is_pole_T(x) { return select(inf_T(), x, isnan_T(x)); }
    if exponent_T(x) >= 60 { return x * keep_T(log_T(x) - 1.0); }
    return log_gamma_T(x).x;
}

fn tgamma_T(x: T) -> T {
    if size_T(x) == 0 { return copysign_T(inf_T(), x); }
    if isnan_T(x) | is_pole_T(x) { return nan_T(); }
    if exponent_T(x) >= 60 { return inf_T(); }
    let size = exp_pair_T(log_gamma_T(x));
    return select(size, neg_T(size), sign_bit_T(x) & !is_odd_T(trunc_T(x)));
}
