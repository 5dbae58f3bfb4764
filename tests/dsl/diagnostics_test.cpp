#include "dsl/diagnostics/diagnostics.hpp"
#include "dsl/format/format.hpp"
#include "tests/dsl/support.hpp"

#include <gtest/gtest.h>

#include <set>

namespace krn::dsl::test {
namespace {

using enum Diagnostic;

struct Case {
    Diagnostic diagnostic;
    std::string output;
    std::string text; ///< The message, which ends a line of the output.
};

/// What is reported of `body`, at kernel level.
std::string host(const std::string& body, const std::string& items = "") {
    return errors_in(items + "\nkernel k(a: f32, u: u32, x: f32[n], m: f32[n, n], y: mut f32[n], h: mut i32[n]) {\n" +
                     body + "\n}");
}

std::string device(const std::string& body, const std::string& items = "") {
    return host("forall i in 0..n { " + body + " }", items);
}

constexpr const char* views = "struct S[T] { v: T[k], c: T } fn f(s: S[f32]) -> f32 { return s.c; }";

std::string importing(const std::string& library, const std::string& rest) {
    write_file("lib.krn", library);
    return error_of([&] { Program(write_file("main.krn", ""), "import \"lib.krn\";" + rest).check({}); });
}

std::string asking(const abi::Request& request) {
    return error_of([&] {
        Program("k.krn", "kernel scale[T](x: T[..s], y: mut f32[n]) {}\nkernel map(f: fn(f32) -> f32) {}")
            .instantiate(request, {});
    });
}

std::string nested_imports() {
    for (int k = 0; k < 70; ++k) write_file(fmt::format("deep{}.krn", k), fmt::format("import \"deep{}.krn\";", k + 1));
    return importing("import \"deep0.krn\";", "");
}

std::string numbered(const std::string& format, int count) {
    std::string text;
    for (int k = 0; k < count; ++k) text += fmt::format(fmt::runtime(format), k, k + 1);
    return text;
}

std::vector<Case> cases() {
    const abi::DataType f64 = abi::DataType::of(abi::Scalar::F64);
    // clang-format off
    return {
        {Unreadable, error_of([] { Program::read("/"); }), "cannot read /: Is a directory"},
        {SourceTooLarge, errors_in(std::string(5 << 20, ' ')), "the file is larger than the limit of 4 MiB"},
        {FormattedTooLarge, error_of([] { format("k.krn", "fn f() {" + repeat("if a {", 200) + "\n" + repeat("b();", 6000) + repeat("}", 201)); }), "once formatted, the file would be larger than the limit of 4 MiB"},
        {Utf16, errors_in("\xFF\xFEk"), "the file is saved as UTF-16 or UTF-32; save it as UTF-8"},
        {ImportNotFound, errors_in("import \"no.krn\";"), "cannot find \"no.krn\" beside this file or in any `-I` folder"},
        {UnknownLibrary, errors_in("import std.nothing;"), "the standard library has no module `std.nothing`"},
        {ImportCycle, importing("import \"main.krn\";", ""), "lib.krn imports " + write_file("main.krn", "")},
        {ImportTooDeep, nested_imports(), "imports nest deeper than the limit of 64"},
        {ImportNeedsName, errors_in("import \"" + write_file("a-b.krn", "") + "\";"), "`a-b` is not a name; add `as name` to this import"},
        {NotUtf8, host("let caf\xE9 = 1;"), "this byte is not UTF-8; save the file as UTF-8"},
        {Lookalike, host("y = \u2212x;"), "this is a Unicode minus (U+2212); write `-`"},
        {Lookalike, host("y =\u00A0x;"), "this is a no-break space (U+00A0); write a plain space"},
        {Lookalike, host("print(\u201Chi\u201D);"), "this is a curly quote (U+201C); write `\"`"},
        {BadCharacter, host("y = $;"), "unexpected character U+0024"},
        {Preprocessor, errors_in("#include <x>"), "there is no preprocessor; use `import`, `const`, `@unroll(n)`, or `//` for a comment"},
        {OpenComment, errors_in("/* a"), "this comment has no closing `*/`"},
        {OpenString, host("print(\"a);"), "this string has no closing quote"},
        {BadEscape, host(R"(print("\q");)"), R"(unknown escape; strings take \n, \t, \" and \\)"},
        {BadNumber, host("y = 0b12;"), "`0b12` is not a number"},
        {NumberSuffix, host("y = 1.0f;"), "numbers take no suffix; write `1.0`, which takes its type from its use"},
        {BarePoint, host("y = 2.f;"), "a float has a digit on each side of its point; write `2.0`"},
        {BarePoint, host("y = .5;"), "a float has a digit on each side of its point; write `0.5`"},
        {Expected, host("y = x"), "k.krn:3:6: error: expected `;`, found `}`"},
        {ReservedWord, host("let in = 1;"), "`in` is a reserved word and cannot be a name"},
        {UnclosedBrace, host("if true {"), "this `{` is never closed"},
        {ChainedComparison, host("let c = 0 < a < 1;"), "comparisons do not chain; join them with `&&`"},
        {GeneratorNotLast, host("y = max(x[i] for i, 0);"), "a generator must be the last argument"},
        {Increment, device("h[i]++;"), "there is no `++`; write `+= 1`"},
        {Power, host("y = x ** 2;"), "there is no `**`; write `pow(x, y)`"},
        {CDeclaration, device("float t = 0;"), "a declaration starts with `let` or `var`, and its type follows its name: `var t: f32`"},
        {CDeclaration, device("unsigned long long int t = 0;"), "follows its name: `var t: u64`"},
        {CDeclaration, device("auto t = 0;"), "follows its name: `var t: T`"},
        {CParameter, errors_in("kernel k(float* x) {}"), "a parameter is written `name: type`, as in `x: f32[n]` or `y: mut f32[n]`"},
        {CLoop, device("for (int j = 0; j < n; j++) {}"), "a loop is written `for i in 0..n { ... }`"},
        {CCast, device("y[i] = (float)i;"), "a conversion is written as a call: `f32(x)`"},
        {LetMut, device("let mut t = 0;"), "there is no `let mut`; write `var`"},
        {UnknownAttribute, host("@uninitialized var t: f32[n];"), "unknown attribute `@uninitialized`\n 3 | @uninitialized var t: f32[n];\n   |  ^~~~~~~~~~~~~\nnote: did you mean `uninitialised`?"},
        {AttributeArguments, host("@align(3) var t: f32[n];"), "`@align` takes a power of two from 1 to 4096"},
        {MisplacedAttribute, errors_in("@align(16) struct S { x: f32 }"), "an attribute belongs on a kernel, a `fn` or a statement"},
        {NotPortable, errors_in("kernel k(y: out i64) { y = target.sm; }", {.floats = abi::FloatMode::Portable}), "`target.sm` is refused under `--fp portable`, since it differs between devices; read it under `const if !target.portable`"},
        {CannotSolve, errors_in("kernel k(x: f32[n / 2]) {}"), "cannot solve `n` from `n / 2`; a new size must stand alone in some dimension, or be the only unknown in one that is linear in it"},
        {DefaultSize, errors_in("kernel k(x: f32[n] = 0) {}"), "`n` is a size only of parameters that have defaults, so nothing gives it when they are left out"},
        {NoSuchPart, host("y = (a, a)[2];"), "there is no part 2 in a tuple of 2"},
        {NoElement, host("var t: S;", "struct S { v: f32[k] }"), "`S` has the run-time size `k`, so it is a struct of views: it can be a parameter or be named by `let`, but is no element, `var` or result"},
        {ViewsParameter, errors_in("struct S { v: f32[k] } fn f(s: S = 0) {}"), "`s` is a struct of views, so it cannot have a default"},
        {UnknownRank, host("let t[..i] = a;"), "nothing says how many indices `..i` stands for; it must first be the only new `..name` among an array's subscripts, or have a shape: `..i in s`"},
        {StatementOnly, host("let t = swap(y, y);"), "`swap` can be called only as a statement"},
        {ShortTuple, host("let t = (a,);"), "a tuple has at least two parts; remove the comma"},
        {WrittenDefault, errors_in("kernel k(y: mut f32[n] = 0) {}"), "`y` is written, so it cannot have a default"},
        {Redeclared, host("let t = a; let t = a;"), "`t` is already declared in this scope"},
        {TooDeep, host("y = " + repeat("(", 300) + "x" + repeat(")", 300) + ";"), "this nests deeper than the limit of 256 levels"},
        {TooLarge, host("y = f30(x);", "fn f0(v: f32) -> f32 { return v; }" + numbered("fn f{1}(v: f32) -> f32 {{ return f{0}(f{0}(v)); }}", 30)), "with its calls inlined and its `const for` loops unrolled, this exceeds the limit of 1000000 operations"},
        {TooManyTrips, host("const for j in 0..1 << 40 {}"), "this `const for` exceeds the limit of 65536 trips; use `for`"},
        {LiteralTooLarge, host("y = 1e999999999999;"), "this exact number needs more than the limit of 4096 bits"},
        {ValueTooLarge, device("var t: f32[1 << 20];"), "this local array is larger than the limit of 256 KiB"},
        {TooManyParameters, errors_in("kernel k(" + numbered("p{}: f32,", 300) + ") {}"), "this exceeds the limit of 256 parameters and generics"},
        {TooManyIndices, host("forall " + numbered("i{} in 0..2,", 17) + " {}"), "this exceeds the limit of 16 indices"},
        {RankTooLarge, host("var t: f32[1, 1, 1, 1, 1][1, 1, 1, 1];"), "an array has at most 8 dimensions"},
        {UnknownName, host("y = z;"), "unknown name `z`"},
        {NoMember, host("y = x.length;"), "f32[_] has no member `length`"},
        {Private, importing("const _N = 1;", "const M = lib._N;"), "`_N` is private to " + write_file("lib.krn", "")},
        {PrivateConstruct, importing("struct S { _x: i32 }", "const M = lib.S(1);"), "`S` has the private field `_x`, so only its own file can build one"},
        {Circular, errors_in("const A = B; const B = A;"), "`A` is defined in terms of itself"},
        {Circular, errors_in("struct S { next: S }"), "`S` is defined in terms of itself"},
        {WrongKind, device("y[i] = x[a];"), "expected an integer, but this is f32"},
        {NotConstant, host("const N = n;"), "this value must be a constant"},
        {TypeMismatch, host("h = x;"), "expected i32, but this is f32[_]"},
        {MixedTypes, host("h = h + u;"), "`+` cannot mix i32 and u32"},
        {BadOperand, host("y = sqrt(h);"), "`sqrt` takes floats or complex numbers, not i32[_]"},
        {BadCast, host("y = f32(c64(x));"), "cannot convert c64 to f32"},
        {BadBitcast, host("let b = bitcast[u64](a);"), "`bitcast` needs two types of one size, neither with a `bool` in it, not f32 and u64"},
        {DoesNotFit, host("let b = u8(300);"), "300 does not fit in u8"},
        {NeedsFloatType, host("var t = 0.5;"), "nothing gives this float a type; write one, as in `f32(0.5)` or `var x: f32 = 0.5`"},
        {IntegerDivision, host("y = x * (1 / 2);"), "a division of integers drops its fraction, but a float is needed; write it as `1.0 / 2`, not `1 / 2`"},
        {DivisionByZero, host("h = 1 % 0;"), "integer division by zero"},
        {NoF64, errors_in("kernel k(y: mut f32[n]) { y = f32(f64(y)); }", {.target = {.name = "dg2", .has_f64 = false}}), "dg2 has no f64 arithmetic, which this f64 needs"},
        {EmptyStruct, errors_in("struct S {}"), "a struct needs at least one field"},
        {SizeMismatch, host("y[0..3] = [1, 2];"), "sizes 3 and 2 do not agree"},
        {RankMismatch, host("y = m;"), "expected 1 dimension, but this has 2 dimensions"},
        {BadSize, host("var t: f32[-1];"), "-1 is not a possible size"},
        {SubscriptCount, device("y[i] = m[i][i];"), "the array has 2 dimensions, so it takes as many subscripts, not 1; write `a[i, j]` for an element and `a[i, ..]` for a row"},
        {NoSuchDimension, host("let r = x.shape[1];"), "there is no dimension 1 in an array of rank 1"},
        {ZeroStep, host("for j in 0..n step 0 {}"), "a step cannot be 0"},
        {BadPermutation, host("view p = m.permute([0, 0]);"), "`permute` needs each of the array's 2 dimensions exactly once, as constants"},
        {TwoSpreads, errors_in("kernel k(x: f32[..s, ..t]) {}"), "a parameter's type may have only one `..name`"},
        {HiddenTemporary, device("let v = x[i..i+4];"), "`v` would need a temporary whose size is not constant; name the place with `view`, use a loop, or declare a constant size"},
        {Scatter, host("y[h[i]] += 1;"), "the new index `i` must stand alone as a subscript; to scatter, use `forall` with `atomic_add`"},
        {IndexReused, host("var t = m; t[i, i] = 0;"), "the index `i` cannot appear in another subscript or range of the destination"},
        {IndexReused, host("forall i in 0..n, j in 0..i {}"), "the index `i` cannot appear in another subscript or range of this launch"},
        {MisplacedBinder, device("y[j in 0..n] = 0;"), "`j in` belongs on the left of an assignment at kernel level; use a `for` loop"},
        {IndirectDestination, host("var t = m; t[i, 1..n][j] = 0;"), "new indices must subscript an array or its fields directly; name the slice with `view` first"},
        {NoRange, host("y = sum(x[j + 1] for j);"), "`j` subscripts no array alone, so it needs a range: `j in 0..n`"},
        {RangeFromZero, host("let t[i in 1..n] = x[i];"), "the range of an indexed `let` starts at 0, with step 1"},
        {OneIndex, host("let t = argmax(m);"), "`argmax` takes one index, or an array of one dimension"},
        {NotPlace, host("view t = x + x;"), "`view` needs a variable, an element or a slice, but this is a computed value"},
        {ReadOnlyParameter, host("view t = x[1..]; t = 0;"), "cannot write to `x`, which is read-only; declare it `mut` or `out`"},
        {ReadOnly, device("let t = a; t = 1;"), "cannot write to `t`, which is a `let` value; declare it with `var`"},
        {ReadOnly, host("y.broadcast_to([2, n]) = 1;"), "cannot write to `y`, which is seen through `broadcast_to`"},
        {ReadOnly, host("n = 1;"), "cannot write to `n`, which is a size"},
        {NotInMemory, device("var t: i32; bump(t);", "fn bump(c: mut i32) { atomic_add(c, 1); }"), "`atomic_add` needs a place in global or shared memory"},
        {ArgumentCount, host("y = pow(x);"), "`pow` takes 2 arguments, not 1"},
        {UnknownArgument, host("let z = c64(re: a, imag: a);"), "`c64` has no parameter `imag`"},
        {CountForValue, host("y = twice(|v| v, a);", "fn twice(f: fn(f32) -> f32, p: f32) -> f32 { return f(p, p); }"), "this function takes 1 argument, not 2"},
        {NamedForValue, device("let f = |v| v; y[i] = f(v: a);"), "this function takes its arguments by position; remove `v:`"},
        {RepeatedArgument, host("let z = c64(a, re: a);"), "`re` is given twice"},
        {MissingArgument, host("y = f(x);", "fn f(p: f32, q: f32) -> f32 { return p; }"), "the call of `f` lacks `q`"},
        {CannotInfer, host("y = zero();", "fn zero[T]() -> T { return 0; }"), "cannot infer `T`; give it in brackets, as in `zero[...]`"},
        {UnacceptedType, host("y = f(x);", "fn f[T: complex | u8 | signed](v: T) -> T { return v; }"), "`f` takes complex numbers, u8 or signed integers for `v`, not f32"},
        {UnmetRequirement, host("f(x);", "kernel f[T](v: T[..s]) { const assert(s.rank > 1, \"a row of {} has rank {}\", T, s.rank); }"), "a row of f32 has rank 1"},
        {RequiredHere, host("f(x);", "kernel f[T](v: T[..s]) { const assert(s.rank > 1, \"no\"); }"), "the requirement is stated here"},
        {UnsuitableArguments, host("var t: bool[n]; scan.inclusive(max, t, t);", "import std.scan;"), "`inclusive` cannot take these arguments: `op` is a function, `x` is bool[_], `y` is bool[_]"},
        {FailsInLibrary, host("sort.keys[f32, true](y);", "import std.sort;"), "in the standard library, expected bool, but this is an integer literal"},
        {ForParameter, host("sort.top(x, h, h);", "import std.sort;"), "`top` has the parameter `values: out K[..s, k]`, and `K` is f32 here"},
        {Recursion, errors_in("fn f() { g(); } fn g() { f(); }"), "`f` calls itself, which only a kernel may; use a loop"},
        {AttributePlace, host("@precise y = x;"), "`@precise` belongs on a kernel or a `fn`"},
        {ProgramTooLarge, host("const for j in 0..9 { big[j](); }", "kernel big[const J]() { const for a in 0..60000 { const A = 1 + 2 + J; } }"), "the instances of the kernels that this calls together exceed the limit of 3000000 operations"},
        {CannotMap, host("let t = f(x);", "fn f(p: f32) -> f32[2] { return p; }"), "`f` cannot be applied to each element of an array, because it returns an array"},
        {MisplacedKernelCall, device("other();", "kernel other() {}"), "the kernel `other` can be called only as a statement at kernel level"},
        {ForeignSignature, errors_in("host fn f(x: f32[n]);"), "a `host fn` cannot have an array, `mut` or `out` parameter"},
        {NoForeignFile, errors_in("extern fn f();"), "`extern fn f` needs its definition; add `import \"file.cpp\";`"},
        {BadOrder, device("atomic_store(h[i], 1, order: acquire);"), "`atomic_store` cannot have the order `acquire`"},
        {BadFormat, device("print(\"{} {}\", i);"), "bad format: no argument is given for `{}`"},
        {BadFormat, device("print(\"{:.3f}\", i);"), "bad format: `{:.3f}` does not suit i64 (precision not allowed for this argument type)"},
        {BadFormat, device("print(\"{:1000}\", i);"), "bad format: a width or a precision is at most 999"},
        {BadFormat, device("print(\"{\");"), "bad format: a brace has no partner; write `{{` or `}}` for the character"},
        {BadFormat, device("print(\"\", i);"), "bad format: no `{}` shows this argument"},
        {BadFormat, device("var t: f32[300]; print(\"{}\", t);"), "bad format: a line holds at most 256 values"},
        {MisplacedDerivative, device("backward(f, x);", "fn f() {}"), "`backward` can be used only as a statement at kernel level; in device code, use `gradient(f, x)`"},
        {MisplacedWithGrad, host("y = with_grad(x, x);"), "`with_grad` can be used only as an argument of `backward` or `tangent`"},
        {TypeMismatch, device("y[i] = gradient(|v| i64(v), x[i]);"), "expected a function that returns a float, but this is one that returns i64"},
        {NotConstant, host("y[i] = gradient(|v| v * f(x), x[i]);", "fn g(v: f32[n], dv: out f32[n]) {} @backward(g) fn f(v: f32[n]) -> f32 { return v[0]; }"), "the size of a `fn`'s gradient must be a constant"},
        {AttributeArguments, errors_in("@backward fn f() {}"), "`@backward` takes one kernel or function"},
        {NoFloats, host("y = f32(gradient(|v| f32(v), n));"), "i64 holds no floats, so it has no derivative"},
        {NoResultWithGrad, host("backward(copy, with_grad(x, y), y);", "kernel copy(x: f32[n], y: out f32[n]) { y = x; }"), "`backward` needs `with_grad` on an argument that `copy` writes, or no result would take part"},
        {RuleParameter, host("backward(one, with_grad(y, 1));", "kernel back(g: f32[n]) {} @backward(back) kernel one(y: out f32[n]) { y = 1; }"), "`g` is neither a parameter of `one` nor, with `d` before it, the gradient of one"},
        {RuleOnWriter, errors_in("fn g() {} @backward(g) fn f(v: mut f32) -> f32 { return v; }"), "a `fn` with `@backward` must return floats, and may not write to its parameters"},
        {NoEffect, host("max(a, a);"), "this has no effect; a statement is a call or an assignment"},
        {OutsideLoop, host("for j in 0..2 { forall i in 0..n { break; } }"), "`break` is not inside a loop"},
        {ReturnsNothing, host("return a;"), "a kernel returns no value"},
        {MissingReturn, errors_in("fn f(c: bool) -> i32 { if c { return 1; } }"), "`f` must return i32 on every path"},
        {KernelLevelOnly, device("forall j in 0..n {}"), "`forall` can be used only at kernel level"},
        {DeviceOnly, host("atomic_add(h[0], 1);"), "`atomic_add` can be used only in device code: inside `forall`, `groups` or a `fn`"},
        {GroupsOnly, device("y[i] = group_sum(a);"), "k.krn:3:27: error: `group_sum` can be used only inside `groups`"},
        {GroupSize, host("groups g in 0..1 threads t in 0..64, v in 0..32 {}"), "a group has from 1 to 1024 threads on cpu"},
        {RaggedGroup, host("groups g in 0..1 threads t in 0..20 { y[t] = subgroup_max(a); }"), "`subgroup_max` needs a group size that is a multiple of `subgroup_size`, but 20 is no multiple of 16"},
        {UnknownKernel, asking({"scael"}), "k.krn: error: there is no kernel `scael`; the file has scale, map\nnote: did you mean `scale`?"},
        {UnknownGeneric, asking({"scale", {{"U", "f32"}}}), "k.krn:1:8: error: `scale` has no generic `U`"},
        {BadGeneric, asking({"scale", {{"T", "3"}}}), "k.krn:1:14: error: `T=3` does not give a type"},
        {BadGeneric, asking({"scale", {{"s.rank", "9"}}}), "`s.rank=9` does not give a rank from 0 to 8"},
        {UnboundGeneric, asking({"scale"}), "no argument settles `T`; set it, as in `T=f32`"},
        {UnboundGeneric, asking({"scale", {{"T", "f32"}}}), "no argument settles `s.rank`; set it, as in `s.rank=2`"},
        {WrongElement, asking({"scale", {}, {{}, {f64}}}), "k.krn:1:28: error: `y` takes f32, but the argument holds f64; convert the argument, or declare the parameter to match"},
        {WrongRank, asking({"scale", {}, {{}, {.rank = 2}}}), "`y` has 1 dimension, but the argument has 2"},
        {FunctionParameter, asking({"map"}), "`f` is a function, so only another kernel can call `map`"},
        {DidYouMean, device("atomicAdd(h[i], 1);"), "note: did you mean `atomic_add`?"},
        {DidYouMean, host("y = sqrtf(x);"), "note: did you mean `sqrt`?"},
        {Habit, device("let t = threadIdx.x;"), "in krn, write `forall i in 0..n { ... }`, or `groups g in 0..count threads t in 0..256 { ... }`, and use `i`, `g` and `t`"},
        {Habit, errors_in("__global__ void k() {}"), "in krn, write `kernel name(x: f32[n]) { ... }`"},
        {Habit, errors_in("kernel k(x: float[n]) {}"), "in krn, write `f32`"},
        {Convert, device("y[i] = a * i;"), "note: conversions are written as calls, as in `f32(x)`"},
        {DeclaredHere, host("x = 0;"), "k.krn:2:26: note: `x` is declared here"},
        {Instantiating, host("y = f(x);", "fn f[T](v: T) -> T { return ~v; }"), "k.krn:3:5: note: while instantiating `f[f32]` for this call"},
        {InLibrary, device("y[i] = group_sum(a);"), "note: in the standard library, here"},
        {TooManyErrors, host(repeat("y = z;\n", 30)), "note: stopping after 20 errors"},
    };
    // clang-format on
}

TEST(Diagnostics, EachHasItsText) {
    std::set<Diagnostic> covered;
    for (const Case& each : cases()) {
        covered.insert(each.diagnostic);
        // The case must reach the diagnostic that it names, and not just any.
        const std::string_view form = text_of(each.diagnostic);
        for (size_t at = 0, end = 0; at < form.size(); at = std::min(form.find('}', end), form.size()) + 1) {
            end = std::min(form.find_first_of("{}", at), form.size());
            EXPECT_NE(each.output.find(form.substr(at, end - at)), std::string::npos) << form;
        }
        EXPECT_NE((each.output + "\n").find(each.text + "\n"), std::string::npos)
            << "wanted: " << each.text << "\ngot: " << each.output;
    }
#define KRN_DIAGNOSTIC(name, text) EXPECT_TRUE(covered.contains(name));
#include "dsl/diagnostics/diagnostics.def"
#undef KRN_DIAGNOSTIC
}

// The words that fill the gaps of the diagnostics above.
TEST(Diagnostics, EachSubjectHasItsText) {
    const abi::DataType odd{abi::DataType::Kind::Struct, abi::Scalar::Void, "S", 12, 4};
    // clang-format off
    const std::pair<std::string, std::string> subjects[] = {
        {host("y = x.reshape(a);"), "expected a list of integers such as `[m, n]`, or its name, but this is f32"},
        {device("y[i] = bitcast[f32[n]](a)[0];"), "the size of a generic's type must be a constant"},
        {host("print(\"{}\", x);"), "this operand's size must be a constant"},
        {device("let v = alloc[f32[2, 2]](1);"), "expected a type that is not an array, but this is the type f32[2, 2]"},
        {host("y = f(x, y[0]);", "fn f(v: f32, w: mut f32) -> f32 { return v; }"), "`f` cannot be applied to each element of an array, because it writes to a parameter"},
        {device("y[i] = f();", "fn f() {}"), "expected a value, but this is a call that returns nothing"},
        {host("[1.5, 2.5]();"), "expected a function, but this is an array of float literals"},
        {host("y = f[[1, 2]](x);", "fn f[T](v: T) -> T { return v; }"), "expected a type, but this is an array of integer literals"},
        {host("y = f[1.5](x);", "fn f[T](v: T) -> T { return v; }"), "expected a type, but this is a float literal"},
        {host("y = f[1](x);", "fn f[T](v: T) -> T { return v; }"), "expected a type, but this is an integer literal"},
        {host("y = S;", "struct S[T] { v: T }"), "expected a value, but this is a generic struct"},
        {host("const assert(a > 0, \"no\");"), "the condition of `const assert` must be a constant"},
        {host("const assert(true, \"no\", 1);"), "bad format: the message has no `{}` for this"},
        {host("const if a > 0 {}"), "the condition of `const if` must be a constant"},
        {host("const for j in 0..n {}"), "the range of `const for` must be a constant"},
        {host("groups g in 0..1 threads t in 0..n {}"), "the range of a thread index must be a constant"},
        {host("groups g in 0..1 threads t in 1..8 {}"), "the range of a thread index starts at 0, with step 1"},
        {host("y[0] = x;"), "expected a single value, but this has 1 dimension"},
        {host("y = abs(x[j] for j);"), "expected a value, but this is a generator, which only a reduction takes"},
        {host("let t = [x, x];"), "the size of a list's items must be a constant"},
        {errors_in("host fn f() -> f32[2];"), "a `host fn` cannot have an array as its result"},
        {host("let t = sum(m[j, ..] for j);"), "the size of a generator's element must be a constant"},
        {host("@unroll(n) for j in 0..n {}"), "an attribute's argument must be a constant"},
        {host("groups g in 0..1 threads t in 0..8 { shared s: f32[n]; }"), "the size of a `shared` array must be a constant"},
        {host("print('a');"), "this is a single quote (U+0027); write `\"`"},
        {host("y =\u2003x;"), "this is a typographic space (U+2003); write a plain space"},
        {host("y =\u200bx;"), "this is an invisible character (U+200B); write nothing in its place"},
        {host("y = a \u00d7 x;"), "this is a multiplication sign (U+00D7); write `*`"},
        {host("y = a \u00b7 x;"), "this is a middle dot (U+00B7); write `*`"},
        {host("y = a \u00f7 x;"), "this is a division sign (U+00F7); write `/`"},
        {host("y = x\u037e"), "this is a Greek question mark (U+037E); write `;`"},
        {host("for j in 0..step 2 {}"), "expected the range's end (a name `step` needs parentheses here), found `step`"},
        {errors_in("kernel k("), "expected a name, found the end of the file"},
        {device("var t = a; const F = |v| v + t;"), "what this lambda captures must be a constant"},
        {device("var t = a; let f = |v| bump(t); y[i] = f(a);", "fn bump(v: mut f32) -> f32 { v += 1; return v; }"), "cannot write to `t`, which is a value that the lambda has captured"},
        {host("let (p, q) = a;"), "expected a tuple of 2 parts, but this is f32"},
        {host("let (p, q) = (a, a, a);"), "expected a tuple of 2 parts, but this is a tuple of 3 parts"},
        {host("y = (a, a);"), "expected f32, but this is a tuple of 2 parts"},
        {host("let t = (x, a);"), "the size of a tuple's part must be a constant"},
        {host("y = (a, a)[n];"), "the subscript of a tuple must be a constant"},
        {host("(y, h) += (a, 1);"), "expected `=`, found `+=`"},
        {host("(x, y) = (a, a);"), "cannot write to `x`, which is read-only"},
        {host("(y[i], h[i]) = (x[i], 1);"), "expected no new index in a tuple of places (name the tuples first, as in `let t[i] = f(x[i]); (y, z) = t;`), but this is one"},
        {host("swap(y, h);"), "expected f32, but this is i32"},
        {host("swap(y, x);"), "cannot write to `x`, which is read-only"},
        {host("swap(y, y[0]);"), "expected 1 dimension, but this has 0 dimensions"},
        {host("y = f32(mean(h));"), "`mean` takes floats or complex numbers, not i32[_]"},
        {device("atomic_add(y, 1);"), "the size of an array that an atomic updates must be a constant"},
        {device("atomic_max(y[0..2], 1);"), "expected a single value, but this has 1 dimension"},
        {host("assert(a > 0, \"{} {}\", a);"), "no argument is given for `{}`"},
        {host("assert(a > 0, \"{}\", f32[13](0));"), "an `assert` shows at most 12 values"},
        {host("let t[..i, ..j] = m[..i, ..j];"), "nothing says how many indices `..j` stands for"},
        {host("y[..i] = sum(m[..i] for j in 0..2);"), "the array has 2 dimensions, so it takes as many subscripts, not 1"},
        {host("y[..i] = f32(i[0]); let t[..j in x.shape] = j(1);"), "expected a function, but this is a list of indices"},
        {errors_in("fn f(p: i64 = q, q: i64 = p) {}"), "`p` is defined in terms of itself"},
        {errors_in("kernel k(p: i64 = 0.5) {}"), "expected i64, but this is a float literal"},
        {errors_in("host fn f(p: i64 = 1);"), "a `host fn` cannot have a default"},
        {host("y = f(1, 2, 3);", "fn f(p: f32, q: f32 = 1) -> f32 { return p; }"), "`f` takes at most 2 arguments, not 3"},
        {errors_in("kernel k(x: f32[p + q]) {}"), "cannot solve `p` from `p + q`"},
        {errors_in("kernel k(x: f32[p * p]) {}"), "cannot solve `p` from `p * p`"},
        {host("y = f(x);", views), "expected S, but this is f32[_]"},
        {host("y = f(S(h, 1));", views), "expected S[f32], but this is the struct of views S[i32]"},
        {host("y = f(S(m, a));", views), "`v` has 1 dimension, but the argument has 2"},
        {host("var s = S(x, a);", views), "expected a value, but this is the struct of views S[f32]"},
        {host("let s = S(x, a); s.v = 0;", views), "cannot write to `x`, which is read-only"},
        {host("let s = S(y, a); s.c = 0;", views), "cannot write to `s.c`, which is a single value in a struct of views"},
        {host("let s = S(x, a); y = s.kk;", views), "S[f32] has no member `kk`"},
        {errors_in(std::string(views) + "kernel k(s: S[f32], y: out f32[s.rows]) {}"), "S has no member `rows`"},
        {errors_in(std::string(views) + "kernel k(s: S[f32][n]) {}"), "`S` has the run-time size `k`"},
        {errors_in(std::string(views) + "kernel k(s: mut S[f32], t: S[f32]) { s = t; }"), "cannot write to `s`, which is a struct of views: assign to its fields"},
        {host("y = f(a > 0);", "fn f[T: real](v: T) -> f32 { return 1; }"), "`f` takes integers or floats for `v`, not bool"},
        {errors_in(std::string(views) + "kernel k(s: S) {}"), "cannot infer `T`"},
        {errors_in(std::string(views) + "host fn g(s: S[f32]);"), "a `host fn` cannot have a struct of views"},
        {errors_in("struct S { v: f32[k], s: S } kernel k(s: S) {}"), "`S` is defined in terms of itself"},
        {host("y = abs(S);", "struct S { v: f32[k] }"), "expected a value, but this is a struct of views"},
        {host("let T = f32[n];"), "the size of a named type must be a constant"},
        {host("@unroll(v: 1) for j in 0..n {}"), "expected a value, but this is a named argument"},
        {host("var t: fn(f32) -> f32;"), "expected a value, but this is a function's type, which only a parameter can have"},
        {host("y = f(|v| v);", "host fn f(g: fn(f32) -> f32) -> f32;"), "a `host fn` cannot have a function as a parameter"},
        {errors_in("struct S { v: f32[f()] } fn f() -> i64 { return 1; }"), "a field's size must be a constant"},
        {error_of([] { Program("k.krn", "").instantiate({"k"}, {}); }), "there is no kernel `k`; the file has none"},
        {asking({"scale", {}, {{}, {odd}}}), "`y` takes f32, but the argument holds a struct of 12 bytes with another layout"},
    };
    // clang-format on
    for (const auto& [output, text] : subjects) EXPECT_PRED_FORMAT2(testing::IsSubstring, text, output);
}

size_t errors_among(const std::string& output) {
    size_t count = 0;
    for (size_t at = 0; (at = output.find("error: ", at)) != std::string::npos; ++at) ++count;
    return count;
}

TEST(Diagnostics, EachMistakeIsReportedOnce) {
    EXPECT_EQ(errors_among(host("y = ;\nif { y = x; }\ny = x\nlet t = a;\ny = (x;", "fn f( {}\nconst N 3;")), 6);
    EXPECT_EQ(errors_among(host("let t = z;\ny = t + t;\nh = x;\nconst for j in 0..9 { y = w; }")), 3);
    EXPECT_EQ(errors_among(device("for (int j = 0; j < n; j++) { y[j] = 0; }")), 1);
    EXPECT_EQ(errors_among(host("y = 1.0f * x;")), 1);
}

TEST(Diagnostics, AVeryLongLineIsNotQuoted) {
    EXPECT_EQ(errors_in(std::string(5000, ' ') + "const A = z;"), "k.krn:1:5011: error: unknown name `z`");
}

TEST(Diagnostics, ColumnsCountCharacters) {
    EXPECT_EQ(errors_in("const Δα = /* \xE9 */ β;"),
              "k.krn:1:20: error: unknown name `β`\n 1 | const Δα = /* \uFFFD */ β;\n   |                    ^");
    EXPECT_EQ(errors_in("const 日本 = z;"),
              "k.krn:1:12: error: unknown name `z`\n 1 | const 日本 = z;\n   |              ^");
}

} // namespace
} // namespace krn::dsl::test
