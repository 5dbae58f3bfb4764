// Integers. Those of 64 bits are pairs of words, with the low one first.

fn div_I(a: I, b: I) -> I { return a / b; }
// Vulkan leaves `%` of a negative number undefined.
fn rem_I(a: I, b: I) -> I { return a - a / b * b; }
fn floordiv_I(a: I, b: I) -> I { return a / b - I((rem_I(a, b) != 0) & ((a < 0) != (b < 0))); }
fn mod_I(a: I, b: I) -> I { return a - floordiv_I(a, b) * b; }
fn cdiv_I(a: I, b: I) -> I { return a / b + I((rem_I(a, b) != 0) & ((a < 0) == (b < 0))); }
fn shl_I(a: I, by: u32) -> I { return select(a << (by & 31), I(0), by > 31); }
fn shr_i32(a: i32, by: u32) -> i32 { return a >> min(by, 31); }
fn shr_u32(a: u32, by: u32) -> u32 { return select(a >> (by & 31), 0u, by > 31); }

fn pow_I(a: I, b: I) -> I {
    var power = I(1);
    var factor = a;
    for (var rest = u32(b); rest != 0; rest >>= 1) {
        if (rest & 1) != 0 { power *= factor; }
        factor *= factor;
    }
    return select(power, I(0), (b < 0) & (abs(a) != 1));
}

fn mul_hi_u32(a: u32, b: u32) -> u32 {
    let first = (a >> 16) * (b & 0xffff) + (((a & 0xffff) * (b & 0xffff)) >> 16);
    let second = (a & 0xffff) * (b >> 16) + (first & 0xffff);
    return (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16);
}
fn mul_hi_i32(a: i32, b: i32) -> i32 { return i32(mul_hi_u32(u32(a), u32(b))) - ((a >> 31) & b) - ((b >> 31) & a); }
fn product(a: u32, b: u32) -> vec2u { return vec2u(a * b, mul_hi_u32(a, b)); }

fn extended(a: i32) -> vec2u { return vec2u(u32(a), u32(a >> 31)); }
fn saturated(a: vec2u) -> u32 { return select(a.x, 0xffffffffu, a.y != 0); }
fn is_negative(a: vec2u) -> bool { return i32(a.y) < 0; }
fn is_zero(a: vec2u) -> bool { return (a.x | a.y) == 0; }

fn add_64(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}
fn sub_64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }
fn neg_64(a: vec2u) -> vec2u { return sub_64(vec2u(), a); }
fn mul_64(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x * b.x, mul_hi_u32(a.x, b.x) + a.x * b.y + a.y * b.x); }

fn lt_u64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, (a.x < b.x), a.y == b.y); }
fn lt_i64(a: vec2u, b: vec2u) -> bool { return select(i32(a.y) < i32(b.y), (a.x < b.x), a.y == b.y); }
fn min_u64(a: vec2u, b: vec2u) -> vec2u { return select(b, a, lt_u64(a, b)); }
fn min_i64(a: vec2u, b: vec2u) -> vec2u { return select(b, a, lt_i64(a, b)); }
fn max_u64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, lt_u64(a, b)); }
fn max_i64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, lt_i64(a, b)); }
fn abs_u64(a: vec2u) -> vec2u { return a; }
fn abs_i64(a: vec2u) -> vec2u { return select(a, neg_64(a), is_negative(a)); }
fn sign_u64(a: vec2u) -> vec2u { return vec2u(u32(!is_zero(a)), 0); }
fn sign_i64(a: vec2u) -> vec2u { return select(sign_u64(a), ~vec2u(), is_negative(a)); }

fn shl_64(a: vec2u, by: u32) -> vec2u {
    return vec2u(shl_u32(a.x, by), shl_u32(a.y, by) | shr_u32(a.x, 32 - by) | shl_u32(a.x, by - 32));
}
fn shr_u64(a: vec2u, by: u32) -> vec2u {
    return vec2u(shr_u32(a.x, by) | shl_u32(a.y, 32 - by) | shr_u32(a.y, by - 32), shr_u32(a.y, by));
}
fn shr_i64(a: vec2u, by: u32) -> vec2u {
    let fill = vec2u(u32(i32(a.y) >> 31));
    return shr_u64(a ^ fill, by) ^ fill;
}

