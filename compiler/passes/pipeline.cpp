#include "compiler/passes/pipeline.hpp"

#include "compiler/array/passes.hpp"
#include "compiler/array/text/text.hpp"
#include "compiler/array/verify.hpp"
#include "compiler/ir/uniformity.hpp"
#include "compiler/lower/kernels/chains.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/lower/products/products.hpp"
#include "compiler/passes/entry_passes.hpp"
#include "compiler/plan/explain.hpp"

#include <fmt/ranges.h>
#include <mutex>
#include <utility>

namespace krn::passes {

using namespace plan;

namespace {

bool hides_what_follows(const Instr* instr) {
    return instr->kind == Kind::Load || instr->kind == Kind::For || instr->kind == Kind::Loop;
}

void lower_and_fuse(Kernel& kernel, const std::function<void(Kernel&)>& lower, const abi::Settings& settings,
                    ir::Locator locate, std::optional<Samples> samples) {
    kernel.settings = settings;
    kernel.locate = std::move(locate);
    kernel.samples = std::move(samples);
    lower(kernel);
    for (const Pass& pass : fusion_passes) {
        if (pass.run == choose_products) {
            // What the library writes can no longer be seen afterwards.
            find_filled(kernel);
            // It calls the library at once, which no pass of the array layer can do.
            lower::call_chains(kernel);
        }
        pass.run(kernel);
    }
    array::verify(kernel);
}

} // namespace

struct Lowered::State {
    Kernel kernel;
    std::vector<Entry> entries;
    std::vector<Menu> menus;
    abi::Plan plan;
    Origins origins;

