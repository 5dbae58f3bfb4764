// Serves a module's plans and code from a bundle.
#include "runtime/abi/bundle.hpp"
#include "runtime/abi/text.hpp"
#include "runtime/hooks.hpp"
#include "runtime/types.hpp"

#include <cerrno>
#include <system_error>

namespace krn {
namespace {

using abi::Bundle;
using abi::Family;

/// Higher is better, and nothing means that the device cannot run this code.
std::optional<uint32_t> suitability(const abi::Capabilities& code, const driver::Description& description) {
    const abi::Capabilities& device = description.capabilities;
    if (code.family != device.family) return std::nullopt;
    bool runs = code.version <= device.version;
    if (code.family == Family::Amdgpu) runs = code.name == device.name;
    if (code.family == Family::Spirv) runs = std::ranges::count(description.subgroup_sizes, code.subgroup_size) > 0;
    // PTX for `sm_90a` may use features that later chips lack, and PTX for `sm_100f` those that later families lack.
    const bool specific = code.family == Family::Nvptx && code.name.ends_with('a');
    if (specific) runs = code.version == device.version;
    if (code.family == Family::Nvptx && code.name.ends_with('f')) runs &= code.version / 10 == device.version / 10;
    if (!runs) return std::nullopt;
    return 4 * code.version + 2 * specific + (code.subgroup_size == device.subgroup_size);
}

bool satisfies(const abi::Layout& given, const abi::Parameter& parameter) {
    const abi::Layout& wanted = parameter.layout;
    const int unit = given.dense ? static_cast<int>(parameter.dimensions.size()) - 1 : int{given.unit_dimension};
    if (!parameter.is_array) return true;
    if (wanted.aligned && !given.aligned) return false;
    return wanted.dense ? given.dense : wanted.unit_dimension < 0 || wanted.unit_dimension == unit;
}

int assumptions(const abi::Signature& signature) {
    int count = 0;
    for (const abi::Parameter& parameter : signature.parameters)
        if (const abi::Layout& layout = parameter.layout; parameter.is_array)
            count += (layout.dense ? 4 : layout.unit_dimension >= 0 ? 2 : 0) + layout.aligned;
    return count;
}

/// Ignores layouts. With `convert`, a weak type fits any.
bool fits(const abi::Request& request, const abi::Signature& signature, bool convert) {
    for (const auto& [name, value] : request.generics) {
        const auto found = signature.generics.find(name);
        if (found == signature.generics.end() || found->second != value) return false;
    }
    for (size_t k = 0; k < std::min(request.arguments.size(), signature.parameters.size()); ++k) {
        const abi::ArgumentClass& given = request.arguments[k];
        const abi::Parameter& parameter = signature.parameters[k];
        if (given.rank && *given.rank != parameter.dimensions.size()) return false;
        if (!given.element || (given.weak && convert)) continue;
        if (!detail::matches(detail::to_type(*given.element), parameter.element)) return false;
    }
    return true;
}

std::string generics_of(const abi::Signature& signature) {
    std::vector<std::string> settings;
    for (const auto& [name, value] : signature.generics) settings.push_back(abi::concatenate(name, "=", value));
    return "[" + abi::listed(settings) + "]";
}

class Stored final : public abi::Specialisation {
public:
    Stored(Bundle::Variant variant, const std::vector<std::shared_ptr<const abi::Image>>& all)
        : stored(std::move(variant.plan)) {
        for (const uint32_t image : variant.images) images.push_back(all[image]);
    }

    const abi::Plan& plan() const override { return stored; }
    std::shared_ptr<const abi::Image> image(uint32_t entry) override { return images[entry]; }

private:
    abi::Plan stored;
    std::vector<std::shared_ptr<const abi::Image>> images;
};

class BundleProvider final : public abi::Provider {
public:
    explicit BundleProvider(Bundle::Target target) {
        std::vector<std::shared_ptr<const abi::Image>> images;
        for (abi::Image& image : target.images) images.push_back(std::make_shared<abi::Image>(std::move(image)));
        for (Bundle::Kernel& source : target.kernels) {
            names.push_back(source.name);
            Compiled& kernel = compiled[source.name] = {std::move(source.outline)};
            for (Bundle::Variant& variant : source.variants)
                kernel.variants.push_back(std::make_shared<Stored>(std::move(variant), images));
        }
    }

    std::vector<std::string> kernels() const override { return names; }

