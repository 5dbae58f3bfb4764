#include "runtime/profile/limits.hpp"

#include "runtime/api/hooks.hpp"
#include "runtime/api/internals.hpp"
#include "runtime/call/kernel.hpp"

namespace krn {
namespace {

/// In `peak`, each thread has several independent chains, as many as hide a multiply-add's latency and still fit its
/// registers.
constexpr std::string_view tests = R"(
kernel copy(x: u32[n], y: out u32[n]) { y = x; }

kernel peak[T, const CHAINS](a: T, trips: i64, y: out T[n]) {
    forall i in 0..n {
        var v: T[CHAINS];
        for c in 0..CHAINS { v[c] = T(i + c); }
        for trip in 0..trips {
            for k in 0..16 {
                for c in 0..CHAINS { v[c] = fma(v[c], a, a); }
            }
        }
        y[i] = sum(v);
    }
}
)";
constexpr int64_t chain_counts[] = {3, 8};
constexpr double flops_in_a_trip = 2 * 16;
constexpr int64_t threads_for_a_processor = 2048;
constexpr double long_enough_ms = 3;
constexpr int64_t most_trips = 1 << 14;

constexpr uint64_t least_copy_bytes = 128 << 20;
constexpr uint64_t most_copy_bytes = 1 << 30;
constexpr int runs = 5;

double time_of(const Stream& stream, const std::function<void()>& work) {
    const Event start = stream.record();
    work();
    return stream.record().milliseconds_since(start);
}

double best_time_of(const Stream& stream, const std::function<void()>& work) {
    double best = HUGE_VAL;
    for (int k = 0; k < runs; ++k) best = std::min(best, time_of(stream, work));
    return best;
}

// The tests use the default stream. With streams of their own, `krn profile` timed an H100's loops up to 9% too long.

/// In GFLOP/s.
double measure_arithmetic(const Module& module, Type type) {
    const Stream stream = module.device().default_stream();
    const AnyArray y = module.device().empty(type, {module.device().processors() * threads_for_a_processor});
    double best = 0;
    for (const int64_t chains : chain_counts) {
        const Kernel kernel = module["peak"].with("T", type.name()).with("CHAINS", chains).on(stream);
        int64_t trips = 1;
        const auto call = [&] { kernel(0.5, trips, y); };
        call();
        while (trips < most_trips && time_of(stream, call) < long_enough_ms) trips *= 2;
        const double flops = flops_in_a_trip * static_cast<double>(chains * trips * y.size());
        best = std::max(best, flops / best_time_of(stream, call) / 1e6);
    }
    return best;
}

/// In GB/s. A driver's own copy may use only a part of the device, so one by `kernel` counts if it is quicker.
double measure_copies(const Device& device, uint64_t moved, const std::optional<Kernel>& kernel) {
    const MemoryStatistics memory = device.memory();
    const uint64_t bytes =
        std::min(std::clamp(moved / 2, least_copy_bytes, most_copy_bytes), (memory.limit - memory.used) / 4);
    const Stream stream = device.default_stream();
    const AnyArray from = device.zeros(Type::U32, {bytes / sizeof(uint32_t)});
    const AnyArray to = device.zeros(Type::U32, from.shape());
    stream.copy(from, to); // Pages that were never written may all be one page of zeros.
    double ms = best_time_of(stream, [&] { stream.copy(to, from); });
    if (kernel) ms = std::min(ms, best_time_of(stream, [&] { kernel->on(stream)(from, to); }));
    return ms > 0 ? 2.0 * static_cast<double>(bytes) / ms / 1e6 : 0;
}

/// Nothing if no module has a compiler.
std::optional<Module> compile_tests(const Device& device,
                                    const std::set<std::shared_ptr<detail::ModuleState>>& modules) {
    for (const auto& each : modules) {
        if (const std::shared_ptr<abi::Provider> provider = each->provider->compile(tests)) {
            Module module = detail::make_module(device, provider);
            detail::Internals::state(module)->is_observed = false;
            return module;
        }
    }
    return std::nullopt;
}

} // namespace

double measure_copy_rate(const Device& device, uint64_t moved) { return measure_copies(device, moved, std::nullopt); }

void detail::Limits::apply(const Device& device, const std::set<std::shared_ptr<ModuleState>>& modules,
                           std::span<const Demand> demands, Profile& profile) {
    const auto peak = [&](abi::Scalar type) {
        const auto [known, is_new] = arithmetic.try_emplace(type);
        if (const std::optional<Module> module = is_new ? compile_tests(device, modules) : std::nullopt)
            known->second = measure_arithmetic(*module, type == abi::Scalar::F64 ? Type::F64 : Type::F32);
        return known->second;
    };
    double most_bytes = 0;
    for (const Demand& demand : demands) most_bytes = std::max(most_bytes, demand.most_bytes);
    // A device that has no room for the tests still has its profile.
    ignoring_errors([&] {
        if (most_bytes == 0 || copy) return;
        const std::optional<Module> module = compile_tests(device, modules);
        copy = measure_copies(device, static_cast<uint64_t>(most_bytes),
                              module ? std::optional((*module)["copy"]) : std::nullopt);
    });
    profile.copy_gb_per_s = copy.value_or(0);

    for (size_t k = 0; k < demands.size(); ++k) {
        Profile::Row& row = profile.rows[k];
        const auto compare = [&](Profile::Limit limit, std::optional<double> amount, double rate) {
            const double share = rate > 0 && row.ms > 0 ? amount.value_or(0) / row.ms / 1e6 / rate : 0;
            if (share > row.share) std::tie(row.limit, row.share) = std::pair(limit, share);
        };
        compare(Profile::Limit::Copy, row.bytes, profile.copy_gb_per_s);
        const abi::Scalar type = demands[k].arithmetic;
        if (type == abi::Scalar::Void) continue;
        double& rate = type == abi::Scalar::F64 ? profile.f64_gflop_per_s : profile.f32_gflop_per_s;
        ignoring_errors([&] { rate = peak(type); });
        compare(type == abi::Scalar::F64 ? Profile::Limit::F64 : Profile::Limit::F32, row.flops, rate);
    }
}

} // namespace krn
