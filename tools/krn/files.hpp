#pragma once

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
    std::string destination; ///< `path`, with links followed.
    std::string draft;       ///< Empty for a pipe or a device, which is written directly.
    int descriptor = -1;

    [[noreturn]] void give_up() const;
};

void write_file(const std::string& path, std::string_view bytes);

/// From now on Ctrl-C removes an unfinished file, says what happened, and ends the process at once.
void handle_interruptions();

} // namespace krn::cli
