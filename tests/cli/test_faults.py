"""A full disk, a kill and Ctrl-C, each in the middle of writing a file."""

import json
import os
import signal
import unittest

from harness import KRN, CommandTest

# Lets half of the first write into $FAULT_FOLDER through. Then it sends $FAULT_SIGNAL, or with 0 has no more space.
FAULTS = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static ssize_t pass(long call, int file, const void* data, size_t size, off_t at) {
    static int writes;
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || strstr(path, getenv("FAULT_FOLDER")) != path)
        return syscall(call, file, data, size, at);
    if (writes++ > 0) return errno = ENOSPC, -1;
    const ssize_t written = syscall(call, file, data, size / 2, at);
    raise(atoi(getenv("FAULT_SIGNAL")));
    return written;
}
ssize_t write(int file, const void* data, size_t size) { return pass(SYS_write, file, data, size, 0); }
ssize_t pwrite(int file, const void* data, size_t size, off_t at) { return pass(SYS_pwrite64, file, data, size, at); }
#ifdef NO_UNNAMED_FILES
#include <stdarg.h>
int open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    if ((flags & O_TMPFILE) == O_TMPFILE) return errno = EOPNOTSUPP, -1;
    return syscall(SYS_openat, AT_FDCWD, path, flags, va_arg(rest, int));
}
#endif
"""
SAXPY = ["run", "saxpy.krn", "a=2", "x=[1,2]", "y=[1,1]", "--json"]
RESULT = '{"y": [3, 5]}\n'
WRITERS = {
    "out/y.npy": [*SAXPY, "--save", "y=out/y.npy"],
    "out/k.so": "compile saxpy.krn -o out/k.so".split(),
    "out/k.krnb": "compile saxpy.krn --target cpu -o out/k.krnb".split(),
    "out/k.hpp": "compile saxpy.krn --target cpu -o k.krnb --header out/k.hpp".split(),
    "out/k.html": "inspect saxpy.krn --target cpu --html out/k.html".split(),
}


class Faults(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("faults.c", FAULTS)
        self.build_faults()

    def build_faults(self, *flags):
        self.execute("gcc", "-shared", "-fPIC", *flags, "faults.c", "-o", "faults.so")

    def with_fault(self, folder, sent, words, status):
        return self.execute(
            "env", "LD_PRELOAD=./faults.so", f"FAULT_FOLDER={(self.folder / folder).resolve()}/",
            f"FAULT_SIGNAL={int(sent)}", KRN, *words, status=status,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))

    def entries(self):
        return json.loads(self.krn("cache", "info", "--json"))["entries"]

    def test_the_cache_is_done_without_on_a_full_disk(self):
        done = self.with_fault("cache", 0, SAXPY, status=0)
        self.assertEqual((done.stdout, done.stderr, list(self.cache.iterdir())), (RESULT, "", []))

    def test_a_kill_during_a_cache_write_publishes_nothing(self):
        self.with_fault("cache", signal.SIGKILL, SAXPY, status=-signal.SIGKILL)
        (half,) = self.cache.iterdir()
        self.assertGreater(half.stat().st_size, 0)
        self.assertEqual(self.entries(), 0)
        self.assertEqual((self.krn(*SAXPY), self.entries()), (RESULT, 1))
        self.assertEqual(json.loads(self.krn("cache", "clear", "--json"))["entries"], 0)
        self.assertEqual(list(self.cache.iterdir()), [])

    def check_that_the_old_file_stays(self, *more_faults):
        for name, words in WRITERS.items():
            old = self.write(name, "old")
            for sent, status, message in [
                (0, 1, f"error: cannot write {name}: No space left on device\n"),
                (signal.SIGINT, -signal.SIGINT, "error: interrupted\n"),
                *more_faults,
            ]:
                with self.subTest(name=name, sent=sent):
                    self.assertEqual(self.with_fault("out", sent, words, status).stderr, message)
                    self.assertEqual((list(old.parent.iterdir()), old.read_text()), ([old], "old"))
            old.unlink()

    def test_an_output_that_is_cut_short_keeps_the_old_file(self):
        (self.folder / "out").mkdir()
        try:
            os.close(os.open(self.folder / "out", os.O_TMPFILE | os.O_WRONLY))
        except OSError:
            self.skipTest("this file system has no unnamed files")
        self.check_that_the_old_file_stays((signal.SIGKILL, -signal.SIGKILL, ""))

    def test_a_file_system_without_unnamed_files(self):
        self.build_faults("-DNO_UNNAMED_FILES")
        self.check_that_the_old_file_stays()
        self.with_fault("out", signal.SIGKILL, WRITERS["out/y.npy"], -signal.SIGKILL)
        (draft,) = (self.folder / "out").iterdir()
        self.with_fault("elsewhere", 0, WRITERS["out/y.npy"], 0)
        self.assertEqual(sorted(path.name for path in draft.parent.iterdir()), [draft.name, "y.npy"])


if __name__ == "__main__":
    unittest.main()
