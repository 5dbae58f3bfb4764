#include "tools/krn/call.hpp"
#include "tools/krn/elements.hpp"
#include "tools/krn/files.hpp"
#include "tools/krn/messages.hpp"
#include "tools/krn/npy.hpp"
#include "tools/krn/view.hpp"

namespace krn::cli {
namespace {

struct Save {
    const Call::Slot& slot;
    std::string path;
};

Save find_save(const Call& call, const std::string& word) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos || equals + 1 == word.size())
        throw UsageError(fmt::format("--save takes NAME=FILE.npy, not `{}`", abridge(word)));
    const std::string name = word.substr(0, equals);
    std::vector<std::string> arrays;
    for (const Call::Slot& slot : call.slots()) {
        if (!slot.parameter.is_array) continue;
        if (slot.parameter.name == name) return {slot, word.substr(equals + 1)};
        arrays.push_back(slot.parameter.name);
    }
    fail("`{}` has no array named `{}` to save{}", call.name(), abridge(name), suggest(name, arrays));
}

void write(const Save& save) {
    OutputFile file(save.path);
    file.write(npy_header(save.slot.parameter.element.value(), save.slot.array.shape()));
    for_each_piece(save.slot.array, [&](const AnyArray& piece, int64_t) { file.write(download(piece)); });
    file.commit();
}

std::string as_json(const Call& call) {
    std::string text = "{";
    for (const auto& [parameter, array, bytes] : call.slots()) {
        if (parameter.access == Access::Read) continue;
        text += (text.size() > 1 ? ", " : "") + quote(parameter.name) + ": ";
        format_elements(text, download(array).data(), parameter.element.value(), array.shape(), Notation::Json);
    }
    text += "}\n";
    return text;
}

} // namespace

int run(const Invocation& invocation) {
    const Call call(invocation);
    std::vector<Save> saves;
    for (const std::string& word : invocation.saves) saves.push_back(find_save(call, word));

    call();
    call.device().synchronize();

    for (const Save& save : saves) write(save);
    if (invocation.json) print(as_json(call));
    for (const Call::Slot& slot : call.slots())
        if (!invocation.json && slot.parameter.access != Access::Read) print(short_view(slot.parameter, slot.array));
    return 0;
}

} // namespace krn::cli
