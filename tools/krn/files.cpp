#include "tools/krn/files.hpp"

#include "tools/krn/messages.hpp"

#include <atomic>
#include <climits>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <memory>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

namespace krn::cli {
namespace {

std::atomic<const char*> unfinished = nullptr;

void interrupt(int signal) {
    if (const char* path = unfinished.load()) unlink(path);
    constexpr std::string_view message = "error: interrupted\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
    // A shell stops a loop only if the command died of the signal.
    std::signal(signal, SIG_DFL);
    std::raise(signal);
}

std::string path_to(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// A file with no name, which even a kill does not leave behind. -1 where there are none, or it could not be named.
int create_unnamed(const std::string& folder, mode_t mode) {
    const int descriptor = open((folder + ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (descriptor < 0 || access(path_to(descriptor).c_str(), F_OK) == 0) return descriptor;
    close(descriptor);
    return -1;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

} // namespace

std::string read_file(const std::string& path, bool (*is_hopeless)(std::string_view start)) {
    const std::unique_ptr<FILE, int (*)(FILE*)> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"),
                                                       std::fclose);
    FILE* file = path == "-" ? stdin : opened.get();
    std::string bytes;
    struct stat facts;
    if (file && fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode)) bytes.reserve(facts.st_size);
    char piece[1 << 16];
    while (file && !std::feof(file) && !std::ferror(file) && (bytes.empty() || !is_hopeless(bytes)))
        bytes.append(piece, std::fread(piece, 1, sizeof piece, file));
    if (!file || std::ferror(file)) throw BadValue("cannot read {}: {}", path, std::strerror(errno));
    return bytes;
}

OutputFile::OutputFile(std::string name) : path(std::move(name)) {
    struct stat facts;
    const bool exists = stat(path.c_str(), &facts) == 0;
    if (path.empty() || (exists && !S_ISREG(facts.st_mode))) {
        descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
        if (descriptor < 0) give_up();
        return;
    }
    if (exists && access(path.c_str(), W_OK) != 0) give_up();
    char resolved[PATH_MAX];
    destination = realpath(path.c_str(), resolved) ? resolved : path;
    const mode_t mode = exists ? facts.st_mode & 0777 : 0666;
    descriptor = create_unnamed(folder_of(destination), mode);
    if (descriptor < 0)
        name_draft([&] { return descriptor = open(draft.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode); });
    if (exists) fchmod(descriptor, mode);
}

void OutputFile::name_draft(const std::function<int()>& create) {
    for (unsigned attempt = 0;; ++attempt) {
        draft = fmt::format("{}.krn-{}-{}", folder_of(destination), getpid(), attempt);
        if (create() >= 0) break;
        if (errno != EEXIST) give_up();
    }
    unfinished = draft.c_str();
}

OutputFile::~OutputFile() {
    if (descriptor >= 0) close(descriptor);
    if (const char* left = unfinished.exchange(nullptr)) unlink(left);
}

void OutputFile::write(std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
        if (written < 0 && errno != EINTR) give_up();
        if (written > 0) bytes.remove_prefix(written);
    }
}

void OutputFile::commit() {
    // A link cannot replace a file, so it goes by way of a draft's name.
    if (!destination.empty() && draft.empty())
        name_draft(
            [&] { return linkat(AT_FDCWD, path_to(descriptor).c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW); });
    if (close(std::exchange(descriptor, -1)) != 0) give_up();
    if (!draft.empty() && rename(draft.c_str(), destination.c_str()) != 0) give_up();
    unfinished = nullptr;
}

void OutputFile::give_up() const { fail("cannot write {}: {}", path, std::strerror(errno)); }

void write_file(const std::string& path, std::string_view bytes) {
    OutputFile file(path);
    file.write(bytes);
    file.commit();
}

void handle_interruptions() {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP})
        if (std::signal(signal, interrupt) == SIG_IGN) std::signal(signal, SIG_IGN); // As under nohup.
    std::signal(SIGXFSZ, SIG_IGN); // The write then fails, with a reason.
}

} // namespace krn::cli
