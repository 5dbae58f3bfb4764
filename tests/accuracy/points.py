"""The math functions, their bounds, and the arguments that each is tried at. Every machine draws the same ones."""

import itertools
import math
import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    precision: int
    top: int  # The highest exponent.

    def encode(self, values):
        if self.name == "bf16":
            return (np.float32(values).view("u4") >> 16).astype("u2")
        return np.asarray(values).astype(f"f{self.bits // 8}").view(f"u{self.bits // 8}")

    def decode(self, bits):
        floats = (bits.astype("u4") << 16).view("f4") if self.name == "bf16" else bits.view(f"f{self.bits // 8}")
        return floats.astype("f8")

    def beside(self, values, steps):
        bits = self.encode(values)
        return self.decode(bits + np.asarray(steps).astype(bits.dtype))

    @property
    def largest(self):
        return math.ldexp(2 - 2.0 ** (1 - self.precision), self.top)

    @property
    def edges(self):
        """The powers of two at which results overflow, become subnormal, reach the last subnormal, and vanish."""
        return [self.top + 1, 1 - self.top, 2 - self.top - self.precision, 1 - self.top - self.precision]


FORMATS = [
    Format("f16", 16, 11, 15),
    Format("bf16", 16, 8, 127),
    Format("f32", 32, 24, 127),
    Format("f64", 64, 53, 1023),
]


@dataclass(frozen=True)
class Function:
    name: str
    bound: float  # In ULP. Half a unit means correct rounding.
    family: str = "plain"  # Picks the hard arguments.
    operands: int = 1
    spelling: str = ""

    @property
    def is_complex(self):
        return self.name.startswith("complex")

    @property
    def parts(self):
        """Its results, in krn, of the operands `a`, `b` and `c`, or of `z`."""
        call = self.spelling or f"{self.name}({', '.join('abc'[: self.operands])})"
        return [f"{call}.re", f"{call}.im"] if self.is_complex and "abs" not in call else [call]


def group(family, operands=1, **bounds):
    return [Function(name, bound, family, operands) for name, bound in bounds.items()]


FUNCTIONS = [
    *group("plain", floor=0, ceil=0, trunc=0, round=0, sqrt=0.5),
    Function("fmod", 0, "ratio", 2, "a % b"),
    Function("div", 0.5, "ratio", 2, "a / b"),
    *group("cancelling", 3, fma=0.5),
    *group("plain", rsqrt=2, cbrt=2),
    *group("ratio", 2, hypot=4),
    *group("exponential", exp=3, exp2=3, expm1=3),
    *group("plain", log=3, log2=3, log10=3, log1p=2),
    *group("power", 2, pow=16),
    *group("periodic", sin=4, cos=4, tan=5),
    *group("unit", asin=4, acos=4),
    *group("plain", atan=5),
    *group("ratio", 2, atan2=6),
    *group("exponential", sinh=4, cosh=4),
    *group("plain", tanh=5, asinh=4, acosh=4),
    *group("unit", atanh=5),
    *group("error", erf=16, erfc=16),
    Function("lgamma", 16, "gamma", 1, "lgamma(abs(a))"),
    Function("lgamma below 0", 16, "gamma", 1, "lgamma(-abs(a))"),
    *group("gamma", tgamma=16),
    Function("complex abs", 4, "ratio", 2, "abs(z)"),
    Function("complex sqrt", 4, "ratio", 2, "sqrt(z)"),
    Function("complex exp", 8, "polar", 2, "exp(z)"),
    Function("complex log", 8, "circle", 2, "log(z)"),
]

# The f64 that lies nearest to a multiple of pi / 2, and one that defeats a short reduction.
NEAR_RIGHT_ANGLES = [math.ldexp(6381956970095103, 797), 563416747700.2246]
LGAMMA_ZEROS = [1, 2, 2.4570247382208006, 2.7476826467274127, 3.14358088834998, 3.955294284858598, 4.039361839740537]
# Where, in f32 and in f64, the result overflows, becomes subnormal or vanishes.
GAMMA_EDGES = [35.0401, 171.6243769563027, 34.5, 38.5, 42, 170.5, 177.5, 184, 4.085003e36, 2.5599833278516383e305]
ERFC_EDGES = [9.194549, 10.054195, 26.54325845425098, 27.226017111108366]
# Libraries have gone wrong at these.
HARD_PAIRS = {
    "fmod": [(1.6805455089883838e308, -2.061230061e-314), (2.961874e-39, 2.961874e-39)],
    "pow": [(2.84444888610789, 678.9779350382472)],
}


def functions_of(form):
    return [function for function in FUNCTIONS if form.bits > 16 or not function.is_complex]


class Draw:
    """Each method gives `count` numbers. They come from integers and exact arithmetic, which no NumPy changes."""

    def __init__(self, form, count, seed):
        self.form, self.count, self.source = form, count, np.random.PCG64(zlib.crc32(seed.encode()))

    def words(self):
        return self.source.random_raw(self.count)

    def between(self, low, high):
        return low + (high - low) * np.ldexp((self.words() >> np.uint64(11)).astype("f8"), -53)

    def integers(self, low, high):
        return np.floor(self.between(low, high)).astype("i4")

    def among(self, values):
        return np.array(values, "f8")[self.integers(0, len(values))]

    def mix(self, *kinds):
        return self.held(np.choose(self.integers(0, len(kinds)), kinds))

    def held(self, values):
        return self.form.decode(self.form.encode(values))

    def any_bits(self):
        return self.form.decode(self.words().astype(f"u{self.form.bits // 8}"))

    def sized(self, low, high):
        """Of either sign, with an exponent from `low` up to `high`."""
        return self.among([-1, 1]) * np.ldexp(self.between(1, 2), self.integers(low, high))

    def extreme(self):
        over, normal, last, _ = self.form.edges
        return self.mix(self.sized(last, normal + 2), self.sized(over - 3, over))

    def near(self, values):
        """At every distance, from the same number to half its size."""
        return self.held(values * (1 + self.sized(-self.form.precision - 2, -1)))

    def anything(self):
        return self.mix(self.any_bits(), self.sized(-12, 12), self.sized(-70, 70), self.between(-4, 4), self.extreme())


