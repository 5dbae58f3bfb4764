#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace krn::cli {

/// `-` is the standard input. A file may have no end, so reading stops once `is_hopeless` says so of what has been
/// read. Throws BadValue.
std::string read_file(const std::string& path, bool (*is_hopeless)(std::string_view start));

/// A file that takes its name only once it is whole, so that a failure leaves the old one as it was.
/// There is one at a time.
class OutputFile {
public:
    explicit OutputFile(std::string name);
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile();

    void write(std::string_view bytes);
    void commit();

private:
    std::string path;
    std::string destination; ///< `path`, with links followed. Empty for a pipe or a device, which is written directly.
    std::string draft;       ///< The file's name until it is whole, if it has one.
    int descriptor = -1;

    /// Tries names beside the destination until `create`, a system call that makes `draft`, finds one free.
    void name_draft(const std::function<int()>& create);
    [[noreturn]] void give_up() const;
};

void write_file(const std::string& path, std::string_view bytes);

/// From now on Ctrl-C removes an unfinished file, says what happened, and ends the process at once.
void handle_interruptions();

} // namespace krn::cli
