"""Threads, signals, child processes, the program's end, and leaks."""

import signal
import threading
import time

import krn
import numpy as np
import pytest
from common import DEVICES, run, start

ENDLESS = {
    "in a while": "kernel k(y: mut f32[n]) { forall i in 0..n { while y[i] >= 0 { y[i] = abs(sin(y[i])); } } }",
    "in a reduction": "kernel k(y: mut f32[n]) { forall i in 0..n { y[i] = sum(sin(f32(j)) for j in 0..1 << 50); } }",
    "in short loops": "kernel k(y: mut f32[n]) { forall i in 0..n { " + "for j in 0..n { " * 9 + "y[i] = sin(y[i]);" + "}" * 11,
    "in uneven loops": "kernel k(y: mut f32[n]) { forall i in 0..n { for j in 0..i << 50 { y[i] = sin(y[i]); } } }",
    "at kernel level": "kernel k(y: mut f32[n]) { for turn in 0..1 << 60 { y = sin(y); } }",
}


def interrupt(script):
    """Presses Ctrl-C until the script, which prints `ready`, has ended."""
    with start(script) as process:
        try:
            assert process.stdout.readline() == "ready\n", process.stderr.read()
            for _ in range(60):
                time.sleep(1)
                if process.poll() is not None:
                    break
                process.send_signal(signal.SIGINT)
            return process.communicate(timeout=1)
        finally:
            process.kill()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("where", ENDLESS)
def test_ctrl_c_stops_a_kernel_and_the_device_goes_on(where, device):
    if device != "cpu" and where != "at kernel level":
        pytest.skip("nothing can stop one launch on a GPU")
    output, errors = interrupt(f"""
        import signal
        k = krn.jit({ENDLESS[where]!r}).k
        y = krn.zeros(64, krn.f32, {device!r})
        ops.copy(y)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # As a notebook does before each cell.
        try:
            print("ready", flush=True)
            k(y)
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            print(ops.ramp(n=2, T=krn.i8, like=krn.zeros(1, krn.i8, y.device)).tolist())
    """)
    assert output == "[0, 1]\n", errors


def test_a_program_s_own_handler_hears_ctrl_c():
    output, errors = interrupt(f"""
        import signal, sys
        k = krn.jit({ENDLESS["at kernel level"]!r}).k
        signal.signal(signal.SIGINT, lambda *_: (signal.signal(signal.SIGINT, signal.SIG_IGN), sys.exit("heard")))
        print("ready", flush=True)
        k(krn.zeros(64, krn.f32, "cpu"))
    """)
    assert errors == "heard\n"


def test_python_runs_while_a_kernel_does():
    """The kernel ends only when this thread has seen it start, and answered."""
    module = krn.jit("""kernel wait(flags: mut i32[2]) { forall i in 0..1 {
        atomic_store(flags[0], 1);
        while atomic_load(flags[1], order: acquire, scope: system) == 0 {}
    } }""")
    for _ in range(2):
        flags = np.zeros(2, "i4")
        waiter = threading.Thread(target=module.wait, args=(flags,), daemon=True)
        waiter.start()
        while flags[0] == 0 and waiter.is_alive():
            time.sleep(0.001)
        assert flags[0] == 1
        flags[1] = 1
        waiter.join()


def test_each_thread_hears_only_its_own_failures(ops):
    heard = [0] * 4

    def work(thread):
        x, at = np.ones(4, "f4"), np.array([4 * (thread % 2)], "i4")
        for _ in range(300):
            try:
                ops.gather(x, at)
            except krn.Error:
                heard[thread] += 1

    threads = [threading.Thread(target=work, args=(k,)) for k in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert heard == [0, 300, 0, 300]


def test_the_program_may_end_while_a_daemon_thread_calls():
    script = """
        import threading, time
        x = krn.zeros(1000, krn.f32, "cpu")
        def spin():
            while True:
                ops.add(x, x)
        ops.add(x, x)
        threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.05)
    """
    assert run(script) == ("", "")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(method):
    output, _ = run(f"""
        import functools, multiprocessing
        ops.centre(krn.zeros((1000, 1000), krn.f32, "cpu"))  # Starts the CPU's threads.
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            parts = pool.map(functools.partial(ops.scale, 2), [krn.array([k] * 100000, device="cpu") for k in range(3)])
            print([part[-1] for part in parts])
            try:
                pool.apply(ops.add, (1,))
            except krn.Error as error:
                print("`x`" in str(error))
    """)
    assert output == "[0, 2, 4]\nTrue\n"


def test_importing_krn_imports_no_other_library():
    script = "import sys; ops.ramp(n=1, T=int); print({'numpy', 'torch', 'jax', 'cupy'} & set(sys.modules))"
    assert run(script)[0] == "set()\n"


@pytest.mark.parametrize("device", DEVICES)
def test_a_million_calls_leak_nothing(device):
    """PyTorch is imported after krn here, which must not have loaded older copies of the libraries that they share."""
    output, _ = run(f"""
        import ctypes, gc, sys, numpy, torch
        class Heap(ctypes.Structure):
            _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped f g used i j".split()]
        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Heap

        x, z = torch.ones(8, device={device!r}), torch.ones(8, device={device!r})
        n, own, at = numpy.ones(8, "f4"), krn.zeros(8, krn.f32, {device!r}), numpy.array([8], "i4")
        def work(count):
            for _ in range(count // 2):
                ops.add(x, x, z)
                ops.add(n, n)
            for _ in range(count // 20):
                ops.add(x, x)
                ops.add(own, own)
            for _ in range(count // 500):
                ops.add(x, own, n=8)
                ops.ramp(n=8, T=krn.f32, like=x)
                ops.saxpy(numpy.float32(1), memoryview(n), numpy.from_dlpack(krn.array(n, device="cpu")))
                own.__dlpack__(max_version=(1, 0))
                for bad in (lambda: ops.gather(n, at), lambda: ops.add(x, n, at), lambda: ops.add(n, at)):
                    try:
                        bad()
                    except krn.Error:
                        pass
            krn.synchronize()
            gc.collect()
            heap = mallinfo()
            return heap.used + heap.mapped, sys.getallocatedblocks(), own.device.memory()["used"], *map(sys.getrefcount, (x, z, n, own, at))
        work(5000)
        before, after = work(5000), work(1000000)
        print(*(b - a for a, b in zip(before, after)))
    """)
    heap, blocks, *exact = map(int, output.split())
    # The rarest of those calls is made 2,000 times, and the smallest leak is 32 bytes.
    assert heap < 32_000 and blocks < 1000 and not any(exact), output
