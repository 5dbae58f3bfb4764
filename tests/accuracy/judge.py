"""Exact results from MPFR and MPC, and the distance from them in units in the last place."""

import gmpy2
import numpy as np

# A result keeps as many bits as a long double holds, which is 11 more than an f64.
gmpy2.set_context(gmpy2.context(precision=64))
SPELLINGS = {
    "round": gmpy2.rint,
    # At -0, MPFR departs from IEEE 754.
    "rsqrt": lambda x: gmpy2.rec_sqrt(x) if x else 1 / x,
    "pow": pow,
    "lgamma": lambda x: gmpy2.lgamma(abs(x))[0],
    "lgamma below 0": lambda x: gmpy2.lgamma(-abs(x))[0],
    "tgamma": gmpy2.gamma,
    "complex abs": gmpy2.hypot,
}


def long_doubles(numbers):
    rows = []
    for number in numbers:
        exponent, fraction = gmpy2.frexp(number) if gmpy2.is_regular(number) else (0, number)
        high = float(fraction)
        rows.append((high, float(fraction - high), max(-4000, min(exponent, 4000))))
    highs, lows, exponents = np.array(rows, np.longdouble).T
    return np.ldexp(np.where(np.isfinite(lows) & (lows != 0), highs + lows, highs), exponents.astype("i4"))


def exact_results(function, operands):
    """A row for each part of the result."""
    name = function.name.removeprefix("complex ")
    compute = SPELLINGS.get(function.name) or getattr(gmpy2, name)
    points = [list(map(gmpy2.mpfr, point)) for point in operands.T.tolist()]
    if len(function.parts) == 1:
        return np.array([long_doubles(compute(*point) for point in points)])
    results = [compute(gmpy2.mpc(*point)) for point in points]
    return np.array([long_doubles(z.real for z in results), long_doubles(z.imag for z in results)])


def scale_of(function, operands, exact):
    """The number in whose last place an error is counted."""
    if function.name == "lgamma below 0":
        # Near its zeros, this is the size of the terms that cancel.
        term = long_doubles(gmpy2.lgamma(1 + abs(gmpy2.mpfr(x)))[0] for x in operands[0].tolist())
        return np.fmax(abs(exact), term)
    return np.fmax.reduce(abs(exact)) if function.name == "complex log" else abs(exact)


def errors(form, got, exact, scale):
    """Infinity counts as the number after the largest. A wrong NaN, pole or zero is an infinite error."""
    beyond = np.ldexp(np.longdouble(1), form.top + 1)
    exponents = np.frexp(np.clip(scale, 2.0 ** form.edges[1], form.largest))[1]
    distance = abs(np.clip(got.astype(np.longdouble), -beyond, beyond) - np.clip(exact, -beyond, beyond))
    ulps = np.ldexp(distance, form.precision - exponents).astype("f8")
    same = (got == exact) & (np.signbit(got) == np.signbit(exact)) | np.isnan(got) & np.isnan(exact)
    must_be_same = np.isnan(ulps) | np.isinf(exact) | (exact == 0)
    wrong_sign = np.signbit(got) != np.signbit(exact)
    return np.where(same, 0, np.where(must_be_same | wrong_sign & (got == 0) & (scale == abs(exact)), np.inf, ulps))
