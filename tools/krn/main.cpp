// The command line's grammar. This is the only file that includes CLI11, which is slow to compile.
#include "tools/krn/commands/commands.hpp"
#include "tools/krn/io/messages.hpp"
#include "tools/krn/io/output_file.hpp"

#include <krn/diagnostics.hpp>
#include <krn/editing.hpp>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <charconv>

namespace krn::cli {
namespace {

constexpr const char* values_help =
    R"(NAME=VALUE sets a parameter, a size (n=1000) or a generic (T=f32). A parameter's value is
  a literal      a=2  x=[[1,2],[3,4]]  z=[0,1]  p={"mass":1,"pos":[0,0,1]}
  a NumPy file   x=data.npy  x=data.npz:name
  generated      x=zeros:3x4  ones:1000  iota:3x4  rand:1024x1024)";

class Grammar {
public:
    explicit Grammar(Invocation& invocation) : invocation(invocation) {
        app.set_version_flag("--version", "krn " KRN_VERSION);
        app.require_subcommand(0, 1);
        app.footer("`krn COMMAND --help` lists a command's options.");
        add_run();
        add_bench();
        add_profile();
        add_call(add("tune", "Time the schedules of a call, and keep the fastest", tune));
        add_check();
        add_compile();
        add_inspect();
        add_editing_commands();
        add_machine_commands();
    }

    int execute(int count, char** words) {
        try {
            if (count > 1 && words[1][0] != '-') require_command(words[1]);
            app.parse(count, words);
        } catch (const CLI::Success& request) {
            return app.exit(request);
        } catch (const CLI::ExtrasError&) {
            reject(app.remaining(true).at(0));
        } catch (const CLI::ParseError& error) {
            throw UsageError(error.what());
        }
        if (app.get_subcommands().empty()) throw UsageError("name a command\n" + app.help());
        if (!schedules.empty()) invocation.options.named["schedule"] = fmt::format("{}", fmt::join(schedules, ";"));
        return commands.at(app.get_subcommands()[0]->get_name())(invocation);
    }

private:
    CLI::App app{"Compiles and runs array kernels on GPUs and the CPU.", "krn"};
    Invocation& invocation;
    std::vector<std::string> schedules;
    std::map<std::string, int (*)(const Invocation&)> commands;

    void require_command(const std::string& word) const {
        std::vector<std::string> names;
        for (const auto& [name, function] : commands) names.push_back(name);
        if (!commands.contains(word))
            throw UsageError(fmt::format("there is no command `{}`{}", abridge(word), suggest(word, names)));
    }

    [[noreturn]] void reject(const std::string& word) {
        if (!word.starts_with('-')) throw UsageError(fmt::format("unexpected argument `{}`", abridge(word)));
        std::vector<std::string> names;
        for (const CLI::Option* option :
             (app.get_subcommands().empty() ? &app : app.get_subcommands()[0])->get_options())
            if (option->nonpositional()) names.push_back(option->get_name());
        const std::string name = word.substr(0, word.find('='));
        throw UsageError(fmt::format("there is no option `{}`{}", abridge(name), suggest(name, names)));
    }

    CLI::App& add(const std::string& name, const std::string& description, int (*function)(const Invocation&)) {
        commands[name] = function;
        return *app.add_subcommand(name, description)->footer("");
    }

    template <class Choice>
    static CLI::Option* add_choice(CLI::App& command, const std::string& name, Choice& chosen,
                                   const std::vector<std::pair<std::string, Choice>>& choices,
                                   const std::string& help) {
        std::vector<std::string> words;
        for (const auto& [word, choice] : choices) words.push_back(word);
        const auto choose = [=, &chosen](const std::string& word) {
            const size_t index = std::ranges::find(words, word) - words.begin();
            if (index == words.size())
                throw UsageError(fmt::format("`{}` is no choice for {}{}", abridge(word), name, suggest(word, words)));
            chosen = choices[index].second;
        };
        return command.add_option_function<std::string>(name, choose, help)
            ->type_name(fmt::format("{}", fmt::join(words, "|")));
    }

    static CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<std::string>& values,
                                 const std::string& form, const std::string& help) {
        return command.add_option(name, values, help)->allow_extra_args(false)->option_text(form);
    }

