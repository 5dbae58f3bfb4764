#include "compiler/targets/wgsl/library.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

namespace krn::codegen::wgsl {
namespace {

using llvm::StringRef;

constexpr std::pair<StringRef, StringRef> files[] = {
#include "wgsl_library.inc"
};

bool is_in_word(char c) { return llvm::isAlnum(c) || c == '_'; }

/// Calls `visit` with each word, and with each run of other characters.
void for_each_token(StringRef text, llvm::function_ref<void(StringRef)> visit) {
    while (!text.empty()) {
        const StringRef token = is_in_word(text[0]) ? text.take_while(is_in_word) : text.take_until(is_in_word);
        visit(token);
        text = text.drop_front(token.size());
    }
}

/// By name. A declaration starts in the first column, and its name is its second word.
llvm::StringMap<std::string> read_declarations(bool fuses) {
    llvm::StringMap<std::string> found;
    const auto read = [&](StringRef text) {
        std::string* current = nullptr;
        for (const StringRef line : llvm::split(text, '\n')) {
            if (line.empty() || line.ltrim().starts_with("//")) continue;
            if (llvm::isAlpha(line[0])) (current = &found[line.split(' ').second.take_while(is_in_word)])->clear();
            if (current != nullptr) (*current += line) += '\n';
        }
    };
    for (const auto& [name, text] : files)
        if (name != "unfused") read(text);
    for (const auto& [name, text] : files)
        if (name == "unfused" && !fuses) read(text);
    return found;
}

std::string instantiate(StringRef generic, char letter, StringRef type) {
    std::string text;
    for_each_token(generic, [&](StringRef token) {
        if (token.back() == letter && (token.size() == 1 || token.drop_back().ends_with("_")))
            (text += token.drop_back()) += type;
        else if (token == "U" || token == "S")
            (text += token == "U" ? "u" : "i") += type.drop_front();
        else
            text += token;
    });
    return text;
}

std::string declaration_of(StringRef name, const llvm::StringMap<std::string>& declarations) {
    if (const auto exact = declarations.find(name); exact != declarations.end()) return exact->second;
    const auto [stem, type] = name.rsplit('_');
    const char letter = type == "f32" || type == "f64" ? 'T' : type == "i32" || type == "u32" ? 'I' : '?';
    const auto generic = declarations.find(stem.str() + '_' + letter);
    return generic == declarations.end() ? "" : instantiate(generic->second, letter, type);
}

} // namespace

std::string library_for(std::string_view code, bool fuses) {
    static const llvm::StringMap<std::string> declarations[] = {read_declarations(false), read_declarations(true)};
    std::string text;
    llvm::StringSet<> seen;
    const std::function<void(StringRef)> include = [&](StringRef token) {
        if (!llvm::isAlpha(token[0]) || !seen.insert(token).second) return;
        const std::string declaration = declaration_of(token, declarations[fuses ? 1 : 0]);
        for_each_token(declaration, include);
        text += declaration;
    };
    for (const StringRef line : llvm::split(code, '\n'))
        if (!line.starts_with("//")) for_each_token(line, include);
    return text;
}

} // namespace krn::codegen::wgsl