    abi::Outline outline(const abi::Request& request) override {
        abi::Outline outline = compiled.at(request.kernel).outline;
        if (request.arguments.empty() && request.generics.empty()) return outline;
        const std::vector<const abi::Signature*> candidates = fitting(request);
        for (size_t k = 0; k < outline.parameters.size(); ++k) {
            const abi::Parameter& first = candidates[0]->parameters[k];
            outline.parameters[k].element = first.element;
            outline.parameters[k].rank = first.dimensions.size();
            for (const abi::Signature* other : candidates) {
                if (other->parameters[k].element.name != first.element.name) outline.parameters[k].element.reset();
                if (other->parameters[k].dimensions.size() != first.dimensions.size())
                    outline.parameters[k].rank.reset();
            }
        }
        return outline;
    }

    std::shared_ptr<abi::Specialisation> specialise(const abi::Request& request) override {
        const abi::Signature& chosen = *fitting(request).front();
        std::shared_ptr<Stored> best;
        const abi::Parameter* obstacle = nullptr;
        for (const auto& variant : compiled.at(request.kernel).variants) {
            const abi::Signature& signature = variant->plan().signature;
            bool usable = signature.generics == chosen.generics;
            for (size_t k = 0; usable && k < std::min(request.arguments.size(), signature.parameters.size()); ++k) {
                usable = satisfies(request.arguments[k].layout, signature.parameters[k]);
                if (!usable) obstacle = &signature.parameters[k];
            }
            if (usable && (!best || assumptions(signature) > assumptions(best->plan().signature))) best = variant;
        }
        if (best) return best;
        const abi::Parameter& parameter = *obstacle;
        abi::fail_at(parameter.where, "the bundle has no code for the strides or alignment of argument `",
                     parameter.name, "`: copy it to a dense array");
    }

private:
    struct Compiled {
        abi::Outline outline;
        std::vector<std::shared_ptr<Stored>> variants;
    };

    /// The signatures that fit, of which there is at least one.
    std::vector<const abi::Signature*> fitting(const abi::Request& request) const {
        const Compiled& kernel = compiled.at(request.kernel);
        for (const bool convert : {false, true}) {
            std::vector<const abi::Signature*> found;
            for (const auto& variant : kernel.variants)
                if (fits(request, variant->plan().signature, convert)) found.push_back(&variant->plan().signature);
            if (!found.empty()) return found;
        }
        std::vector<std::string> offered;
        for (const auto& variant : kernel.variants)
            if (const auto text = generics_of(variant->plan().signature); std::ranges::count(offered, text) == 0)
                offered.push_back(text);
        abi::fail_at(kernel.outline.where, "the bundle has no `", request.kernel,
                     "` for these arguments and generics: it was compiled for ", abi::listed(offered));
    }

    std::vector<std::string> names;
    std::map<std::string, Compiled> compiled;
};

Module load_bytes(const Device& device, std::string_view bytes, std::string_view path) {
    Bundle bundle = abi::read_bundle(bytes, path);
    const driver::Description& description = detail::describe(device);
    const auto score = [&](const Bundle::Target& target) { return suitability(target.capabilities, description); };
    const auto best = std::ranges::max_element(bundle.targets, {}, score);
    if (best != bundle.targets.end() && score(*best))
        return detail::make_module(device, std::make_shared<BundleProvider>(std::move(*best)));
    const auto name_of = [](const abi::Capabilities& target) {
        return target.family == Family::Cpu ? abi::concatenate(target.name, " (x86-64-v", target.version, ")")
                                            : target.name;
    };
    std::vector<std::string> targets;
    for (const Bundle::Target& target : bundle.targets) targets.push_back(name_of(target.capabilities));
    abi::fail(path, " has no code for ", device.name(), ", which is ", name_of(description.capabilities), ": it has ",
              targets.empty() ? "none" : abi::listed(targets));
}

} // namespace

Module load(const Device& device, const std::string& path) {
    const auto close = [](FILE* file) { std::fclose(file); };
    const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
    std::string bytes;
    std::vector<char> piece(1 << 16);
    // Reading stops early in a file of another kind, which may have no end.
    while (file && (bytes.empty() || abi::is_bundle(bytes))) {
        const size_t count = std::fread(piece.data(), 1, piece.size(), file.get());
        bytes.append(piece.data(), count);
        if (count < piece.size()) break;
    }
    if (!file || std::ferror(file.get()) != 0)
        abi::fail("cannot read `", path, "`: ", std::generic_category().message(errno));
    return load_bytes(device, bytes, "`" + path + "`");
}

Module load(const Device& device, std::span<const std::byte> bundle) {
    return load_bytes(device, {reinterpret_cast<const char*>(bundle.data()), bundle.size()}, "the data");
}

} // namespace krn
