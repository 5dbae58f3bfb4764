"""What the compiler says when the operating system refuses it something, or its helper is lost."""

import unittest

from harness import KRN, CommandTest

# The call that $REFUSED names fails, where its condition holds.
REFUSALS = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int refused(const char* name) { return strcmp(getenv("REFUSED"), name) == 0; }
#define REFUSE(name, condition, code, result) \
    long name(long a, long b, long c, long d, long e, long f) { \
        if (refused(#name) && (condition)) return errno = code, result; \
        return ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(a, b, c, d, e, f); \
    }
REFUSE(memfd_create, 1, EMFILE, -1)
REFUSE(pwrite, 1, ENOSPC, -1)
REFUSE(pread, 1, EIO, -1)
REFUSE(pipe2, 1, EMFILE, -1)
REFUSE(pthread_create, 1, EAGAIN, EAGAIN)
REFUSE(mmap, b >= 64 << 20, ENOMEM, -1)
REFUSE(access, strstr((char*)a, "krn-spirv"), ENOENT, -1)

long posix_spawn(long child, const char* path, long actions, long attributes, long words, long environment) {
    return ((__typeof__(&posix_spawn))dlsym(RTLD_NEXT, "posix_spawn"))(
        child, refused("helper") ? "/bin/false" : path, actions, attributes, words, environment);
}

void* __libc_malloc(size_t);
void* malloc(size_t bytes) {
    static size_t total;
    if (bytes >= 1024 && bytes < 1 << 20 && refused("malloc") && (total += bytes) > 64 << 20) return total = 0, NULL;
    return __libc_malloc(bytes);
}
"""
FOR_CPU = "compile saxpy.krn --target cpu -o k.so"
FOR_SPIRV = "compile saxpy.krn -o k.spv"
SANITIZER = "the sanitizer ran out of memory; try smaller arrays"


class System(CommandTest):
    def setUp(self):
        super().setUp()
        self.write("refusals.c", REFUSALS)
        self.execute("gcc", "-shared", "-fPIC", "refusals.c", "-o", "refusals.so")

    def without(self, call, words):
        settings = ["LD_PRELOAD=./refusals.so", f"REFUSED={call}", "KRN_CACHE=off"]
        return self.execute("env", *settings, KRN, *words.split(), status=1).stderr

    def test_each_refusal_is_named(self):
        self.write("fill.krn", "kernel fill(y: out u8[n]) { y = 1; }")
        for call, words, message in [
            ("memfd_create", FOR_CPU, "cannot create a file in memory: Too many open files"),
            ("pwrite", FOR_CPU, "cannot write a file in memory: No space left on device"),
            ("pread", FOR_SPIRV, "cannot read a file in memory: Input/output error"),
            ("pipe2", FOR_CPU, "cannot create a pipe: Too many open files"),
            ("pthread_create", FOR_CPU, "cannot start a thread: Resource temporarily unavailable"),
            ("mmap", FOR_CPU, "the compiler ran out of memory"),
            ("malloc", "run fill.krn --sanitize n=8e6", SANITIZER),  # While it watches the launch,
            ("malloc", "run fill.krn --sanitize n=1e8", SANITIZER),  # and before that.
        ]:
            with self.subTest(call):
                self.assertEqual(self.without(call, words), f"error: {message}\n")

    def test_a_missing_helper(self):
        self.assertRegex(self.without("access", FOR_SPIRV), "error: cannot find the program krn-spirv in /.* "
                         "or in ../bin from there; it must be installed with libkrn_jit")

    def test_a_helper_that_crashes(self):
        call = 'y[i] = intrinsic[f32]("llvm.fabs", y[i]);'
        for body, message in [
            ("y[i] = 1;", "LLVM cannot compile this launch for spirv: LLVM's back end crashed"),
            (call, "LLVM cannot compile this for spirv"),
            (call + call, "LLVM cannot compile this, or a later `intrinsic`, `asm` or `extern fn`, for spirv"),
        ]:
            self.write("k.krn", f"kernel k(y: mut f32[n]) {{ groups g in 0..1 threads i in 0..8 {{ {body} }} }}")
            self.assertRegex(self.without("helper", "compile k.krn -o k.spv"), rf"k.krn:1:\d+: error: {message}")


if __name__ == "__main__":
    unittest.main()
