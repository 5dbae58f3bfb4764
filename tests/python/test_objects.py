"""Modules, krn's own arrays, streams, graphs, host functions and listings."""

import gc
import html
import pickle
import weakref

import krn
import numpy as np
import pytest
from common import DEVICES, refuses

HOST = """
struct Pair { a: i32, b: f64 }
host fn lookup(key: i64, pair: Pair) -> Pair;
kernel fill(y: out f64[n]) { forall i in 0..n { let p = lookup(i, Pair(1, 0.5)); y[i] = f64(p.a) + p.b; } }
"""
PAIR = np.dtype([("a", "i4"), ("b", "f8")], align=True)


def test_modules(ops, tmp_path):
    assert list(ops)[:2] == ["scale", "saxpy"] and ops["add"] is ops.add and not hasattr(ops, "absent")
    assert ops.ramp.__call__(n=2, T=int).tolist() == [0, 1]
    assert ops.saxpy.parameters[2] == ("y", "y: mut T[n]", "mut", True, None, 1, False)
    assert repr(ops.ramp.with_(T=krn.i8)) == "<krn.Kernel ramp[T=i8](y: out T[n])>"
    with refuses("there is no kernel `absent`: the module has scale, saxpy"):
        ops.absent
    (tmp_path / "more").mkdir()
    (tmp_path / "more/two.krn").write_text("const value = 2;")
    (tmp_path / "k.krn").write_text('import "two.krn";\nkernel k(y: out i32) { y = two.value; }')
    assert krn.jit_file(tmp_path / "k.krn", include_folders=[tmp_path / "more"], fp="strict").k().item() == 2
    for make, phrase in [
        (lambda: krn.jit("\nkernel {"), "<source>:2:"),
        (lambda: krn.jit("kernel k() {}\0 kernel"), "the source holds a zero byte"),
        (lambda: krn.jit("", fp="quick"), "`fp` is one of default, strict, fast, portable, not 'quick'"),
        (lambda: krn.jit("", colour="red"), "there is no option named `colour`; the named options are: schedule"),
        (lambda: krn.jit("", schedule="\0"), "an option holds a zero byte"),
        (lambda: krn.jit("", subgroup_size=-1), "there are no sub-groups of -1 threads"),
        (lambda: krn.jit_file(tmp_path / "absent.krn"), "absent.krn"),
        (lambda: krn.load(tmp_path / "absent.krnb"), "cannot read `"),
        (lambda: krn.load(b"rubbish"), "bundle"),
        (lambda: krn.device("abacus"), "abacus"),
    ]:
        with refuses(phrase):
            make()


def test_the_sanitizer():
    module = krn.jit("kernel k(y: mut i64[n]) { forall i in 0..n { y[i / 2] = i; } }", sanitize=True)
    with refuses("race"):
        module.k(np.zeros(4, "i8"))


@pytest.mark.parametrize("device", DEVICES)
def test_bundles(ops, device, tmp_path):
    (tmp_path / "k.krnb").write_bytes(ops.bundle([krn.device(device).target], [ops.add, ops.ramp.with_(T=krn.i16)]))
    loaded = pickle.loads(pickle.dumps(krn.load(tmp_path / "k.krnb")))
    x = krn.array([1, 2], krn.f32, device)
    assert loaded.add(x, x).tolist() == [2, 4] and loaded.ramp(n=2, T=krn.i16, like=x).tolist() == [0, 1]
    with refuses("this needs source, and the module is from a bundle"):
        loaded.add.inspect()


@pytest.mark.parametrize("device", DEVICES)
def test_arrays(ops, device):
    twin = np.arange(12, dtype="i4").reshape(3, 4)
    a = krn.array(twin.tolist(), krn.i32, device)
    assert (a.shape, a.strides, a.dtype, a.device, len(a)) == ((3, 4), (4, 1), krn.i32, krn.device(device), 3)
    for key in [np.s_[::-1], np.s_[1:, ::-2], np.s_[5:], np.s_[2:0:-1, 3:1], np.s_[-1], np.s_[1, 1:3]]:
        assert a[key].tolist() == np.asarray(a[key]).tolist() == ops.copy(a[key]).tolist() == twin[key].tolist()
    assert a[2, -1] == 11 and a.T.tolist() == twin.T.tolist() and a.reshape(12).broadcast_to((2, 12)).size == 24
    assert krn.array(twin.T[::-1], device=device).tolist() == twin.T[::-1].tolist()
    assert pickle.loads(pickle.dumps(a.T)).tolist() == twin.T.tolist()
    assert np.from_dlpack(a, device="cpu").tolist() == twin.tolist()
    assert krn.array([1, 2.5], device=device).dtype == krn.f64
    assert krn.array([1 + 2**-9], krn.bf16, device).tolist() == [1]
    assert krn.array([(1, 2.5)], PAIR, device).tolist() == [{"a": 1, "b": 2.5}]


