"""Imported C and C++, on the device that $KRN_DEVICE names, or else on the CPU."""

import json
import os
import unittest

from harness import BUILD, ROOT, CommandTest

DEVICE = os.environ.get("KRN_DEVICE", "cpu")
TARGETS = "sm_90,gfx942,gfx1100,spirv,cpu"

# Each is a function of a float, which must give the host's bits.
BODIES = [
    "return x * x + 0.1f * x - 1 / x;",
    "return std::sqrt(std::fabs(x)) + std::fmod(x, 0.7f) + std::round(x) + std::rint(x) + std::fma(x, x, -x);",
    "return std::fmin(x, NAN) + std::max(x, 1.0f) + std::isnan(x) + std::isfinite(x) + std::signbit(x);",
    "float whole; const float rest = std::modf(x, &whole); return rest - whole + std::lround(x) * std::lrint(x);",
    "return float(double(x) / 3 + std::ceil(double(x)));",
    "static constexpr struct { short a; float b; } table[] = {{1, 2}, {3, 4}, {-5, 6}};"
    "const auto& row = table[unsigned(std::fabs(x)) % 3]; return row.a * row.b;",
    "std::array<float, 9> a{}; for (int k = 0; k < int(x); ++k) a[k * 7 % 9] += x; return a[std::abs(int(x)) % 9];",
    "float a[5] = {3, 1, 4, 1, 5}; a[std::abs(int(x)) % 5] = x; return *std::max_element(a, a + 5);",
    "switch (int(x) % 4) { case 0: x += 1; [[fallthrough]]; case 1: return x * 2; case -1: return 9; } return -x;",
    "uint64_t h = std::bit_cast<uint32_t>(x) * 0x9e3779b97f4a7c15; h = std::rotl(h, 13) / 7;"
    "return float(h % 1000 + std::popcount(h) + std::countl_zero(h));",
    "float (*pick)(float) = [](float v) { return v + 1; }; return pick(x);",
    "return \"0123456789\"[std::abs(int(x)) % 10];",
]
MISTAKES = {
    "double f(float x) { return x; }": "differs from the definition at f.cpp:1: the result is f32 here, and f64 there",
    "float f(int x) { return x; }": "parameter 1 is f32 here, and i32 there",
    "float f(float x, float y) { return x; }": "its number of parameters is 1 here, and 2 there",
    "float f(float x, ...) { return x; }": "it takes a variable number of arguments there",
    "float* f(float x) { return 0; }": "the result is a pointer or a reference there",
    "float f(float& x) { return x; }": "can be written there; make it `const` there, or `mut` or `out` here",
    "float f(void* x) { return 1; }": "a type that krn lacks",
    "float f(float x); namespace n { float f(float x) { return x; } }":
        "has no definition in f.cpp; it must be outside any namespace and no template",
    "float g(float); float f(float x) { return g(x); }":
        "calls `g(float)`, which no imported file defines and kernels do not have",
    "float g(float x, ...) { return x; } float f(float x) { return g(x, 1); }": ", which cannot be inlined",
    "float f(float x) { if (x < 0) throw 1; return x; }": "__cxa_",
    "float f(float x) { return x < 1 ? 1 : x * f(x - 1) + f(x - 2); }":
        "is recursive or too large to inline, at a call of `f(float)`",
    "float total; float f(float x) { return total += x; }":
        "uses the variable `total`, which kernels cannot share with the host; make it a constant, or a parameter",
    "extern const float t[]; float f(float x) { return t[int(x)]; }": "uses `t`, which no imported file defines",
    'const char* const t[] = {"a", "b"}; float f(float x) { return *t[int(x)]; }': "`t`, a table that holds pointers",
    "float f(float x) { if (x < 0) __builtin_trap(); return x; }": "needs `llvm.trap`, which kernels do not have",
    'float f(float x) { asm("ud2"); return x; }': "has inline assembly; write that with krn's `asm`",
    "float f(float x) { return __builtin_ldexpf(x, x); }": "ldexp",
    "float f(float x) { static const float first = x; return first; }": "the variable",
    "float f(float x) { return x * 1.1L; }": "uses a floating-point type other than `float` and `double`",
    "float f(float x) { return long((__int128(long(x)) << 70) / long(x + 3)); }":
        "divides or calls a math function in `i128`, which krn lacks",
    "float f(float x) { float a[int(x)]; a[0] = x; return a[int(x) / 2]; }": "has an array whose size is not constant",
    "float f(float x) { float a[1 << 24]; a[int(x)] = x; return a[int(x) / 2]; }":
        "has more than 256 KiB of local variables",
    "float f(float x) { int v[4] = {}; __atomic_fetch_add(&v[int(x)], 1, 0); return v[1]; }":
        "has an atomic operation; write that with krn's own",
    "float f(float x) { void* t[] = {&&a, &&b}; goto *t[int(x)]; a: return 1; b: return x; }": "has a computed `goto`",
    "float g(float x) { return 1; } float f(float x) { return (x > 0 ? f : g)(x); }":
        "calls through a pointer that is not known when compiling",
    "void g() {} float f(float x) { return long(&g) % int(x); }": "keeps a pointer to the function `g()`",
}
HEADERS = "".join(f"#include <{name}>\n" for name in "algorithm array bit cmath complex cstdint cstdio".split())


class ExternTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.environment.update({name: value for name, value in os.environ.items() if name.startswith("KRN_ZE_")})
        self.environment["KRN_DEVICE"] = DEVICE

    def program(self, code, declaration="f(x: f32) -> f32", file="f.cpp"):
        self.write(file, code)
        kernel = "kernel k(x: f32[n], y: out f32[n]) { y = f(x); }"
        self.write("k.krn", f'import "{file}";\nextern fn {declaration};\n{kernel}\n')


class Results(ExternTest):
    def test_results_are_the_hosts(self):
        inputs = [0.3, -1.7, 2.5, 3.5, 17.123, -6.01, 1e-3, 40.9]
        code = HEADERS + "".join(f"static float f{k}(float x) {{ {body} }}\n" for k, body in enumerate(BODIES))
        calls = "".join(f'printf("%.17g ", f{k}(x));' for k in range(len(BODIES)))
        self.write("f.cpp", f'{code}int main() {{ for (float x : {{{str(inputs)[1:-1]}}}) {{ {calls} puts(""); }} }}\n')
        self.execute("g++", "-std=c++20", "-ffp-contract=off", "f.cpp", "-o", "host")
        wanted = [list(map(float, line.split())) for line in self.execute("./host").stdout.splitlines()]

        declarations = "".join(f"extern fn f{k}(x: f32) -> f32;\n" for k in range(len(BODIES)))
        stores = "".join(f"y[i, {k}] = f{k}(x[i]); " for k in range(len(BODIES)))
        kernel = f"kernel k(x: f32[n], y: out f32[n, {len(BODIES)}]) {{ forall i in 0..n {{ {stores} }} }}"
        self.write("k.krn", f'import "f.cpp";\n{declarations}{kernel}')
        for flags in "", "--no-optimise":
            self.assertEqual(self.results("k.krn", f"x={json.dumps(inputs)}", *flags.split())["y"], wanted)
        if DEVICE == "cpu":
            self.krn("compile", "k.krn", "--target", TARGETS, "-o", "k.krnb", timeout=600)

    def test_math_comes_from_the_targets_library(self):
        self.program("#include <math.h>\nfloat f(float x) { return sinf(x) + powf(x, 1.5f) + erff(x); }", file="f.c")
        self.write("own.krn", "kernel k(x: f32[n], y: out f32[n]) { y = sin(x) + pow(x, 1.5) + erf(x); }")
        self.assertEqual(self.results("k.krn", "x=rand:50"), self.results("own.krn", "x=rand:50"))
        self.krn("compile", "k.krn", "--target", TARGETS, "-o", "k.krnb")

    def test_every_kind_of_parameter(self):
        self.write("f.cpp", HEADERS + """
            struct Small { float a, b; int8_t c; };
            struct Large { double at[3]; bool on; };
            enum class Mode : uint8_t { Off, On };
            Small small(Small s, bool negate, Mode m) { return {s.b, s.a, int8_t(negate ? -s.c : int(m))}; }
            Large large(Large l, const Large& r) { return {{l.at[2], r.at[1], l.at[0]}, !l.on}; }
            inline std::complex<float> turn(std::complex<float> z) { return z * std::complex<float>(0, 1); }
            extern "C" void step(const float* v, float (&sums)[2], long& count, bool* odd) {
                sums[0] += v[0] + v[2]; sums[1] += v[1]; *odd = ++count % 2;
            }
            float twice(float x) { return 2 * x; }
            int twice(int x) { return 3 * x; }
            int helper(int);
            int both(int x) { return helper(x); }
        """)
        self.write("g.cpp", "int helper(int x) { return x + 1; }\nstatic bool even(int x) { return x % 2 == 0; }")
        self.write("k.krn", """
            import "f.cpp"; import "g.cpp";
            struct Small { a: f32, b: f32, c: i8 }
            struct Large { at: f64[3], on: bool }
            extern fn small(s: Small, negate: bool, m: u8) -> Small;
            extern fn large(l: Large, r: Large) -> Large;
            extern fn turn(z: c64) -> c64;
            extern fn step(v: f32[3], sums: mut f32[2], count: mut i64, odd: out bool);
            extern fn twice(x: i32) -> i32;
            extern fn both(x: i32) -> i32;
            extern fn even(x: i32) -> bool;
            kernel k(s: mut Small[n], l: mut Large[n], z: mut c64[n], sums: mut f32[n, 2], c: mut i64[n],
                     odd: out bool[n], t: mut i32[n]) {
                forall i in 0..n {
                    s[i] = small(s[i], even(t[i]), 1);
                    l[i] = large(l[i], l[i]);
                    step([1, 2, 4], sums[i, ..], c[i], odd[i]);
                }
                z = turn(z);
                t = both(twice(t));
            }
        """)
        got = self.results("k.krn", 's=[{"a":1,"b":2,"c":3}]', 'l=[{"at":[1,2,3],"on":false}]', "z=[[1,2]]",
                           "sums=[[10,20]]", "c=[6]", "t=[4]")
        self.assertEqual(got, {"s": [{"a": 2, "b": 1, "c": -3}], "l": [{"at": [3, 2, 1], "on": True}], "z": [[-2, 1]],
                               "sums": [[15, 22]], "c": [7], "odd": [True], "t": [13]})

    def test_a_fault_fails_the_call(self):
        self.program("""#include <assert.h>
            static const int table[3] = {10, 20, 30};
            static int quotient(int a, int b) { assert(a != 99); return a / b; }
            float f(float x) {
                const int k = int(x);
                if (k == 5) { const int unused = 7 % (k - 5); }
                if (k < 5) return table[k];
                if (k < 100) return quotient(k, k - 6);
            }""")
        self.assertEqual(self.results("k.krn", "x=[0,2,8]")["y"], [10, 30, 4])
        for value, message in [
            (6, "integer division by zero in `f`"),
            (5, "integer division by zero in `f`"),
            (99, "an `assert` failed in `f`, on its line 3"),
            (3, "a subscript is outside its array in `f`"),
            (-1, "a subscript is outside its array in `f`"),
            (100, "a function ended without a `return` in `f`"),
        ]:
            self.refuses(f"run k.krn x=[0,{value},8]", "k.krn:3:", message)
        if DEVICE == "cpu":
            self.krn("compile", "k.krn", "--target", TARGETS, "-o", "k.krnb")

    def test_complex_arithmetic_has_the_hosts_range(self):
        for part, kind, high, low in [("float", "c64", 127, -148), ("double", "c128", 1023, -1073)]:
            huge, tiny = 2.0**high, 2.0**low
            self.write("f.c", f"_Complex {part} over(_Complex {part} a, _Complex {part} b) {{ return a / b; }}\n"
                       f"_Complex {part} times(_Complex {part} a, _Complex {part} b) {{ return a * b; }}")
            self.write("k.krn", f"""import "f.c"; const C = {kind};
                extern fn over(a: C, b: C) -> C; extern fn times(a: C, b: C) -> C;
                kernel k(a: C[n], b: C[n], q: out C[n], p: out C[n]) {{ q = over(a, b); p = times(a, b); }}""")
            rows = [([-5, 10], [1, 2], [3, 4]), ([huge, huge], [huge, -huge], [0, 1]),
                    ([tiny, 0], [tiny, tiny], [0.5, -0.5]),
                    ([huge, huge], [2, 0], [huge / 2, huge / 2]), ([1, -1], [0, 0], ["inf", "-inf"]),
                    ([1, 1], ["inf", "inf"], [0, 0]), (["inf", "inf"], [1, 0], ["inf", "inf"])]
            a, b, wanted = map(list, zip(*rows))
            got = self.results("k.krn", f"a={json.dumps(a)}", f"b={json.dumps(b)}")
            self.assertEqual((got["q"], got["p"][0], got["p"][-1]), (wanted, [-25, 0], ["inf", "inf"]))

    @unittest.skipUnless(DEVICE == "ze", "only the simulated Intel GPU can be made to lack f64")
    def test_a_device_without_f64(self):
        self.program("float f(float x) { return x * 1.1; }")
        self.environment["KRN_ZE_NO_F64"] = "1"
        self.refuses("run k.krn x=[1]", "k.krn:3:", "`extern fn f` uses `double`, which this device lacks")

    def test_the_example_runs_from_a_bundle_without_clang(self):
        examples = ROOT / "docs/examples"
        self.krn("compile", examples / "noise.krn", "--target", "gfx90a,spirv,cpu", "-o", "noise.krnb")
        self.execute("g++", "-std=c++20", "-ffp-contract=off", examples / "noise_host.cpp", examples / "noise.cpp",
                     f"-I{ROOT}/runtime/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lkrn_runtime")
        self.environment["KRN_CLANG"] = "absent"
        self.assertIn("90000 of 90000", self.execute("./a.out").stdout)


