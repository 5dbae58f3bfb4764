// These take the place of their namesakes on a device whose `fma` rounds twice.

// Boldo and Melquiond's sum of three. The product is first brought near 1, so that no part overflows or underflows, and
// the addend to where it still decides the rounding, or just outweighs the product.
fn fma_T(a: T, b: T, c: T) -> T {
    let own = exponent_T(a) + exponent_T(b);
    let shift = max(own, exponent_T(c) - i32(DIGITS_T + 4));
    let addend = select(T(0.0), with_exponent_T(c, max(exponent_T(c) - shift, -3 * i32(DIGITS_T))), is_normal_T(c));
    let whole = two_product_T(with_exponent_T(a, 0), with_exponent_T(b, 0));
    let sum = two_sum_T(addend, whole.x);
    let exact = scaled_T(keep_T(sum.x + odd_sum_T(sum.y, whole.y)), shift);
    let is_usual = is_normal_T(a) & is_normal_T(b);
    return select(select(keep_T(a * b) + c, c, is_usual), exact, is_usual & is_finite_T(c));
}
fn with_exponent_T(x: T, k: i32) -> T { return bitcast<T>((bitcast<U>(x) & ~INF_T) | bitcast<U>(two_to_T(k))); }

// With no exact remainder, there is nothing to mend these with.
fn div_T(a: T, b: T) -> T { return a / keep_T(b); }
fn sqrt_T(x: T) -> T { return select(sqrt(x), nan_T(), lt_T(x, 0.0)); }
