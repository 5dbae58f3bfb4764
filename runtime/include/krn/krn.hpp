// The C++ API. Every failure is a krn::Error. Handles are cheap to copy, own what they need, and may be used and
// destroyed from any thread, in any order.
#pragma once

#include <krn/types.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

namespace krn {

namespace detail {
struct Internals;
class Buffer;
class DeviceState;
class EventState;
class KernelState;
class ModuleState;
class StreamState;
} // namespace detail

class Device;
template <class T> class Array;

/// What a kernel does with an array.
enum class Access : uint8_t { Read, Mut, Out };

enum class Memory : uint8_t {
    Device,
    Pinned,  ///< Host memory that kernels and asynchronous copies reach directly.
    Unified, ///< Moves between the host and the device on demand.
};

/// A view of memory whose element type is known only at run time. Copies share the elements.
class KRN_API AnyArray {
public:
    AnyArray() = default;

    Device device() const;
    Memory memory() const;
    Type type() const { return element; }
    size_t rank() const { return sizes.size(); }
    const Shape& shape() const { return sizes; }
    /// In elements.
    const Shape& strides() const { return steps; }
    /// The number of elements.
    int64_t size() const;
    /// The address of element [0, ...]. The host may use it only for pinned or unified memory, or on the CPU.
    void* data() const;

    /// Indices `begin`, `begin + step`, ... up to but not including `end`. The step may be negative.
    AnyArray slice(size_t dimension, int64_t begin, int64_t end, int64_t step = 1) const;
    /// Reverses the order of the dimensions.
    AnyArray transpose() const;
    /// Dimension `d` of the result is dimension `order[d]` of this array.
    AnyArray permute(const Shape& order) const;
    /// The array must be dense.
    AnyArray reshape(const Shape& shape) const;
    /// Stretches sizes of 1 and adds leading dimensions. Kernels may only read the result.
    AnyArray broadcast_to(const Shape& shape) const;
    /// A view through which nothing writes. Its own views and its exports are read-only too.
    AnyArray read_only() const;
    bool is_read_only() const { return is_constant; }

    /// Waits for the streams that have used this array, and throws if a failure has spoilt any of its elements.
    void synchronize() const;
    /// Synchronizes, and copies out its elements in row-major order.
    void read(std::span<std::byte> host) const;
    /// Waits for the streams that have used this array, and replaces its elements, given in row-major order.
    void write(std::span<const std::byte> host) const;

    /// Fails unless the elements are of type `T`.
    template <class T> Array<T> as() const { return Array<T>(*this); }

protected:
    void require(Type type);

private:
    friend detail::Internals;
    std::shared_ptr<detail::Buffer> buffer;
    void* first = nullptr;
    Type element;
    Shape sizes;
    Shape steps;
    bool is_constant = false;
};

template <class T> class Array : public AnyArray {
public:
    Array() = default;
    explicit Array(AnyArray array) : AnyArray(std::move(array)) { require(Type::of<T>()); }

    T* data() const { return static_cast<T*>(AnyArray::data()); }
    Array slice(size_t dimension, int64_t begin, int64_t end, int64_t step = 1) const {
        return Array(AnyArray::slice(dimension, begin, end, step));
    }
    Array transpose() const { return Array(AnyArray::transpose()); }
    Array permute(const Shape& order) const { return Array(AnyArray::permute(order)); }
    Array reshape(const Shape& shape) const { return Array(AnyArray::reshape(shape)); }
    Array broadcast_to(const Shape& shape) const { return Array(AnyArray::broadcast_to(shape)); }
    Array read_only() const { return Array(AnyArray::read_only()); }

    /// Waits, and gives the elements in row-major order.
    std::vector<T> to_host() const {
        std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(static_cast<size_t>(size()));
        read(std::as_writable_bytes(std::span(values)));
        if constexpr (std::is_same_v<T, bool>)
            return {values.begin(), values.end()};
        else
            return values;
    }
    /// Waits, and replaces the elements.
    void assign(std::span<const T> values) const { write(std::as_bytes(values)); }
};

/// One argument of a call: an array, a value, or nothing. It refers to an array or a struct, and copies a number.
class Argument {
public:
    Argument() = default;
    Argument(const AnyArray& array) : kind(Kind::Array), pointer(&array) {}
    template <class T>
        requires(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T>)
    Argument(const T& value) : Argument(Type::of<T>(), &value) {}
    Argument(Type type, const void* value) : kind(Kind::Value), element(type), pointer(value) {
        if (type.code != Type::Struct) std::memcpy(number, value, std::min<size_t>(type.size, sizeof number));
    }

private:
    friend detail::Internals;
    enum class Kind : uint8_t { Missing, Array, Value };
    Kind kind = Kind::Missing;
    Type element;
    const void* pointer = nullptr;
    uint64_t number[2] = {};
};

/// A point in a stream's work.
class KRN_API Event {
public:
    bool done() const;
    /// Throws if a kernel before this point has failed.
    void wait() const;
    /// Waits for both events, and gives the device's time between them.
    double milliseconds_since(const Event& earlier) const;

private:
    friend detail::Internals;
    Event() = default;
    std::shared_ptr<detail::EventState> state;
};

/// Work that runs in order. Different streams may overlap, and are ordered by events.
class KRN_API Stream {
public:
    Device device() const;
    /// Waits for all the work so far, delivers what it printed, and throws its first failure.
    void synchronize() const;
    Event record() const;
    /// Later work on this stream starts after `event`.
    void wait(const Event& event) const;
    /// The arrays have one type and shape, and either may be on another device. The copy is asynchronous when both
    /// are dense and on this device.
    void copy(const AnyArray& to, const AnyArray& from) const;
    void zero(const AnyArray& array) const;
    /// Makes the calls and runs of graphs that are in progress on this stream throw. A signal handler may call it.
    void interrupt() const noexcept;

private:
    friend detail::Internals;
    Stream() = default;
    std::shared_ptr<detail::StreamState> state;
};

/// In bytes. Pinned memory is the host's, and counts only in `pinned`.
struct MemoryStatistics {
    uint64_t used = 0;   ///< By live arrays and temporaries.
    uint64_t cached = 0; ///< Held for reuse.
    uint64_t peak = 0;   ///< The most that `used` has been.
    uint64_t limit = 0;  ///< On `used + cached`: the device's memory, or `$KRN_MEMORY_LIMIT` if that is lower.
    uint64_t pinned = 0;
    uint64_t allocations = 0;        ///< A count of all requests,
    uint64_t driver_allocations = 0; ///< and of those that the cache could not serve.
};

class KRN_API Device {
public:
    /// `$KRN_DEVICE` if it is set, else the first GPU, else the CPU.
    static Device best();
    /// `cpu`, `cuda[:N]`, `hsa[:N]`, `ze[:N]`, `cl[:N]` or `wgpu[:N]`. Opening an open device gives the same one.
    static Device open(std::string_view name);

