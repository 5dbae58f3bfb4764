// What a back end supplies. Everything else in the runtime is written once, over this.
// Methods fail by throwing krn::Error; destructors never throw. The runtime keeps a driver alive for as long as
// anything that it made, and keeps modules, events and memory alive until the work that uses them is done.
#pragma once

#include "runtime/abi/capabilities.hpp"
#include "runtime/abi/plan.hpp"

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <tuple>

namespace krn::driver {

using Address = uint64_t;
/// Counts of groups.
using Grid = std::array<uint32_t, 3>;

enum class Memory : uint8_t {
    Device,
    Pinned,  ///< Host memory that the device reaches at the same address.
    Unified, ///< Moves between the two on demand.
    System,  ///< The host's ordinary memory. It is asked only of a device that names it as its `mailbox_memory`.
};

struct Description {
    std::string product; ///< `NVIDIA H100 80GB HBM3`
    abi::Capabilities capabilities;
    std::vector<uint32_t> subgroup_sizes;
    uint64_t memory_bytes = 0;
    uint32_t processors = 1;
    Grid max_groups{};
    /// The most work-items along the first dimension of one launch.
    uint64_t max_work_items = UINT64_MAX;
    bool has_unified_memory = false;
    bool has_graphs = false; ///< Its graphs start faster than their commands, so loops are worth batching.
    /// A running launch and the host see each other's atomic writes to `mailbox_memory`.
    bool has_host_calls = true;
    Memory mailbox_memory = Memory::Pinned;
    /// A queue does each command before it returns, on the host's threads, so a launch can call the host directly.
    bool is_synchronous = false;
    bool uses_host_memory = false; ///< The host can read and write `Memory::Device`.
    bool survives_fork = false;    ///< A child process can go on using it.
    /// It finds an allocation by the pointer argument, which must therefore lie inside it.
    bool needs_inner_pointers = false;
    bool has_alarms = false; ///< Some of its functions sound one.
};

class Function {
public:
    virtual ~Function() = default;
    /// The positions of the pointers that may only be addresses for which `Driver::takes_atomics` holds.
    std::vector<uint32_t> restricted_arguments;
    bool sounds_alarm = false; ///< Whenever it writes the status buffer: see `abi::Status::alarm`.
};

class Module {
public:
    virtual ~Module() = default;
    /// The result may be launched from several threads at once, and is destroyed before this module.
    virtual std::unique_ptr<Function> function(const abi::Entry& entry, const abi::Image::Symbol& symbol) = 0;
};

/// A point in a queue's work, with the time at which it was reached. It is recorded again only once it is done and
/// every queue that waited for it has passed it.
class Event {
public:
    virtual ~Event() = default;
    virtual bool done() = 0;
    virtual void wait() = 0;
    /// Both events are done.
    virtual double milliseconds_since(Event& earlier) = 0;
};

/// One piece of recorded work.
struct Command {
    enum class Kind : uint8_t { Launch, Copy, Zero };
    Kind kind = Kind::Launch;
    Function* function = nullptr;
    Grid groups{};
    std::vector<uint64_t> arguments;
    Address to = 0;
    Address from = 0;
    uint64_t bytes = 0;
    std::vector<uint32_t> after; ///< The earlier commands that must finish first. It may overlap the others.
    uint64_t label = 0;          ///< What a profiler knows it by. Drivers ignore it.
    /// Labels do not count, so a profiler times the very graph that runs without it.
    bool operator==(const Command& other) const {
        const auto parts = [](const Command& own) {
            return std::tie(own.kind, own.function, own.groups, own.arguments, own.to, own.from, own.bytes, own.after);
        };
        return parts(*this) == parts(other);
    }
};

/// Commands made ready to run many times. It is destroyed only when no run of it is unfinished.
class Graph {
public:
    virtual ~Graph() = default;
    /// Changes later runs, where only the groups and arguments of launches differ. False if it cannot.
    virtual bool update(std::span<const Command> /*commands*/) { return false; }
};

/// Work that runs in order, and starts with no further call. One thread uses a queue at a time.
class Queue {
public:
    virtual ~Queue() = default;
    /// Takes its own copy of the arguments.
    virtual void launch(Function& function, Grid groups, std::span<const uint64_t> arguments) = 0;
    /// Both ends lie in memory from this driver's `allocate`, of any kind, at any alignment.
    virtual void copy(Address to, Address from, uint64_t bytes) = 0;
    virtual void zero(Address to, uint64_t bytes) = 0;
    virtual void record(Event& event) = 0;
    /// Later work starts only after `event`, already recorded on another queue of this driver. The host does not wait.
    virtual void wait(Event& event) = 0;
    virtual void finish() = 0;
    /// Runs a result of `Driver::create_graph`, as one piece of this queue's work.
    virtual void replay(Graph& /*graph*/) {}
    /// Whether all its work is done, if it can tell with no wait and no event.
    virtual std::optional<bool> idle() { return std::nullopt; }
    /// Whether a caller's stream is putting its work into a graph of the caller's. Any thread may ask at any time.
    virtual bool capturing() const { return false; }
    /// Holds `token` until the graph that is being captured can run no more. Any thread may then drop it.
    virtual void keep(const std::shared_ptr<void>& /*token*/) {}
    /// For a queue that works on the calling thread: while `stop` is set, its launches start no more groups.
    virtual void watch(const std::atomic<bool>& /*stop*/) {}
    /// For the sanitizer: the elements of this view hold nothing yet (an `out` argument as its call starts), or all
    /// count as written (as the call ends). Strides are in bytes.
    virtual void mark(Address /*first*/, uint64_t /*element_bytes*/, std::span<const int64_t> /*shape*/,
                      std::span<const int64_t> /*strides*/, bool /*written*/) {}
    /// The first fault that the sanitizer has found in finished work since the last call, if any.
    virtual std::optional<Error> take_finding() { return {}; }
};

/// What `abi::Status::failed` holds after an interruption.
constexpr uint32_t interrupted = 2;

/// One open device. It may be used from any thread.
class Driver {
public:
    virtual ~Driver() = default;
    virtual const Description& description() const = 0;
    /// Aligned to 256 bytes, or 0 when there is no room.
    virtual Address allocate(uint64_t bytes, Memory kind) = 0;
    virtual void release(Address address, Memory kind) noexcept = 0;
    virtual std::unique_ptr<Module> load(const abi::Image& image) = 0;
    virtual std::unique_ptr<Queue> create_queue() = 0;
    virtual std::unique_ptr<Event> create_event() = 0;
    /// Null if this driver has nothing faster than queueing the commands one by one.
    virtual std::unique_ptr<Graph> create_graph(std::span<const Command> /*commands*/) { return nullptr; }
    /// Null if the device cannot loop by itself. A graph that ends with a launch of this, and nothing else may launch
    /// it, runs again and again. Its arguments are the address of a 64-bit word, that of an `abi::Status`, that of a
    /// 32-bit word in pinned memory, and a value. The graph ends once the first word or `failed` is not 0. If the other
    /// word does not have that value, it sets `failed` to `interrupted`. It counts rounds in the word after the first.
    virtual Function* relay() { return nullptr; }
    /// A queue over a caller's own stream, which it leaves open. Null if this driver has no such thing.
    virtual std::unique_ptr<Queue> adopt_queue(void* /*handle*/) { return nullptr; }
    /// Whether a launch's atomics work at this address. They always do in device memory.
    virtual bool takes_atomics(Address /*address*/) const { return true; }
    /// Until the result is dropped, on the same thread, other libraries take this for the thread's current device.
    virtual std::shared_ptr<void> make_current() const { return nullptr; }
};

struct Backend {
    std::string_view name; ///< `cuda`, `hsa`, `ze`, `cl`, `wgpu` or `cpu`
    /// At least 1. With no device it throws the reason, such as the library or symbol that is missing.
    unsigned (*count)();
    std::unique_ptr<Driver> (*open)(unsigned index);
    /// Throws the reason if krn has no code for such a device. It opens nothing.
    void (*require_supported)(unsigned index) = [](unsigned) {};
    /// The device in whose own memory the address lies, if that is known.
    std::optional<unsigned> (*owner)(Address address) = [](Address) { return std::optional<unsigned>(); };
    /// A device's number in the vendor's own runtime, which DLPack uses. Nothing if that runtime hides the device.
    std::optional<unsigned> (*vendor_index)(unsigned index) = [](unsigned index) { return std::optional(index); };
    /// That runtime's name, which also starts the variable by which users hide devices from it.
    std::string_view vendor_runtime;
    /// DLPack's number for each kind of its memory that has one.
    std::vector<std::pair<Memory, int>> dlpack_types;
    /// It is the host itself: always there, the last choice, and usable after a fork.
    bool is_host = false;
    /// Whether `Device::best` should look at its devices at all. It is quick, and opens nothing.
    bool (*is_worth_trying)() = [] { return true; };
    /// Whether `Device::best` may pick this device, which krn supports.
    bool (*may_be_best)(unsigned index) = [](unsigned) { return true; };
};

} // namespace krn::driver
