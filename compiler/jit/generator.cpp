#include "compiler/jit/generator.hpp"

#include "compiler/jit/digest.hpp"
#include "runtime/abi/bundle.hpp"
#include "runtime/abi/traits.hpp"

#include <fmt/format.h>

namespace krn::compiler {
namespace {

std::string describe(const abi::Settings& settings) {
    // These bindings stop compiling when a member is added, so that none is left out of the key. A schedule and the
    // traps for NaN show in the IR.
    const auto& [target, floats, unchecked, sanitize, fuse, optimise, subgroup_sizes, schedule, trap_nan, lines,
                 compiles_late] = settings;
    const auto& [family, name, version, subgroup_size, max_group_size, max_shared_bytes, has_f64] = target;
    return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {} {}", static_cast<int>(floats), unchecked, sanitize, fuse,
                       optimise, lines, static_cast<int>(family), name, version, subgroup_size, max_group_size,
                       max_shared_bytes, has_f64, fmt::join(subgroup_sizes, ","));
}

} // namespace

std::shared_ptr<const abi::Image> Generator::image_of(const ir::Function& function) {
    const std::string identity = unit->identity(function, settings);
    std::unique_lock finding(mutex);
    Slot& slot = slots[identity];
    finding.unlock();
    const std::lock_guard making(slot.mutex);
    // A failure leaves the slot empty, so that asking again fails again.
    if (slot.image) return slot.image;
    abi::Image image = make(function, identity);
    if (settings.lines && settings.target.traits().runs_on_host && unit->options.cache && cache.enabled())
        image.file = cache.file_holding(image.bytes);
    return slot.image = std::make_shared<abi::Image>(std::move(image));
}

abi::Image Generator::make(const ir::Function& function, const std::string& identity) const {
    const codegen::Job job = unit->job({&function, 1}, settings);
    if (!unit->options.cache || !cache.enabled()) return codegen::compile(job);
    const std::string key = digest({build_id(), describe(settings), codegen::fingerprint(settings), identity});
    if (const std::optional<std::string> stored = cache.find(key)) return abi::decode_image(*stored);
    abi::Image image = codegen::compile(job);
    cache.store(key, abi::encode_image(image));
    return image;
}

} // namespace krn::compiler
