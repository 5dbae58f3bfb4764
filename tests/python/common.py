"""What the Python tests share."""

import os
import re
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import krn
import pytest

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

SOURCE = """\
kernel scale[T](a: T, x: T[..s], y: out T[..s]) { y = a * x; }
kernel saxpy[T](a: T, x: T[n], y: mut T[n]) { y = a * x + y; }
kernel add(x: f32[n],
           y: f32[n],
           z: out f32[n]) { z = x + y; }
kernel gather[T](x: T[n], at: i32[m], y: out T[m]) { y[i] = x[at[i]]; }
kernel extremes[T](x: T[n], low: out T, high: out T) { low = min(x); high = max(x); }
kernel ramp[T, const STEP = 1](y: out T[n]) { y[i] = T(STEP * i); }
kernel ones(y: out f32[..s]) { y = 1; }
kernel copy[T](x: T[..s], y: out T[..s]) { y = x; }
kernel cast[To, From](x: From[n], y: out To[n]) { y = To(x); }
kernel pairs[T](x: T[..s, n], y: out T[..s, n / 2 + 1]) { y = 7; }
kernel head[T](x: T[n], k: i64, y: out T[k]) { y = x[0..k]; }
kernel centre[T](x: T[m, n], y: out T[m, n]) {
    let total[i] = sum(x[i, j] for j);
    y[i, j] = x[i, j] - total[i] / T(n);
}
kernel first_only(x: f32[n], y: out f32[n]) { y[0] = x[0]; }
kernel reverse[T](x: mut T[n]) { x[i] = x[n - 1 - i]; }
"""


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


@contextmanager
def refuses(*phrases, at=None, kind=krn.Error):
    """`at` is text on the line of SOURCE that the message must point to."""
    with pytest.raises(kind) as caught:
        yield caught
    for phrase in (*phrases, *([f"<source>:{line_of(at)}:"] if at else [])):
        assert phrase in str(caught.value)


def start(script, **options):
    """In a new interpreter, which has `krn` and `ops`."""
    preamble = f"import krn\nops = krn.jit({SOURCE!r})\n"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([sys.executable, "-c", preamble + textwrap.dedent(script)], **options)


def run(script, status=0, **environment):
    with start(script, env={**os.environ, **environment}) as process:
        try:
            output, errors = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return output, errors


def blocks_of(page, language):
    """Gives (label, code) pairs."""
    return re.findall(rf"(?ms)^```{language}\b *([^\n]*)\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"))


def gpu_absence():
    try:
        krn.device("cuda")
    except krn.Error as error:
        return str(error)
    return ""


needs_cuda = pytest.mark.skipif(bool(gpu_absence()), reason=gpu_absence())
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]
