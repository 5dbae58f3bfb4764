"""krn::mpi from an installed package, with every rank on this machine."""

import shutil
import sys
import unittest

import numpy as np
from harness import BUILD, ROOT, PackageTest

MPIRUN = "mpirun --oversubscribe --allow-run-as-root --bind-to none --mca btl self,vader".split()
FAILING = """
#include <cstdio>
#include <krn/mpi.hpp>
int main(int count, char** arguments) {
    return krn::mpi::run(count, arguments, [](const krn::mpi::World& world) {
        const auto mistake = [](const auto& action) {
            try {
                action();
            } catch (const krn::Error& error) {
                std::puts(error.what());
                std::fflush(stdout);
            }
        };
        const auto one = world.device().zeros<float>({1});
        mistake([&] { world.all_reduce(one.broadcast_to({int64_t{1} << 31}), MPI_SUM); });
        mistake([&] { world.all_reduce(world.device().zeros(krn::Type::F16, {1}), MPI_SUM); });
        mistake([&] { krn::mpi::Distributed<float>(world, {9}, -1); });
        const krn::Kernel spoil = krn::jit(world.device(), "kernel spoil(x: mut f32[n]) { forall i in 0..n { x[i + n] = 1; } }")["spoil"];
        const krn::mpi::Distributed<float> spoilt(world, {9}, 1);
        mistake([&] { spoil(spoilt.owned()), world.device().synchronize(); });
        const auto refuses = [](const char* name, const auto& action) {
            try {
                action();
            } catch (const krn::Error&) {
                std::printf("%s sends nothing spoilt\\n", name);
            }
        };
        refuses("all_reduce", [&] { world.all_reduce(spoilt.owned(), MPI_SUM); });
        refuses("exchange", [&] { spoilt.exchange(); });
        krn::mpi::Distributed<float> u(world, {9}, 1);
        krn::jit(world.device(), "kernel poke(at: i64, u: mut f32[n]) { forall i in 0..1 { u[at + i] = 1; } }")["poke"](
            world.rank() == 1 ? 77 : 0, u.owned());
        u.exchange();
    });
}
"""

# Stands between krn and MPI, and asks of each call what UCX does.
NEEDS_CONTEXT = """
#include <dlfcn.h>
#include <krn/mpi.hpp>
static void* context() {
    void* current = nullptr;
    reinterpret_cast<int (*)(void**)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuCtxGetCurrent"))(&current);
    return current;
}
static void report(const char* call) { std::printf("%s %s\\n", call, context() != nullptr ? "with" : "without"); }
int MPI_Allreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op operation, MPI_Comm ranks) {
    return report("reduce"), PMPI_Allreduce(from, to, count, type, operation, ranks);
}
int MPI_Irecv(void* to, int count, MPI_Datatype type, int source, int tag, MPI_Comm ranks, MPI_Request* request) {
    return report("receive"), PMPI_Irecv(to, count, type, source, tag, ranks, request);
}
int MPI_Waitall(int count, MPI_Request requests[], MPI_Status* statuses) {
    return report("wait"), PMPI_Waitall(count, requests, statuses);
}
int main(int count, char** arguments) {
    return krn::mpi::run(count, arguments, [](const krn::mpi::World& world) {
        world.all_reduce(world.device().zeros<float>({1}), MPI_SUM);
        krn::mpi::Distributed<float>(world, {9}, 1).exchange();
        report(world.device().name().c_str());
    });
}
"""


def plate(size, steps):
    i, j = np.indices((size, size))
    u = np.pad(i * (j + 3) % 101, ((1, 1), (0, 0))).astype(float)
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u[:, [0, -1]] = 0
    return u[1:-1]


def in_pairs(terms):
    while len(terms) > 1:
        terms = np.pad(terms, (0, len(terms) % 2)).reshape(-1, 2).sum(1)
    return terms[0]


class Mpi(PackageTest):
    def mpirun(self, ranks, *command, **options):
        return self.execute(*MPIRUN, "-n", str(ranks), *command, **options)

    def test_heat_does_not_depend_on_the_ranks(self):
        self.execute("cmake", "-S", ROOT / "docs/examples/heat_mpi", "-B", "heat", "-G", "Ninja")
        self.execute("cmake", "--build", "heat")
        heat = ["heat/heat_mpi", "37", "20"]
        # These all start on one empty cache.
        wanted = self.mpirun(16, *heat).stdout
        u = plate(37, 20)
        self.assertIn(f"hottest {u.max():.17g}, total {in_pairs(u.ravel()):.17g},", wanted)
        for staged in "01":
            self.environment["KRN_MPI_STAGED"] = staged
            for ranks in 1, 2, 4:
                self.assertEqual(self.mpirun(ranks, *heat).stdout, wanted)
        self.assertIn(
            "3 rows over 4 ranks leave a block with fewer than its halo of 1",
            self.mpirun(4, heat[0], "3", status=1).stderr,
        )

    @unittest.skipUnless((BUILD / "simulators/cuda/libcuda.so.1").exists(), "the stand-in for CUDA needs cuda.h")
    def test_device_pointers_are_given_with_a_context_current(self):
        self.write("context.cpp", NEEDS_CONTEXT)
        self.shell("mpicxx -std=c++20 -DOMPI_SKIP_MPICXX context.cpp $(pkg-config --cflags --libs krn)")
        self.environment.update(
            LD_LIBRARY_PATH=str(BUILD / "simulators/cuda"), KRN_CUDA_CHIPS="61,90", KRN_DEVICE="cuda", KRN_MPI_STAGED="0"
        )
        self.assertEqual(
            self.mpirun(1, "./a.out").stdout.splitlines(),
            ["reduce with", "receive with", "receive with", "wait with", "cuda:1 without"],
        )

    def test_a_rank_that_fails_ends_the_job(self):
        self.write("fail.cpp", FAILING)
        self.shell("mpicxx -std=c++20 -DOMPI_SKIP_MPICXX -Wall -Wextra -Werror fail.cpp $(pkg-config --cflags --libs krn)")
        done = self.mpirun(3, "./a.out", status=1)
        self.assertRegex(done.stderr, r"rank 1: <source>:1:\d+: error: .*77")
        for message in [
            "error: 2147483648 is too many for one MPI message",
            "error: MPI cannot reduce f16; it has no such type",
            "error: a distributed array needs rows, and a halo of 0 or more",
            "all_reduce sends nothing spoilt",
            "exchange sends nothing spoilt",
        ]:
            self.assertIn(message, done.stdout)


if __name__ == "__main__":
    if not shutil.which("mpirun") or not shutil.which("mpicxx"):
        sys.exit(77)
    unittest.main()
