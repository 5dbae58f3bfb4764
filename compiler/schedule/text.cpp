// Schedules as users read and write them.
#include "compiler/schedule/schedules.hpp"

#include <algorithm>
#include <charconv>
#include <fmt/format.h>
#include <set>
#include <utility>

namespace krn::schedule {
namespace {

Fields fields_of(Schedule& schedule) {
    return std::visit([](auto& kind) { return kind.fields(); }, schedule);
}

class Reader {
public:
    Reader(std::string_view text, const std::string& origin) : origin(origin), whole(text), rest(text) {}

    std::vector<Choice> choices() {
        std::vector<Choice> all;
        std::set<std::string> obeyed;
        for (skip_spaces(); !rest.empty(); skip_spaces()) {
            if (take(';')) continue;
            Choice& choice = all.emplace_back();
            choice.launch = word("a kernel's name, as in `softmax.1=rows(team=32)`");
            if (take(':')) choice.target = std::exchange(choice.launch, word("a kernel's name"));
            expect('.');
            choice.launch += fmt::format(".{}", number());
            if (!choice.target.empty())
                choice.where = conditions();
            else if (!obeyed.insert(choice.launch).second)
                fail(fmt::format("`{}` is given twice", choice.launch));
            expect('=');
            choice.schedule = schedule();
        }
        return all;
    }

private:
    const std::string& origin;
    std::string_view whole;
    std::string_view rest;
    std::string_view last; ///< The word that was read last.

    [[noreturn]] void fail(const std::string& message) const {
        const std::string_view before = whole.substr(0, last.data() - whole.data());
        const size_t start = before.rfind('\n') + 1;
        const std::string_view line = whole.substr(start, whole.find_first_of("\r\n", start) - start);
        const abi::Excerpt where{origin, static_cast<uint32_t>(std::ranges::count(before, '\n') + 1),
                                 static_cast<uint32_t>(before.size() - start + 1), static_cast<uint32_t>(last.size()),
                                 std::string(line)};
        throw abi::error_at("bad-schedule", where, message);
    }

    std::map<std::string, std::string> conditions() {
        std::map<std::string, std::string> all;
        for (expect('['); !take(']'); take(',')) {
            // A size of `..s` is `s[0]`.
            std::string name(word("a size or a generic"));
            if (take('[')) {
                name += fmt::format("[{}]", number());
                expect(']');
            }
            expect('=');
            all[name] = word("a value");
        }
        return all;
    }

    void skip_spaces() {
        rest.remove_prefix(std::min(rest.find_first_not_of(" \t\r\n"), rest.size()));
        last = rest.substr(0, 1);
    }

    bool take(char symbol) {
        skip_spaces();
        if (!rest.starts_with(symbol)) return false;
        rest.remove_prefix(1);
        return true;
    }

    void expect(char symbol) {
        if (!take(symbol)) fail(fmt::format("expected `{}`", symbol));
    }

    std::string_view word(std::string_view wanted) {
        skip_spaces();
        last = rest.substr(0, rest.find_first_of(" \t\r\n.=(),;:[]"));
        if (last.empty()) fail(fmt::format("expected {}", wanted));
        rest.remove_prefix(last.size());
        return last;
    }

    uint32_t number() {
        constexpr uint32_t largest = 1 << 20;
        const std::string_view digits = word("a number");
        uint32_t value = 0;
        const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
        if (error != std::errc() || end != digits.end() || value > largest)
            fail(fmt::format("expected a number from 0 to {}", largest));
        return value;
    }

    Schedule schedule() {
        const std::string_view name = word("a kind of schedule");
        std::optional<Schedule> found;
        std::vector<std::string_view> names;
        for_each_kind([&](auto kind) {
            if (names.emplace_back(kind.name) == name) found = kind;
        });
        if (!found) fail(fmt::format("there is no schedule `{}`; the kinds are {}", name, fmt::join(names, ", ")));
        if (!take('(') || take(')')) return *found;
        const Fields fields = fields_of(*found);
        names.clear();
        for (const auto& field : fields) names.push_back(field.first);
        do {
            const auto field = std::ranges::find(fields, word("a field"), &Fields::value_type::first);
            if (field == fields.end())
                fail(fmt::format("`{}` has no field `{}`; it has {}{}", name, last, fields.empty() ? "none" : "",
                                 fmt::join(names, ", ")));
            expect('=');
            *field->second = number();
        } while (take(','));
        expect(')');
        return *found;
    }
};

} // namespace

std::string print(Schedule schedule) {
    return std::visit(
        [](auto kind) {
            decltype(kind) usual;
            const Fields defaults = usual.fields();
            std::vector<std::string> parts;
            const Fields own = kind.fields();
            for (size_t k = 0; k < own.size(); ++k)
                if (k == 0 || *own[k].second != *defaults[k].second)
                    parts.push_back(fmt::format("{}={}", own[k].first, *own[k].second));
            return parts.empty() ? std::string(kind.name) : fmt::format("{}({})", kind.name, fmt::join(parts, ", "));
        },
        schedule);
}

std::vector<Choice> parse_choices(std::string_view text, const std::string& origin) {
    return Reader(text, origin).choices();
}

} // namespace krn::schedule
