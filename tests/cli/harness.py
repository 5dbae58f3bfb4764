"""What the command-line tests share. Each test runs in a folder of its own, with its own cache."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KRN_BUILD_DIR", ROOT / "build")).resolve()
KRN = os.environ.get("KRN", str(BUILD / "bin/krn"))

SAXPY = "kernel saxpy(a: f32, x: f32[n], y: mut f32[n]) {\n    y = a * x + y;\n}\n"
# Does nothing, so that the result is the argument.
KEEP = """
struct Inner { flag: bool, half: f16 }
struct Body { tag: u8, mass: f64, at: f32[2], inner: Inner }
struct Größe { α: i16 }
kernel keep[T](x: mut T[..s]) {}
"""


class CommandTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="krn test é ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.cache = self.folder / "cache"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("KRN_")}
        self.environment.update(KRN_CACHE_DIR=str(self.cache), KRN_DEVICE="cpu")
        self.write("saxpy.krn", SAXPY)
        self.write("keep.krn", KEEP)

    def write(self, name, contents):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    def execute(self, *command, status=0, timeout=120, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.folder, **options}
        done = subprocess.run(command, env=self.environment, encoding="utf-8", timeout=timeout, **options)
        self.assertEqual(done.returncode, status, f"{command}\n{done.stdout}\n{done.stderr}")
        return done

    def krn(self, *words, **options):
        """Succeeds silently, and gives the output."""
        done = self.execute(KRN, *words, **options)
        self.assertEqual(done.stderr, "")
        return done.stdout

    def results(self, *words, **options):
        return json.loads(self.krn("run", *words, "--json", **options).splitlines()[-1])

    def refuses(self, words, *phrases, status=1, **options):
        """Fails with one message that has each phrase, and gives that message."""
        done = self.execute(KRN, *(words.split() if isinstance(words, str) else words), status=status, **options)
        self.assertFalse(done.stdout)
        self.assertEqual(done.stderr.count("error: "), 1, done.stderr)
        for phrase in phrases:
            self.assertIn(phrase, done.stderr)
        return done.stderr


class PackageTest(CommandTest):
    """Has a package on the search paths. It was moved after it was laid out, as an unpacked one is."""

    package: Path

    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        first = Path(folder.name, "first")
        environment = {**os.environ, "KRN_BUILD_DIR": str(BUILD)}
        subprocess.run([ROOT / "tools/package", "--tree", first], env=environment, check=True)
        cls.package = first.rename(first.with_name("krn"))

    def setUp(self):
        super().setUp()
        self.environment.update(
            PATH=f"{self.package}/bin:{os.environ['PATH']}",
            CMAKE_PREFIX_PATH=str(self.package),
            PKG_CONFIG_PATH=f"{self.package}/lib/pkgconfig",
            CXX="g++",
        )

    def shell(self, command, **options):
        return self.execute("bash", "-c", command, timeout=600, **options).stdout