fn popcount_64(a: vec2u) -> vec2u { return vec2u(countOneBits(a.x) + countOneBits(a.y), 0); }
fn clz_64(a: vec2u) -> vec2u { return vec2u(select(countLeadingZeros(a.y), 32 + countLeadingZeros(a.x), a.y == 0), 0); }
fn ctz_64(a: vec2u) -> vec2u {
    return vec2u(select(countTrailingZeros(a.x), 32 + countTrailingZeros(a.y), a.x == 0), 0);
}
fn bit_reverse_64(a: vec2u) -> vec2u { return reverseBits(a.yx); }

fn mul_hi_u64(a: vec2u, b: vec2u) -> vec2u {
    let first = add_64(product(a.y, b.x), vec2u(mul_hi_u32(a.x, b.x), 0));
    let second = add_64(product(a.x, b.y), vec2u(first.x, 0));
    return add_64(add_64(product(a.y, b.y), vec2u(first.y, 0)), vec2u(second.y, 0));
}
fn mul_hi_i64(a: vec2u, b: vec2u) -> vec2u {
    return sub_64(sub_64(mul_hi_u64(a, b), select(vec2u(), b, is_negative(a))), select(vec2u(), a, is_negative(b)));
}

fn div_u64(a: vec2u, b: vec2u) -> vec2u {
    if (a.y | b.y) == 0 { return vec2u(a.x / b.x, 0); }
    var quotient = vec2u();
    var rest = a;
    var place = i32(clz_64(b).x) - i32(clz_64(a).x);
    var part = shl_64(b, u32(place));
    for (; place >= 0; place--) {
        let fits = !lt_u64(rest, part);
        rest = select(rest, sub_64(rest, part), fits);
        quotient = add_64(quotient, quotient) | vec2u(u32(fits), 0);
        part = shr_u64(part, 1);
    }
    return quotient;
}
fn div_i64(a: vec2u, b: vec2u) -> vec2u {
    let size = div_u64(abs_i64(a), abs_i64(b));
    return select(size, neg_64(size), is_negative(a ^ b));
}
fn rem_u64(a: vec2u, b: vec2u) -> vec2u { return sub_64(a, mul_64(div_u64(a, b), b)); }
fn rem_i64(a: vec2u, b: vec2u) -> vec2u { return sub_64(a, mul_64(div_i64(a, b), b)); }
fn floordiv_u64(a: vec2u, b: vec2u) -> vec2u { return div_u64(a, b); }
fn floordiv_i64(a: vec2u, b: vec2u) -> vec2u {
    let quotient = div_i64(a, b);
    return sub_64(quotient, vec2u(u32(any(mul_64(quotient, b) != a) & is_negative(a ^ b)), 0));
}
fn mod_u64(a: vec2u, b: vec2u) -> vec2u { return rem_u64(a, b); }
fn mod_i64(a: vec2u, b: vec2u) -> vec2u { return sub_64(a, mul_64(floordiv_i64(a, b), b)); }
fn cdiv_u64(a: vec2u, b: vec2u) -> vec2u {
    let quotient = div_u64(a, b);
    return add_64(quotient, vec2u(u32(any(mul_64(quotient, b) != a)), 0));
}
fn cdiv_i64(a: vec2u, b: vec2u) -> vec2u {
    let quotient = div_i64(a, b);
    return add_64(quotient, vec2u(u32(any(mul_64(quotient, b) != a) & !is_negative(a ^ b)), 0));
}

fn pow_u64(a: vec2u, b: vec2u) -> vec2u {
    var power = vec2u(1, 0);
    var factor = a;
    for (var rest = b; !is_zero(rest); rest = shr_u64(rest, 1)) {
        if (rest.x & 1) != 0 { power = mul_64(power, factor); }
        factor = mul_64(factor, factor);
    }
    return power;
}
fn pow_i64(a: vec2u, b: vec2u) -> vec2u {
    return select(pow_u64(a, b), vec2u(), is_negative(b) & any(abs_i64(a) != vec2u(1, 0)));
}