    template <class Number>
    static void add_number(CLI::App& command, const std::string& name, Number& value, uint64_t least, uint64_t most,
                           const std::string& help) {
        const auto read = [=, &value](const std::string& word) {
            uint64_t number = 0;
            const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
            if (error != std::errc() || *end != '\0' || number < least || number > most)
                throw UsageError(
                    fmt::format("{} takes a number from {} to {}, not `{}`", name, least, most, abridge(word)));
            value = number;
        };
        command.add_option_function<std::string>(name, read, help)->type_name("N");
    }

    void add_source(CLI::App& command, const std::string& words_help) {
        command.add_option("FILE", invocation.file, "The source, or - for the standard input")
            ->required()
            ->type_name("");
        command.add_option("WORDS", invocation.words, words_help)->type_name("");
        add_compiler_options(command);
        add_list(command, "--grad", invocation.gradients, "NAME[,NAME...]", "Differentiate by these parameters")
            ->delimiter(',');
        add_list(command, "--schedule", schedules, "TEXT",
                 "Use this schedule, as `inspect --emit schedules` prints it");
        command
            .add_option_function<std::string>(
                "--tuning", [&](const std::string& path) { invocation.options.named["tuning"] = path; },
                "Prefer the schedules in this file, which `tune` writes")
            ->type_name("FILE");
    }

    void add_compiler_options(CLI::App& command) {
        Options& options = invocation.options;
        add_list(command, "-I", options.include_folders, "DIR", "Also look for imports here");
        add_choice(command, "--fp", options.fp,
                   {{"strict", FloatMode::Strict}, {"fast", FloatMode::Fast}, {"portable", FloatMode::Portable}},
                   "Never fuse a multiply and an add, allow reordering and approximation, or give the same bits on "
                   "every device");
        command.add_flag("--unchecked", options.unchecked, "Leave out the bounds and division checks");
        command.add_flag("--sanitize", options.sanitize, "Look for races and unwritten reads, on the CPU");
        command.add_flag_callback(
            "--trap-nan", [&] { options.named["trap_nan"] = "true"; }, "Fail where a NaN is first made from numbers");
        command.add_flag_callback(
            "-g,--lines", [&] { options.named["lines"] = "true"; }, "Add line tables, for debuggers and profilers");
        add_number(command, "--subgroup-size", options.subgroup_size, 1, 64, "Threads in a sub-group");
        command.add_flag_callback(
            "--no-fuse", [&] { options.fuse = false; }, "Debugging aid: a launch for each statement");
        command.add_flag_callback(
            "--no-optimise,--no-optimize", [&] { options.optimise = false; },
            "Debugging aid: no proofs and no LLVM optimiser");
    }

    void add_call(CLI::App& command) {
        add_source(command, "The kernel, if the file has several, and then NAME=VALUE...");
        command.get_option("FILE")->description("The source, a .krnb bundle, or - for the standard input");
        command
            .add_option(
                "--device", invocation.device,
                "cpu, cuda[:N], hsa[:N], ze[:N], cl[:N] or wgpu[:N] (default: $KRN_DEVICE, else a GPU, else cpu)")
            ->type_name("DEVICE");
        add_number(command, "--seed", invocation.seed, 0, UINT64_MAX, "For rand: values (default: 0)");
        add_json(command);
        command.footer(values_help);
    }

    void add_json(CLI::App& command) {
        command.add_flag("--json", invocation.json, "Print the results, or the errors, as one JSON object");
    }

    void add_targets(CLI::App& command) {
        add_list(command, "--target", invocation.targets, "T[,T...]",
                 list_formats(&CodeFormat::target) + " and their kin")
            ->delimiter(',');
    }

    void add_saves(CLI::App& command) {
        add_list(command, "--save", invocation.saves, "NAME=FILE", "Write an array to a .npy, .npz or .png file");
    }

    void add_run() {
        CLI::App& command = add("run", "Compile and run a kernel, and print what it wrote", run);
        add_call(command);
        add_saves(command);
        add_list(command, "--weight", invocation.weights, "NAME=VALUE",
                 "For --grad: a result's weights in the sum (default: 1 for every result)");
        command.add_flag_callback(
            "--no-grad-check", [&] { invocation.checks_gradients = false; },
            "Do not compare the gradients with finite differences");
    }

    void add_bench() {
        CLI::App& command = add("bench", "Time a kernel on the device", bench);
        add_call(command);
        add_number(command, "--repeat", invocation.repeat, 1, 1000000, "Timed runs (default: half a second's worth)");
    }

