// Heat spreads through a plate whose rows are shared among the ranks. The result does not depend on their number.
// usage: mpirun -n RANKS heat_mpi [SIZE [STEPS]]
#include <krn/mpi.hpp>

#include <bit>
#include <cinttypes>

namespace {

constexpr const char* source = R"(
kernel start(first_row: i64, u: out f64[m, n]) {
    u[i, j] = f64((first_row + i) * (j + 3) % 101);
}

// `u` has one more row at each end. The first and last columns stay cold.
kernel spread(next: mut f64[m, n], u: f64[m + 2, n]) {
    next[i, j in 1..n-1] = 0.2 * (u[i+1, j] + u[i, j] + u[i+2, j] + u[i+1, j-1] + u[i+1, j+1]);
    next[.., 0] = 0;
    next[.., n-1] = 0;
}

kernel hottest(u: f64[m, n], top: out f64) { top = max(u); }
)";

void simulate(const krn::mpi::World& world, int64_t size, int64_t steps) {
    const krn::Module module = krn::jit(world.device(), source);
    const krn::Kernel spread = module["spread"];
    krn::mpi::Distributed<double> u(world, {size, size}, 1);
    krn::mpi::Distributed<double> next(world, {size, size}, 1);
    module["start"](u.first_row(), u.owned());

    const int64_t rows = u.rows();
    const auto update = [&](int64_t begin, int64_t end) {
        if (begin < end) spread(next.owned().slice(0, begin, end), u.with_halos().slice(0, begin, end + 2));
    };
    for (int64_t step = 0; step < steps; ++step) {
        u.exchange([&] { update(1, rows - 1); });
        update(0, 1);
        update(rows - 1, rows);
        std::swap(u, next);
    }

    const krn::Array<double> top = world.device().zeros<double>({});
    module["hottest"](u.owned(), top);
    world.all_reduce(top, MPI_MAX);
    const double heat = u.sum();
    uint64_t hash = 0;
    for (const double value : u.gather()) hash = (std::rotl(hash, 5) ^ std::bit_cast<uint64_t>(value)) * 0x100000001b3;
    if (world.rank() == 0)
        std::printf("hottest %.17g, total %.17g, hash %016" PRIx64 "\n", top.to_host()[0], heat, hash);
}

} // namespace

int main(int count, char** arguments) {
    return krn::mpi::run(count, arguments, [&](const krn::mpi::World& world) {
        simulate(world, count > 1 ? std::stoll(arguments[1]) : 250, count > 2 ? std::stoll(arguments[2]) : 100);
    });
}
