"""`--header` and `--embed` write C++ that compiles, whatever the names."""

import re
import unittest

from harness import BUILD, ROOT, CommandTest

FLAGS = ["-std=gnu++20", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/runtime/include"]
SYSTEM = "".join(f"#include <{name}>\n" for name in
                 "csignal cfenv cfloat fcntl.h netdb.h sys/mman.h sys/stat.h termios.h krn/krn.hpp".split())

AWKWARD = """
import "other.krn";
struct Fields { class: i32, class_: i32, EDOM: i32, B0: i32, _Bool: i32, __LINE__: i32, Fields: i32, defined: i32,
                x₁: i32, Δt: i32, ENERGY: i32 }
struct Pair[T] { a: T }
struct Pair_f32 { b: i32 }
struct ERANGE { c: i32 }
kernel stream(new: Fields, new_: Pair[f32], handle: Pair_f32, M_PI: ERANGE, stream: other.value,\r y: out i32[15]) {
    y = [new.class, new.class_, new.EDOM, new.B0, new._Bool, new.__LINE__, new.Fields, new.defined, new.x₁, new.Δt,
         new.ENERGY, i32(new_.a), handle.b, M_PI.c, stream.d];
}
kernel value(y: mut i32[n]) { y += 100; }
kernel int(y: mut i32[n]) { y[0] = -1; }
kernel int_(y: mut i32[n]) { y[1] = -2; }
kernel offsetof() {}
kernel generic() {}
kernel module() {}
kernel bundle() {}
"""
MAIN = """
#include "random.hpp"
#include "random.cpp"
static_assert(B0 == 0 && EDOM > 0 && offsetof(random_::Fields, class_2) == 0 && offsetof(random_::Fields, class_) == 4);
int main() {
    const krn::Device device = krn::Device::open("cpu");
    const krn::Module module = krn::load(device, random_::bundle());
    const auto y = device.zeros<int>({15});
    random_::Fields fields{1, 2, 0, 4, 5, 6, 7, 8, 9, 0, 0};
    fields.EDOM_ = 3, fields.Δt = 10, fields.ENERGY = 11;
    random_::stream{module}.on(device.default_stream())(fields, {12}, random_::Pair_f32{.b = 13}, {14}, {15}, y);
    random_::value{module}(y);
    random_::int_{module}(y);
    for (const int number : y.to_host()) std::printf("%d ", number);
}
"""


class Header(CommandTest):
    def compile(self, source, header, *more):
        self.write("k.krn", source)
        self.krn("compile", "k.krn", "--target", "cpu-v1", "-o", "k.krnb", "--header", header, *more)

    def test_each_name_keeps_its_meaning(self):
        self.write("other.krn", "struct value { d: i32 }")
        self.compile(AWKWARD, "random.hpp", "--embed", "random.cpp")
        self.write("main.cpp", SYSTEM + MAIN)
        self.execute("clang++-22", *FLAGS, "-fsyntax-only", "main.cpp")
        self.execute("g++", *FLAGS, "main.cpp", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lkrn_runtime")
        self.assertEqual(self.execute("./a.out").stdout.split(), [str(k) for k in [101, -2, *range(103, 116)]])

    def test_every_macro_as_a_field_and_odd_names_of_files(self):
        self.write("system.hpp", SYSTEM)
        macros = re.findall(r"#define (\w+)", self.execute("g++", *FLAGS, "-dM", "-E", "system.hpp").stdout)
        names = sorted(set(macros) - {"true", "false"})
        self.assertGreater(len(names), 2000)
        parts = [names[first : first + 200] for first in range(0, len(names), 200)]
        structs = [f"struct S{k} {{ {', '.join(name + ': u8' for name in part)} }}" for k, part in enumerate(parts)]
        parameters = ", ".join(f"s{k}: S{k}[n]" for k in range(len(parts)))
        self.compile("\n".join([*structs, f"kernel k({parameters}) {{}}"]), "macros.hpp")
        spaces = ["macros", "time", "exp", "size_t", "tm", "signal", "EDOM", "B0", "std", "3d", "a–b", "x.y", "shift"]
        for space in spaces[1:]:
            self.compile("kernel k() {}", f"{space}.hpp")
        includes = "".join(f'#include "{space}.hpp"\n' for space in spaces)
        self.write("main.cpp", f"{SYSTEM}{includes}using A = shift::k;\nusing B = time_::k;\nauto now = time(nullptr);")
        self.execute("g++", *FLAGS, "-fsyntax-only", "main.cpp")


if __name__ == "__main__":
    unittest.main()