    void add_profile() {
        CLI::App& command = add("profile", "Show where the time of a call goes, by source line", profile);
        add_call(command);
        add_saves(command);
        add_number(command, "--repeat", invocation.repeat, 1, 1000,
                   "Calls after the first (default: a second's worth)");
        command.add_option("--trace", invocation.trace, "Write a timeline for Perfetto")->type_name("OUT.json");
    }

    void add_check() {
        CLI::App& command = add("check", "Report the mistakes in source files", check);
        command
            .add_option("FILES", invocation.words,
                        "Source files, or one file and then its kernels and their generics as NAME=VALUE...")
            ->required()
            ->type_name("");
        add_json(command);
        add_targets(command);
        add_compiler_options(command);
    }

    void add_compile() {
        CLI::App& command = add("compile", "Compile ahead of time", compile);
        add_source(command, "The kernels (default: all), and then their generics as NAME=VALUE...");
        add_targets(command);
        command
            .add_option("-o,--output", invocation.output,
                        "A .krnb bundle, or one target's code: " + list_formats(&CodeFormat::ending))
            ->required()
            ->type_name("OUT");
        add_json(command);
        command.add_option("--header", invocation.header, "Also write typed C++ wrappers")->type_name("OUT.hpp");
        command.add_option("--embed", invocation.embed, "Also write C++ source that holds the bundle")
            ->type_name("OUT.cpp");
        command.add_option("--depfile", invocation.depfile, "Also write the files that were read, as a Make rule")
            ->type_name("OUT.d");
    }

    void add_inspect() {
        CLI::App& command = add("inspect", "Print a stage of compilation", inspect);
        add_source(command, "The kernel, if the file has several, and then NAME=VALUE... for what is known");
        add_targets(command);
        add_choice(command, "--emit", invocation.listing.stage,
                   {{"ast", Stage::Ast},
                    {"arrays", Stage::Arrays},
                    {"schedules", Stage::Schedules},
                    {"ir", Stage::Ir},
                    {"plan", Stage::Plan},
                    {"llvm", Stage::Llvm},
                    {"llvm-opt", Stage::OptimisedLlvm},
                    {"asm", Stage::Assembly},
                    {"stats", Stage::Statistics}},
                   "The stage (default: asm)");
        command.add_flag("--source", invocation.listing.with_source, "Show each source line before its code");
        add_number(command, "--entry", invocation.listing.entry, 0, UINT32_MAX, "Just this one of the plan's entries");
        command.add_option("--html", invocation.html, "Write a page with the stages side by side")->type_name("OUT");
    }

    void add_editing_commands() {
        CLI::App& command = add("fmt", "Lay out source files in the one style", format_files);
        command.add_option("FILES", invocation.words, "Source files, folders of them, or - for the standard input")
            ->required()
            ->type_name("");
        command.add_flag("--check", invocation.only_check, "Change nothing, and fail if a file would change");
        CLI::App& server = add("lsp", "Serve an editor, by the Language Server Protocol on stdin and stdout",
                               [](const Invocation& given) { return serve_editor(given.options.include_folders); });
        add_list(server, "-I", invocation.options.include_folders, "DIR", "Also look for imports here");
    }

    void add_machine_commands() {
        CLI::App& listing = add("devices", "List the devices, and say why a back end has none", devices);
        listing.add_option("DEVICE", invocation.device, "Just this one, which must exist")->type_name("");
        add_json(listing);
        CLI::App& command = add("cache", "Describe or clear the compile cache", cache);
        add_choice<std::string>(command, "ACTION", invocation.action, {{"info", "info"}, {"clear", "clear"}},
                                "What to do (default: info)");
        add_json(command);
    }
};

} // namespace
} // namespace krn::cli

int main(int count, char** words) {
    using namespace krn::cli;
    handle_interruptions();
    Invocation invocation;
    const auto refuse = [&](const krn::Error& error) {
        report(error);
        if (invocation.json) std::puts(krn::to_json(error.diagnostics()).c_str());
    };
    try {
        const int status = Grammar(invocation).execute(count, words);
        flush_output();
        return status;
    } catch (const UsageError& error) {
        refuse(error);
        return 2;
    } catch (const BadValue& problem) {
        refuse(error_with("bad-argument", problem.what()));
    } catch (const krn::Error& error) {
        refuse(error);
    } catch (const std::bad_alloc&) {
        refuse(error_with("out-of-memory", "out of memory"));
    } catch (const std::exception& fault) {
        refuse(error_with("internal", std::string("internal error: ") + fault.what()));
    }
    return 1;
}