    /// `cuda:0`
    const std::string& name() const;
    /// `NVIDIA H100 80GB HBM3`
    const std::string& product() const;
    /// `sm_90`
    const std::string& target() const;
    unsigned subgroup_size() const;
    /// Multiprocessors, compute units or cores.
    unsigned processors() const;

    Stream default_stream() const;
    /// A new stream.
    Stream stream() const;
    /// Synchronizes every stream.
    void synchronize() const;
    /// As `synchronize`, for just the streams whose work is done. It waits for no other.
    void poll() const;

    /// A dense array for something to fill. It is cleared only if its first use does not write all of it.
    AnyArray empty(Type type, const Shape& shape, Memory memory = Memory::Device) const;
    AnyArray zeros(Type type, const Shape& shape, Memory memory = Memory::Device) const;
    AnyArray upload(Type type, const Shape& shape, std::span<const std::byte> values,
                    Memory memory = Memory::Device) const;

    template <class T> Array<T> empty(const Shape& shape, Memory memory = Memory::Device) const {
        return Array<T>(empty(Type::of<T>(), shape, memory));
    }
    template <class T> Array<T> zeros(const Shape& shape, Memory memory = Memory::Device) const {
        return Array<T>(zeros(Type::of<T>(), shape, memory));
    }
    /// `values` is a vector, an array or a span, in row-major order.
    template <class Values, class T = typename Values::value_type>
    Array<T> upload(const Values& values, const Shape& shape, Memory memory = Memory::Device) const {
        if constexpr (std::is_same_v<Values, std::vector<bool>>) {
            const std::vector<uint8_t> bytes(values.begin(), values.end());
            return Array<T>(upload(Type::Bool, shape, std::as_bytes(std::span(bytes)), memory));
        } else {
            return Array<T>(upload(Type::of<T>(), shape, std::as_bytes(std::span<const T>(values)), memory));
        }
    }
    template <class Values, class T = typename Values::value_type> Array<T> upload(const Values& values) const {
        return upload(values, {values.size()});
    }

    MemoryStatistics memory() const;
    /// Waits for the device, and gives its cached memory back to the system.
    void trim() const;

    /// Receives each line that kernels print, without its newline. An empty function restores the default, stdout.
    void on_print(std::function<void(std::string_view line)> sink) const;