def test_bad_arrays():
    for make, phrase in [
        (lambda: krn.array([[1], [2, 3]]), "has [2, 3] where a list of 1 is needed"),
        (lambda: krn.array([300], krn.u8), "does not fit in u8"),
        (lambda: krn.array(["a"]), "holds other things than Python's numbers, so it needs a `dtype`"),
        (lambda: krn.array(np.ones(1), krn.f32), "holds f64, and only a kernel converts an array to krn.f32"),
        (lambda: krn.empty((1.5,), krn.f32), "(1.5,) is not a list of 64-bit integers"),
        (lambda: krn.empty(1, krn.f32, memory="paper"), "memory is one of device, pinned, unified, not 'paper'"),
        (lambda: krn.zeros(2, krn.f32).item(), "an array of shape [2] is not one value"),
        (lambda: krn.wrap(256, (1, 1), krn.f32, strides=[1]), "an array of shape [1, 1] cannot have strides [1]"),
        (lambda: krn.device("cpu").wrap_stream("fast"), "'fast' is not a CUDA stream"),
    ]:
        with refuses(phrase):
            make()


def test_a_view_keeps_its_owner_and_then_lets_go():
    x = np.arange(3.0)
    alive, view = weakref.ref(x), np.from_dlpack(krn.asarray(x)[::-1])
    del x
    gc.collect()
    assert alive() is not None and view.tolist() == [2, 1, 0]
    del view
    assert alive() is None


@pytest.mark.parametrize("device", DEVICES)
def test_streams_events_and_graphs(ops, device):
    first, second = krn.device(device).stream(), krn.device(device).stream()
    x, y = krn.array([1.0, 2.0], device=device), krn.zeros(2, krn.f64, device)
    start = first.record()
    for _ in range(3):
        ops.saxpy.on(first)(1, x, y)
    second.wait(first.record())
    second.copy(x, y)
    end = second.record()
    end.wait()
    assert end.done() and end.milliseconds_since(start) >= 0 and x.tolist() == [3, 6]

    graph = krn.Graph(second)
    graph.add_zero(y)
    step = graph.add(ops.saxpy, 1, x, y)
    doubled = graph.add(ops.scale, 2, y).results
    graph.add_copy(x, doubled)
    graph.run()
    graph.set(step, 10, x=x, y=y)
    graph.run()
    assert x.tolist() == [120, 240]


@pytest.mark.parametrize("device", DEVICES)
def test_host_functions(device):
    module = krn.jit(HOST, device=device)
    with refuses("host function `lookup` is not bound"):
        module.fill(n=1)
    module.bind("lookup", lambda key, pair: {"a": pair["a"] + key, "b": pair["b"]}, [krn.i64, PAIR], PAIR)
    assert module.fill(n=3).tolist() == [1.5, 2.5, 3.5]
    module.bind("lookup", lambda key, pair: 1 / 0, [int, PAIR], PAIR)
    with refuses("<source>:4:", "ZeroDivisionError: division by zero") as caught:
        module.fill(n=3)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("device", DEVICES)
def test_printing(device, capsys):
    say = krn.jit('kernel say(k: i32) { forall i in 0..1 { print("é {}", k); } }', device=device).say
    say(1)
    krn.synchronize()
    lines: list[str] = []
    krn.device(device).on_print(lines.append)
    say(2)
    krn.synchronize()
    krn.device(device).on_print(None)
    assert capsys.readouterr().out == "é 1\n" and lines == ["é 2"]


def test_inspect(ops):
    assert "mul.f64" in ops.scale.inspect(2, np.ones(3), target="sm_90").replace(".rn", "")
    assert "mul.f32" in ops.scale.inspect(2, np.ones((3, 3), "f4"), target="sm_90").replace(".rn", "")
    assert "launch" in ops.saxpy.inspect(T=krn.f16, emit="plan")
    x = np.ones(2000, "f4")
    sized = ops.saxpy.inspect(T=krn.f32, n=2000, target="sm_90", emit="plan")
    assert sized.count("launch") == 1 and "moves about 24 kB" in sized
    assert ops.saxpy.inspect(2, x, x.copy(), target="sm_90", emit="plan") == sized
    assert ops.saxpy.inspect(2, np.ones(4000, "f4")[::2], x, target="sm_90", emit="plan") != sized
    assert ops.saxpy.inspect(2, x, x, target="sm_90").count(".entry") == 1
    assert "update [%i < %n]" in ops.saxpy.inspect(T=krn.f32, emit="arrays")
    with refuses("`emit` is one of ast, ir, plan, llvm, llvm-opt, asm, stats, arrays, schedules, not 'art'"):
        ops.add.inspect(emit="art")


def test_a_notebook_shows_source_and_assembly_as_text():
    hostile = '// "></iframe><script>alert(1)</script>'
    kernel = krn.jit(f"kernel k[T](x: T[n], y: out T[n]) {{ {hostile}\n y = sqrt(x); }}").k
    assert html.escape(hostile) in kernel._repr_html_() and "<script" not in kernel._repr_html_()
    kernel(np.ones(4))
    frame = kernel._repr_html_()
    assert frame.count("<") == 2
    page = html.unescape(frame.split('srcdoc="')[1])
    assert page.count("<script") == 1 and "sqrtpd" in page and "y = sqrt(x);" in page


def test_only_code_that_prints_nothing_promises_to_sound_the_alarm():
    for body, promises in [("y[i] = y[at[i]];", True), ('print("{}", y[at[i]]);', False)]:
        module = krn.jit(f"kernel k(at: i32[m], y: mut f32[n]) {{ forall i in 0..m {{ {body} }} }}")
        assert (b"sounds the alarm" in module.bundle(["sm_90"])) == promises
