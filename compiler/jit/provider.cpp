// Specialises kernels and compiles their entries as the runtime asks for them.
#include "compiler/jit/generator.hpp"
#include "compiler/jit/guard.hpp"
#include "compiler/jit/options.hpp"
#include "compiler/jit/tools.hpp"
#include "compiler/jit/tuning.hpp"
#include "runtime/abi/layout.hpp"
#include "runtime/api/hooks.hpp"

#include <fmt/format.h>

#include <thread>

namespace krn::compiler {
namespace {

class Provider;

class Specialisation final : public abi::Specialisation {
public:
    Specialisation(Provider& provider, const passes::Lowered& lowered)
        : provider(provider), lowered(lowered), images(lowered.plan().entries.size()) {}

    const abi::Plan& plan() const override { return lowered.plan(); }
    std::shared_ptr<const abi::Image> image(uint32_t entry) override;
    abi::Specialisation& callee(uint32_t index) override;
    abi::Specialisation& tailored(uint32_t index, std::span<const abi::Bits> keys) override;
    void prepare(std::span<const Wanted> entries) override;
    abi::StepFacts explain(uint32_t step) const override {
        return guarded([&] { return lowered.explain(step); });
    }
    abi::Cost cost(uint32_t step, std::span<const abi::Bits> inputs) const override {
        return guarded([&] { return lowered.cost(step, inputs); });
    }

private:
    Provider& provider;
    const passes::Lowered& lowered;
    std::mutex mutex;
    std::vector<std::shared_ptr<const abi::Image>> images;
};

bool is_plain(const abi::DataType& type) { return type.kind <= abi::DataType::Kind::Complex; }

/// By register.
std::map<abi::Register, int64_t> short_sizes(const abi::Request& request, const abi::Signature& signature) {
    std::map<abi::Register, int64_t> sizes;
    abi::for_each_short_size(request, signature, [&](size_t k, size_t d, int64_t size) {
        sizes.emplace(signature.parameters[k].dimensions[d].size, size);
    });
    return sizes;
}

/// Whether a request that tells more than an earlier one tells only what that one's signature has. So it is when a
/// caller has asked for the shapes of the `out` arrays, and then passes them.
bool confirms(const abi::Request& request, const abi::Request& earlier, const abi::Signature& signature) {
    if (request.kernel != earlier.kernel || request.generics != earlier.generics ||
        request.arguments.size() != signature.parameters.size())
        return false;
    for (size_t k = 0; k < request.arguments.size(); ++k) {
        const abi::ArgumentClass& given = request.arguments[k];
        const abi::Parameter& parameter = signature.parameters[k];
        abi::ArgumentClass known = k < earlier.arguments.size() ? earlier.arguments[k] : abi::ArgumentClass{};
        if (parameter.has_default && (given.omitted || known.omitted)) {
            if (given.omitted != known.omitted) return false;
            continue;
        }
        if (!known.element) known = {parameter.element, parameter.dimensions.size(), false, parameter.layout};
        if (!given.element || !is_plain(*given.element) || !is_plain(*known.element) ||
            std::tie(given.element->kind, given.element->scalar, given.rank, given.weak, given.layout) !=
                std::tie(known.element->kind, known.element->scalar, known.rank, known.weak, known.layout))
            return false;
    }
    return short_sizes(request, signature) == short_sizes(earlier, signature);
}

class Provider final : public abi::Provider, public std::enable_shared_from_this<Provider> {
public:
    Provider(std::shared_ptr<const Unit> unit, abi::Settings settings, std::string product)
        : generator(std::move(unit), std::move(settings)), product(std::move(product)) {}

    std::vector<std::string> kernels() const override { return generator.unit->program.kernels(); }

    abi::Outline outline(const abi::Request& request) override {
        return guarded([&] { return generator.unit->program.outline(request, generator.settings); });
    }

    std::shared_ptr<abi::Specialisation> specialise(const abi::Request& request) override {
        return {shared_from_this(), guarded([&] { return &of(lower(request)); })};
    }

    std::shared_ptr<abi::Provider> compile(std::string_view source) const override {
        return guarded([&] {
            const auto unit = std::make_shared<Unit>("<source>", std::string(source),
                                                     Options{.cache = generator.unit->options.cache});
            return std::make_shared<Provider>(unit, unit->settings_for(generator.settings.target), product);
        });
    }

    bool tunes() const override { return generator.unit->options.tune && !generator.settings.sanitize; }