    bool operator==(const Device&) const = default;

private:
    friend detail::Internals;
    Device() = default;
    std::shared_ptr<detail::DeviceState> state;
};

class KRN_API Kernel {
public:
    const std::string& name() const;
    Device device() const;
    /// This kernel, to run on `stream`.
    Kernel on(const Stream& stream) const;
    /// This kernel with a generic set, to source text such as `f32` or `true`, or to a number.
    Kernel with(std::string_view generic, std::string_view value) const;
    Kernel with(std::string_view generic, int64_t value) const { return with(generic, std::to_string(value)); }
    /// The kernel that gives the gradients of `inputs` from those of `results`, or by default of all results.
    Kernel gradient(const std::vector<std::string>& inputs, const std::vector<std::string>& results = {}) const;

    /// Queues a call. A number is converted to its parameter's type if it fits.
    template <class... Arguments> void operator()(const Arguments&... arguments) const {
        const std::array<Argument, sizeof...(Arguments)> list{Argument(arguments)...};
        call(list);
    }
    void call(std::span<const Argument> arguments) const;

private:
    friend detail::Internals;
    Kernel() = default;
    std::shared_ptr<detail::KernelState> state;
    std::shared_ptr<detail::StreamState> stream;
};

/// What a `host fn` runs.
struct HostFunction {
    std::vector<Type> parameters;
    std::optional<Type> result;
    /// Gets the address of each argument, and of room for the result.
    std::function<void(const void* const* arguments, void* result)> body;

    /// With the callable's own types.
    template <class Result, class... Parameters> static HostFunction of(std::function<Result(Parameters...)> callable) {
        if (!callable) return {};
        HostFunction function{{Type::of<std::remove_cvref_t<Parameters>>()...}, std::nullopt, nullptr};
        if constexpr (!std::is_void_v<Result>) function.result = Type::of<std::remove_cvref_t<Result>>();
        function.body = [callable = std::move(callable)](const void* const* arguments, void* room) {
            apply(callable, arguments, room, std::index_sequence_for<Parameters...>());
        };
        return function;
    }

private:
    template <class Result, class... Parameters, size_t... k>
    static void apply(const std::function<Result(Parameters...)>& callable,
                      [[maybe_unused]] const void* const* arguments, void* room, std::index_sequence<k...>) {
        const auto call = [&] {
            return callable(*static_cast<const std::remove_cvref_t<Parameters>*>(arguments[k])...);
        };
        if constexpr (std::is_void_v<Result>) {
            call();
        } else {
            const auto value = call();
            std::memcpy(room, &value, sizeof value);
        }
    }
};

/// The kernels of one source file or bundle, on one device.
class KRN_API Module {
public:
    /// Where the kernels run, and their arrays must be.
    Device device() const;
    const std::vector<std::string>& kernels() const;
    Kernel operator[](std::string_view name) const;

    /// Later calls run `callable` for `host fn name`. It has the same types, and none of them is `auto`.
    template <class Callable> void bind(std::string_view name, Callable callable) const {
        bind(name, HostFunction::of(std::function(std::move(callable))));
    }
    void bind(std::string_view name, HostFunction function) const;

private:
    friend detail::Internals;
    Module() = default;
    std::shared_ptr<detail::ModuleState> state;
};

enum class FloatMode : uint8_t { Default, Strict, Fast, Portable };

/// How far the tuning of one call has come.
struct TuningProgress {
    size_t done = 0; ///< Candidates, of `total`.
    size_t total = 0;
    double default_ms = 0;
    double best_ms = 0;
    std::string winners; ///< So far, as the lines of a tuning file.
};

struct Options {
    FloatMode fp = FloatMode::Default;
    bool unchecked = false;
    /// Looks for races and unwritten reads. The module then runs on the CPU, with the sub-group size of the device
    /// that was asked for: make its arrays on `module.device()`.
    bool sanitize = false;
    unsigned subgroup_size = 0; ///< 0 for the device's own.
    std::vector<std::string> include_folders;
    bool cache = true; ///< Whether compiled code is kept on disk.
    // Turning these off changes no result, and is for testing the compiler.
    bool fuse = true;
    bool optimise = true;
    /// A kernel's first call at each class of size times its schedules on those arguments, and keeps the fastest.
    bool tune = false;
    std::function<void(const TuningProgress&)> on_tuning;
    /// The options that go by name, such as `schedule`. Each new option does, so that this struct keeps its layout.
    /// An unknown name is an error.
    std::map<std::string, std::string> named;
};

// These two are in krn::jit. All else needs only krn::runtime.
KRN_API Module jit(const Device& device, std::string_view source, const Options& options = {});
KRN_API Module jit_file(const Device& device, const std::string& path, const Options& options = {});

/// Loads a bundle, as `krn compile -o kernels.krnb` writes.
KRN_API Module load(const Device& device, const std::string& path);
KRN_API Module load(const Device& device, std::span<const std::byte> bundle);

} // namespace krn