    State(const std::function<void(Kernel&)>& lower, const abi::Settings& settings, ir::Locator locate,
          std::optional<Samples> samples = {});
};

struct Lowered::Callees {
    std::mutex mutex;
    std::unordered_map<std::string, std::unique_ptr<Lowered>> by_key;
};

Lowered::State::State(const std::function<void(Kernel&)>& lower, const abi::Settings& settings, ir::Locator locate,
                      std::optional<Samples> samples) {
    lower_and_fuse(kernel, lower, settings, std::move(locate), std::move(samples));
    lower::call_products(kernel);
    for (const Pass& pass : buffer_passes) pass.run(kernel);
    std::tie(entries, menus) = schedule::schedule(kernel);
    kernel.remove_dead_code();
    release_temporaries(kernel);
    ir::verify(kernel.host);
    plan = write_plan(kernel, entries, origins);

    const Task* proved = nullptr;
    for (const Entry& entry : entries)
        if (entry.task->first().role == Stage::Role::Groups &&
            std::exchange(proved, entry.task.get()) != entry.task.get())
            require_uniform(build_entry(kernel, entry), kernel.locate);
}

Lowered::Lowered(std::shared_ptr<const dsl::Checked> program, const abi::Request& request,
                 const abi::Settings& settings, ir::Locator locate)
    : Lowered([&](Kernel& kernel) { lower::lower_kernel(kernel, std::move(program), request); }, settings,
              std::move(locate)) {}

Lowered::Lowered(const std::function<void(Kernel&)>& lower, const abi::Settings& settings, ir::Locator locate)
    : owned(std::make_unique<Callees>()), callees(*owned),
      state(std::make_unique<State>(lower, settings, std::move(locate))) {
    // The runtime looks ahead for the deferred callees, but cannot see past device data or far into a loop.
    for (const Lowered* each : reach([](const Callee& callee) { return !callee.deferred; }))
        if (ir::contains(each->state->kernel.host.body, hides_what_follows)) {
            lower_users_code();
            break;
        }
}

Lowered::Lowered(Callees& callees, std::unique_ptr<State> state) : callees(callees), state(std::move(state)) {}

const Lowered& Lowered::callee(uint32_t index) const {
    const Kernel& kernel = state->kernel;
    const KernelCall* call = &kernel.calls.at(index);
    const std::lock_guard lock(callees.mutex);
    std::unique_ptr<Lowered>& known = callees.by_key[call->callee.key];
    if (known) return *known;
    // The search for races needs a call that the trials reached.
    for (const KernelCall& other : kernel.calls)
        if (!call->samples[0] && other.samples[0] && other.callee.key == call->callee.key) call = &other;
    auto lowered = std::make_unique<State>(call->callee.lower, kernel.settings, kernel.locate, call->samples);
    known.reset(new Lowered(callees, std::move(lowered)));
    return *known;
}

const Lowered& Lowered::tailored(uint32_t index, std::span<const abi::Bits> keys) const {
    const Kernel& kernel = state->kernel;
    const Callee& callee = kernel.calls.at(index).callee;
    const std::lock_guard lock(callees.mutex);
    std::unique_ptr<Lowered>& known = callees.by_key[fmt::format("{} {}", callee.key, fmt::join(keys, " "))];
    const auto lower = [&](Kernel& empty) { callee.tailor(empty, keys); };
    if (!known)
        known.reset(new Lowered(callees, std::make_unique<State>(lower, kernel.settings, kernel.locate, Samples())));
    return *known;
}

std::vector<const Lowered*> Lowered::reach(bool (*follows)(const Callee&)) const {
    std::vector<const Lowered*> found{this};
    std::unordered_set<const Lowered*> seen{this};
    for (size_t k = 0; k < found.size(); ++k) {
        const Lowered& caller = *found[k];
        for (const abi::KernelCall& call : caller.plan().kernel_calls)
            if (follows(caller.state->kernel.calls[call.callee].callee))
                if (const Lowered& next = caller.callee(call.callee); seen.insert(&next).second) found.push_back(&next);
    }
    return found;
}

void Lowered::lower_users_code() const {
    reach([](const Callee& callee) { return !callee.deferred || callee.runs_users_code; });
}

std::vector<const Lowered*> reachable(const Lowered& lowered) {
    return lowered.reach([](const Callee&) { return true; });
}

std::vector<EntryOf> all_entries(const Lowered& lowered) {
    std::vector<EntryOf> all;
    for (const Lowered* owner : reachable(lowered))
        for (uint32_t index = 0; index < owner->plan().entries.size(); ++index) all.push_back({owner, index});
    return all;
}

ir::Function Lowered::entry(uint32_t index) const {
    const Entry& entry = state->entries.at(index);
    EntryCode code{.function = build_entry(state->kernel, entry),
                   .settings = state->kernel.settings,
                   .narrow = entry.narrow,
                   .threads_end_alone = entry.launch.threads_end_alone,
                   .allocates = entry.allocates,
                   .calls_host = entry.calls_host};
    for (const EntryPass& pass : entry_passes)
        if (pass.applies(code)) pass.run(code);
    ir::verify(code.function);
    return std::move(code.function);
}

Lowered::~Lowered() = default;

const abi::Plan& Lowered::plan() const { return state->plan; }

std::string Lowered::describe_entry(uint32_t index) const { return state->entries.at(index).summary; }

abi::StepFacts Lowered::explain(uint32_t step) const {
    return Explainer{state->kernel, state->entries, state->origins}.explain(step);
}

abi::Cost Lowered::cost(uint32_t step, std::span<const abi::Bits> inputs) const {
    return Explainer{state->kernel, state->entries, state->origins}.cost(step, inputs);
}

const std::vector<Menu>& Lowered::menus() const { return state->menus; }

const Kernel& Lowered::kernel() const { return state->kernel; }

Scheduled Lowered::scheduled() const {
    return {&state->kernel, &state->entries, [this](uint32_t index) { return callee(index).scheduled(); }};
}

std::string list_arrays(std::shared_ptr<const dsl::Checked> program, const abi::Request& request,
                        const abi::Settings& settings, const ir::Locator& locate, bool with_source) {
    std::deque<Kernel> kernels(1);
    lower_and_fuse(kernels[0], [&](Kernel& kernel) { lower::lower_kernel(kernel, std::move(program), request); },
                   settings, locate, {});
    std::string text;
    std::unordered_set<std::string> listed;
    for (size_t k = 0; k < kernels.size(); ++k) {
        text += (k == 0 ? "" : "\n") + array::print(kernels[k], with_source ? locate : ir::Locator());
        for (const KernelCall& call : kernels[k].calls)
            if (!call.callee.deferred && listed.insert(call.callee.key).second)
                lower_and_fuse(kernels.emplace_back(), call.callee.lower, settings, locate, call.samples);
    }
    return text;
}

} // namespace krn::passes