    std::shared_ptr<abi::Specialisation> tune(const abi::Request& request, const std::map<std::string, int64_t>& sizes,
                                              const Timer& time) override {
        const auto with = [&](const std::string& choices) -> std::shared_ptr<abi::Specialisation> {
            abi::Settings settings = generator.settings;
            settings.schedule = named_option(generator.unit->options, "schedule") + ';' + choices;
            auto lowered = guarded([&] { return generator.unit->lower(request, settings); });
            Specialisation& made = of(*lowered);
            const std::lock_guard lock(mutex);
            trials.push_back(std::move(lowered));
            return {shared_from_this(), &made};
        };
        const auto time_choices = [&](const std::string& choices, double to_beat) {
            return time(with(choices), to_beat);
        };
        return with(
            compiler::tune(*generator.unit, *guarded([&] { return &lower(request); }), product, sizes, time_choices));
    }

    Specialisation& of(const passes::Lowered& lowered) {
        const std::lock_guard lock(mutex);
        return specialisations.try_emplace(&lowered, *this, lowered).first->second;
    }

    Generator generator;

private:
    const passes::Lowered& lower(const abi::Request& request) {
        std::unique_lock lock(mutex);
        for (const auto& [earlier, lowered] : roots)
            if (confirms(request, earlier, lowered->plan().signature)) return *lowered;
        lock.unlock();
        auto lowered = generator.unit->lower(request, generator.settings);
        lock.lock();
        return *roots.emplace_back(request, std::move(lowered)).second;
    }

    const std::string product;
    std::mutex mutex;
    std::vector<std::pair<abi::Request, std::unique_ptr<passes::Lowered>>> roots;
    std::vector<std::unique_ptr<passes::Lowered>> trials;
    std::map<const passes::Lowered*, Specialisation> specialisations;
};

std::shared_ptr<const abi::Image> Specialisation::image(uint32_t entry) {
    return guarded([&] {
        std::unique_lock lock(mutex);
        if (images.at(entry)) return images[entry];
        lock.unlock();
        auto made = provider.generator.image_of(lowered.entry(entry));
        lock.lock();
        return images[entry] = std::move(made);
    });
}

abi::Specialisation& Specialisation::callee(uint32_t index) {
    return *guarded([&] { return &provider.of(lowered.callee(index)); });
}

abi::Specialisation& Specialisation::tailored(uint32_t index, std::span<const abi::Bits> keys) {
    return *guarded([&] { return &provider.of(lowered.tailored(index, keys)); });
}

void Specialisation::prepare(std::span<const Wanted> entries) {
    if (entries.size() < 2) return;
    std::atomic<size_t> next = 0;
    const auto work = [&] {
        for (size_t k = next++; k < entries.size(); k = next++) {
            try {
                entries[k].owner->image(entries[k].entry);
            } catch (const Error&) {
                return; // The launch that needs it meets the same failure, and no later one runs.
            }
        }
    };
    std::vector<std::jthread> helpers;
    try {
        while (helpers.size() + 1 < std::min<size_t>(entries.size(), std::thread::hardware_concurrency()))
            helpers.emplace_back(work);
    } catch (const std::system_error&) { // NOLINT(bugprone-empty-catch): fewer threads do the same work.
    }
    work();
}

} // namespace

Module load_on_demand(const std::shared_ptr<const Unit>& unit, const Device& device) {
    const Options& options = unit->options;
    const Device runner = options.sanitize ? Device::open("cpu") : device;
    const driver::Description& description = detail::describe(runner);
    abi::Capabilities target = description.capabilities;
    target.subgroup_size = options.subgroup_size != 0 ? options.subgroup_size : device.subgroup_size();
    if (std::ranges::count(description.subgroup_sizes, target.subgroup_size) == 0)
        throw abi::error_at("bad-option", {},
                            fmt::format("{} has no sub-groups of {} threads; it has {}", runner.name(),
                                        target.subgroup_size, fmt::join(description.subgroup_sizes, ", ")));
    abi::Settings settings = unit->settings_for(target);
    settings.compiles_late = true;
    if (named_option(options, "lines").empty()) settings.lines = tools_want_lines();
    std::erase_if(settings.subgroup_sizes,
                  [&](uint32_t size) { return std::ranges::count(description.subgroup_sizes, size) == 0; });
    return detail::make_module(runner, std::make_shared<Provider>(unit, settings, runner.product()), options.sanitize);
}

} // namespace krn::compiler