@unittest.skipUnless(DEVICE == "cpu", "nothing here depends on the device")
class Mistakes(ExternTest):
    def test_each_is_a_located_error(self):
        for code, phrase in MISTAKES.items():
            with self.subTest(code):
                self.program(code)
                self.refuses("check k.krn", "k.krn:3:", "`extern fn f` ", phrase)

    def test_what_spirv_lacks(self):
        for body, phrase in [
            ("__int128 v = long(x); return long(v * v >> 64);", "uses an integer of 128 bits, which spirv lacks"),
            ("float a[3] = {x, x * x, 1}; const float* p[2] = {t, a}; return p[int(x)][int(x) / 2];",
             "stores a pointer to a constant, or mixes it with one to a local, which spirv cannot do"),
        ]:
            self.program(f"const float t[] = {{1, 2, 3}}; float f(float x) {{ {body} }}")
            self.refuses("check k.krn --target spirv", "k.krn:3:", phrase)

    def test_parameters_that_cannot_be_passed(self):
        for definition, parameter, phrase in [
            ("void f(Two t)", "mut Two",
             "parameter 1 is written here, so it must be a pointer or a reference there, and not `const`"),
            ("__attribute__((swiftcall)) void f(Two t)", "Two", "has a calling convention that krn does not know"),
        ]:
            self.write("f.cpp", f"struct Two {{ float a, b; }}; {definition} {{}}")
            self.write("k.krn", f'import "f.cpp"; struct Two {{ a: f32, b: f32 }} extern fn f(t: {parameter});\n'
                       "kernel k(y: mut Two[n]) { forall i in 0..n { f(y[i]); } }")
            self.refuses("check k.krn", "k.krn:2:", phrase)

    def test_a_clang_that_is_too_new(self):
        self.program("float f(float x) { return x; }")
        self.write("clang", "#!/bin/sh\necho BC of the future").chmod(0o755)
        self.environment["KRN_CLANG"] = str(self.folder / "clang")
        self.refuses("check k.krn", "cannot be read from what Clang made of f.cpp; is that Clang newer than "
                     "krn's LLVM?")

    def test_clangs_errors_are_shown(self):
        self.write("h.hpp", "\ninline float g() { return oops; }")
        self.program('#include "h.hpp"\nfloat f(float x) { return x; }')
        self.refuses("run k.krn x=[1]", "h.hpp:2:27: error: use of undeclared identifier 'oops'")
        self.program('#include "absent.hpp"\nfloat f(float x) { return x; }')
        self.refuses("run k.krn x=[1]", "f.cpp:1:10:", "absent.hpp")

    def test_two_definitions(self):
        self.program("float f(float x) { return x; }")
        self.write("g.cpp", "float f(float x) { return -x; }")
        self.write("k.krn", 'import "g.cpp";\n' + (self.folder / "k.krn").read_text())
        self.refuses("check k.krn", "k.krn:4:", "multiply defined")

    def test_a_missing_clang_is_named(self):
        self.program("float f(float x) { return x; }")
        self.environment["KRN_CLANG"] = "/absent/clang"
        self.refuses("run k.krn x=[1]", "f.cpp needs Clang", "/absent/clang")
        self.environment["KRN_CLANG"] = "true"
        self.refuses("run k.krn x=[1]", "made nothing of f.cpp")
        self.environment.update(KRN_CLANG="", PATH=str(self.folder))
        self.refuses("run k.krn x=[1]", " nor `clang` is on the PATH; install it, or set KRN_CLANG")

    def test_headers_are_in_the_cache_key_and_the_depfile(self):
        self.program('#include <scale é.h>\nfloat f(float x) { return SCALE * x; }')
        for scale in 2, 3:
            self.write("include/scale é.h", f"#define SCALE {scale}\n")
            self.assertEqual(self.results("k.krn", "x=[1]", "-I", "include")["y"], [scale])
        self.krn("compile", "k.krn", "-I", "include", "--target", "cpu", "-o", "k.so", "--depfile", "k.d")
        self.assertRegex((self.folder / "k.d").read_text(), r"(?s)f\.cpp.*include/scale\\ é\.h")


if __name__ == "__main__":
    unittest.main()