def specials(form):
    sizes = [0, 0.5, 1, 2, 2.5, 3, form.largest, math.inf, 2.0 ** form.edges[1], 2.0 ** form.edges[2]]
    # The largest odd number, and the neighbours of 1.
    sizes += [2.0**form.precision - 1, 1 + 2.0 ** (1 - form.precision), 1 - 2.0**-form.precision]
    return [math.nan, *(sign * size for size in sizes for sign in (1.0, -1.0))]


@cache
def hardest_angles(form):
    """For each exponent, a number that all but meets a multiple of pi / 2, by Machin and continued fractions."""
    one = 1 << 1400
    terms = [(-1) ** k * (4 * one // 5**n - one // 239**n) // n for k, n in enumerate(range(1, 620, 2))]
    angles = []
    for exponent in range(1 - form.precision, form.top + 2 - form.precision):
        above, below = 2 * sum(terms) << form.precision, one << (exponent + form.precision)
        before, multiple, below = 0, 1, below % above
        while (following := above // below * multiple + before) < 2**form.precision:
            above, below, before, multiple = below, above % below, multiple, following
        angles.append(math.ldexp(multiple, exponent))
    return angles


def landmarks(family, form):
    """The sizes of the poles and zeros, and of the arguments whose results leave the range."""
    if family == "exponential":
        return [abs(edge) * scale for edge in [*form.edges, form.top + 2] for scale in (1, math.log(2))]
    if family == "periodic":
        return [k * math.pi / 4 for k in (*range(1, 9), 58, 904, 2**20)] + NEAR_RIGHT_ANGLES
    if family == "gamma":
        return [*LGAMMA_ZEROS, *GAMMA_EDGES, *range(3, 20), 2.0 ** (form.precision - 1), 2.0 ** -(form.top + 1)]
    return ERFC_EDGES if family == "error" else [1, 2.0 ** (form.precision - 1)]


def one_operand(family, draw):
    form = draw.form
    reach = {"exponential": -form.edges[3], "periodic": 400, "unit": 1, "gamma": 190 if form.bits == 64 else 45}
    span = reach.get(family, 28 if form.bits == 64 else 11)
    signs = draw.among([-1, 1])
    lattice = np.round(draw.sized(0, 48)) * (math.pi / 2) if family == "periodic" else np.round(draw.sized(0, 8))
    hard = draw.mix(draw.near(signs * draw.among(landmarks(family, form))), draw.near(lattice), lattice)
    return draw.mix(draw.anything(), draw.anything(), draw.between(-span, span), hard)


def powers(draw):
    base = abs(draw.mix(draw.anything(), draw.near(1.0), draw.between(0, 4)))
    logs = np.array([math.log2(x) if 0 < x < math.inf else 1 for x in base])
    edges = draw.form.edges
    # The exponent is chosen for the size of the result.
    exponent = draw.mix(draw.near(draw.among(edges)) / logs, draw.between(edges[3], edges[0]) / logs, draw.anything())
    whole = draw.integers(0, 4) == 0
    return np.where(whole, -base, base), np.where(whole, np.round(exponent), exponent)


def random_operands(function, draw):
    if function.operands == 1:
        return [one_operand(function.family, draw)]
    if function.family == "power":
        return powers(draw)
    if function.family == "polar":
        return one_operand("exponential", draw), one_operand("periodic", draw)
    a = draw.anything()
    b = draw.mix(draw.anything(), a * draw.sized(-4, 4), a * draw.sized(-60, 60))
    if function.name == "fmod":
        return draw.mix(a, draw.extreme()), draw.mix(b, draw.extreme())
    if function.family == "cancelling":
        return a, b, draw.mix(draw.anything(), draw.near(-a * b))
    if function.family == "circle":
        x, chosen = draw.mix(draw.between(-1, 1), draw.near(1.0)), draw.integers(0, 2) == 0
        return np.where(chosen, x, a), np.where(chosen, draw.near(np.sqrt(abs(1 - x * x))), b)
    return a, b


def fixed_operands(function, form, count):
    values = specials(form)
    if function.operands == 3:
        values = [math.nan, 0.0, -0.0, 1, -1, form.largest, math.inf, -math.inf, 2.0 ** form.edges[2]]
    if function.operands > 1:
        return np.array([*itertools.product(values, repeat=function.operands), *HARD_PAIRS.get(function.name, [])]).T
    if function.family == "periodic":
        values += hardest_angles(form)[:: 1 + 4 * form.top // count]
    marks = np.array([sign * mark for mark in landmarks(function.family, form) for sign in (1.0, -1.0)])
    return np.concatenate([values, *(form.beside(marks, step) for step in range(-2, 3))])[None]


def operands_of(function, form, count):
    """The bits of `count` points: first the fixed ones, then random ones. If there is room, every value there is."""
    if function.operands == 1 and count >= 2**form.bits:
        return np.arange(count).astype("u2")[None]
    fixed = fixed_operands(function, form, count)
    draw = Draw(form, count - fixed.shape[1], function.name + form.name)
    points = np.concatenate([fixed, np.array(random_operands(function, draw))], axis=1)
    return form.encode(np.where(np.isnan(points), math.nan, points))
