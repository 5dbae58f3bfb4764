"""The package as it is installed, away from the checkout. The other tests run the same wheel on a later Python."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from common import ROOT, blocks_of

WHEEL = os.environ.get("KRN_WHEEL", "")
pytestmark = pytest.mark.skipif(not WHEEL, reason="there is no wheel: tests/python/run makes one")
CLEAN = {"PATH": "/usr/bin:/bin", "KRN_CACHE": "off", "KRN_DEVICE": "cpu"}


def execute(*command, folder=None, environment=CLEAN):
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def conda(name):
    return Path(execute(ROOT / "tools/environment", name, environment=None).strip())


def install(folder, *what, environment=CLEAN):
    """In a new virtual environment of Python 3.10, which sees NumPy and the build's backend."""
    execute(conda("wheel") / "bin/python", "-m", "venv", "--system-site-packages", "--without-pip", folder)
    execute(folder / "bin/python", "-m", "pip", "install", "--no-index", *what, environment=environment)
    for name, code in [*blocks_of("README.md", "krn"), ("example.py", blocks_of("README.md", "python")[0][1])]:
        (folder / name).write_text(code, encoding="utf-8")
    return folder


def run_the_readme(home):
    execute(home / "bin/python", "example.py", folder=home)
    assert "[[0.5, 0.5]]" in execute(
        home / "bin/krn", "run", "softmax.krn", "T=f32", "x=[[1,1]]", "--json", folder=home
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return install(tmp_path_factory.mktemp("a home é"), WHEEL)


def test_the_readme_runs_on_the_oldest_python(home):
    assert execute(home / "bin/python", "--version").startswith("Python 3.10") and sys.version_info[:2] > (3, 10)
    run_the_readme(home)
    execute(home / "bin/krn", "compile", "softmax.krn", "T=f32", "-o", "k.spv", folder=home)  # This needs the helper.


def test_what_it_says_of_itself():
    assert re.fullmatch(r"krn-[\d.]+-cp310-abi3-manylinux_2_28_x86_64\.whl", Path(WHEEL).name)
    with zipfile.ZipFile(WHEEL) as wheel:
        names = wheel.namelist()
        assert b"Requires-Dist" not in wheel.read(next(name for name in names if name.endswith("/METADATA")))
    assert {"krn/py.typed", "krn/_native.pyi", "krn/share/doc/krn/third-party/llvm-22-dev.txt"} <= set(names)
    verdict = " ".join(execute(conda("wheel") / "bin/auditwheel", "show", WHEEL).split())
    assert int(re.findall(r'consistent with the following platform tag: "manylinux_2_(\d+)_', verdict)[0]) <= 28


def test_it_runs_under_glibc_2_28(home):
    """With that glibc's own loader and libraries, and GCC 7's. Only zlib is this system's."""
    floor, package = conda("floor"), home / "lib/python3.10/site-packages/krn"
    old = floor / "x86_64-conda-linux-gnu/sysroot/lib64"
    (home / "zlib").mkdir()
    (home / "zlib/libz.so.1").symlink_to(re.findall(r"libz\.so\.1 => (\S+)", execute("ldd", package / "bin/krn"))[0])
    loader = old / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", f"{old}:{floor}/lib:{home}/zlib"
    strict = {**CLEAN, "LD_BIND_NOW": "1", "PYTHONPATH": str(package.parent), "PYTHONHOME": str(conda("wheel"))}

    for binary in (package / "bin/krn", package / "bin/krn-spirv", package / "_native.abi3.so"):
        for path in re.findall(r"=> (.+) \(", execute(*loader, "--list", binary)):
            assert path.startswith((str(floor), str(home)))
    command = "run", "softmax.krn", "T=f32", "x=[[1,1]]", "--json"
    assert "[[0.5, 0.5]]" in execute(*loader, package / "bin/krn", *command, folder=home, environment=strict)
    script = """if True:
        import os, krn
        ops = krn.jit_file("softmax.krn")
        print(os.confstr("CS_GNU_LIBC_VERSION"), ops.softmax(krn.zeros((4096, 256), krn.f64))[7, 7] * 256)
        try:
            krn.jit("kernel {")
        except krn.Error as error:
            print(str(error)[:11])"""
    strict["LD_PRELOAD"] = f"{floor}/lib/libstdc++.so.6"  # This interpreter would find a later one beside itself.
    printed = execute(*loader, conda("wheel") / "bin/python3.10", "-c", script, folder=home, environment=strict)
    assert printed == "glibc 2.28 1.0\n<source>:1:\n"


def test_the_archive_has_the_same_floor(tmp_path):
    execute(ROOT / "tools/package", "--tree", tmp_path / "krn", environment=None)
    binaries = [*tmp_path.glob("krn/bin/*"), *tmp_path.glob("krn/lib/*.so*"), *tmp_path.glob("krn/lib/krn/*")]
    needs = execute("readelf", "--version-info", *binaries)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28 and "GLIBC_ABI" not in needs
    assert max(map(int, re.findall(r"GLIBCXX_3\.4\.(\d+)", needs))) <= 24


@pytest.mark.skipif(not os.environ.get("KRN_SLOW_TESTS"), reason="it builds all of krn again; set KRN_SLOW_TESTS=1")
def test_pip_builds_it_from_git(tmp_path):
    commit = execute("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    run_the_readme(install(tmp_path, "--no-build-isolation", f"git+file://{ROOT}@{commit}", environment=environment))
