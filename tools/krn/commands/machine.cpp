// The commands that describe this machine.
#include "tools/krn/commands/commands.hpp"
#include "tools/krn/io/messages.hpp"
#include "tools/krn/values/literal.hpp"

namespace krn::cli {
namespace {

std::string describe(const Device& device, bool json) {
    if (json)
        return fmt::format(R"({{"name": {}, "product": {}, "target": {}, "processors": {}, "subgroup_size": {}, )"
                           R"("memory_bytes": {}}})",
                           quote(device.name()), quote(device.product()), quote(device.target()), device.processors(),
                           device.subgroup_size(), device.memory().limit);
    // Not every driver tells how much memory there is.
    const uint64_t limit = device.memory().limit;
    return fmt::format("{:8}{} (target {}, {} processors, sub-groups of {}{})", device.name(), device.product(),
                       device.target(), device.processors(), device.subgroup_size(),
                       limit == UINT64_MAX ? "" : ", " + format_bytes(limit));
}

std::string describe_absence(const std::string& name, std::string_view reason, bool json) {
    if (json) return fmt::format(R"({{"name": {}, "unavailable": {}}})", quote(name), quote(reason));
    return fmt::format("{:8}none: {}", name, reason);
}

std::vector<std::string> describe_all(bool json) {
    std::vector<std::string> rows;
    for (const BackendInfo& backend : backends()) {
        if (backend.devices.empty()) rows.push_back(describe_absence(backend.name, backend.reason, json));
        for (const std::string& name : backend.devices) {
            try {
                rows.push_back(describe(Device::open(name), json));
            } catch (const Error& error) {
                rows.push_back(describe_absence(name, error.diagnostics().front().message, json));
            }
        }
    }
    return rows;
}

} // namespace

int devices(const Invocation& invocation) {
    const std::vector<std::string> rows = invocation.device.empty()
                                              ? describe_all(invocation.json)
                                              : std::vector{describe(Device::open(invocation.device), invocation.json)};
    print(invocation.json ? fmt::format("{{\"devices\": [{}]}}\n", fmt::join(rows, ", "))
                          : fmt::format("{}\n", fmt::join(rows, "\n")));
    return 0;
}

int cache(const Invocation& invocation) {
    CacheInfo info = cache_info();
    if (invocation.action == "clear") {
        clear_cache();
        if (!invocation.json) {
            print(fmt::format("removed {} {} ({}) from {}\n", info.entries, info.entries == 1 ? "entry" : "entries",
                              format_bytes(info.bytes), info.folder));
            return 0;
        }
        info = cache_info();
    }
    if (invocation.json) {
        print(fmt::format(R"({{"folder": {}, "enabled": {}, "entries": {}, "bytes": {}, "limit_bytes": {}}})"
                          "\n",
                          quote(info.folder), info.enabled, info.entries, info.bytes, info.limit_bytes));
    } else {
        print(fmt::format("folder   {}{}\nentries  {}\nsize     {} of at most {}\n", info.folder,
                          info.enabled ? "" : " (not in use)", info.entries, format_bytes(info.bytes),
                          format_bytes(info.limit_bytes)));
    }
    return 0;
}

} // namespace krn::cli
