// Arrays that are spread over the ranks of an MPI job. It is all in this header, so it uses your program's own MPI.
#pragma once

#include <krn/krn.hpp>
#include <krn/reflect.hpp>

#include <bit>
#include <climits>
#include <cmath>
#include <complex>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <mpi.h>
#include <optional>
#if defined(OPEN_MPI) && __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

namespace krn::detail {
/// While the result lives, the thread's CUDA context is the device's. UCX needs that to use a pointer to its memory.
KRN_API std::shared_ptr<void> make_current(const Device& device);
} // namespace krn::detail

namespace krn::mpi {
namespace detail {

inline void check(int code) {
    if (code == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = {};
    int length = 0;
    MPI_Error_string(code, text, &length);
    throw Error(std::string("error: MPI: ") + text);
}

inline int count_of(int64_t count) {
    if (count > INT_MAX) throw Error("error: " + std::to_string(count) + " is too many for one MPI message");
    return static_cast<int>(count);
}

inline MPI_Datatype datatype_of(Type type) {
    switch (type.code) {
    case Type::Bool: return MPI_C_BOOL;
    case Type::I8: return MPI_INT8_T;
    case Type::I16: return MPI_INT16_T;
    case Type::I32: return MPI_INT32_T;
    case Type::I64: return MPI_INT64_T;
    case Type::U8: return MPI_UINT8_T;
    case Type::U16: return MPI_UINT16_T;
    case Type::U32: return MPI_UINT32_T;
    case Type::U64: return MPI_UINT64_T;
    case Type::F32: return MPI_FLOAT;
    case Type::F64: return MPI_DOUBLE;
    case Type::C64: return MPI_C_FLOAT_COMPLEX;
    case Type::C128: return MPI_C_DOUBLE_COMPLEX;
    default: throw Error("error: MPI cannot reduce " + type.name() + "; it has no such type");
    }
}

/// The ranks of one machine take its devices in turn, unless `$KRN_DEVICE` gives a number.
inline Device device_for(int local_rank) {
    const char* variable = std::getenv("KRN_DEVICE");
    const std::string wanted = variable != nullptr ? variable : "";
    for (const BackendInfo& backend : backends())
        if (!backend.devices.empty() && (wanted.empty() || wanted == backend.name))
            return Device::open(backend.devices[static_cast<size_t>(local_rank) % backend.devices.size()]);
    return Device::best();
}

inline bool reaches_memory_of(const Device& device) {
    if (const char* staged = std::getenv("KRN_MPI_STAGED"); staged != nullptr && *staged != '\0') return *staged == '0';
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
    if (device.name().starts_with("cuda")) return MPIX_Query_cuda_support() == 1;
#endif
    return device.name() == "cpu";
}

/// The lengths of the longest aligned powers of two that make up a range. Each is a node of the tree by which
/// `--fp portable` sums.
inline std::vector<int64_t> nodes_of(int64_t begin, int64_t end) {
    std::vector<int64_t> lengths;
    for (; begin < end; begin += lengths.back()) {
        const auto fits = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(end - begin)));
        lengths.push_back(begin == 0 ? fits : std::min(fits, begin & -begin));
    }
    return lengths;
}

template <class T> T with_one_nan(T value) { return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value; }
template <class T> std::complex<T> with_one_nan(std::complex<T> value) {
    return {with_one_nan(value.real()), with_one_nan(value.imag())};
}

} // namespace detail

/// A communicator, and this rank's device. Every rank must make the same calls, in the same order.
class World {
public:
    /// MPI must be initialised. The communicator must outlive this, and carry no other messages while a call runs.
    explicit World(MPI_Comm communicator = MPI_COMM_WORLD)
        : handle(communicator), own(detail::device_for(local_rank_in(communicator))),
          direct(detail::reaches_memory_of(own)) {
        detail::check(MPI_Comm_rank(handle, &position));
        detail::check(MPI_Comm_size(handle, &count));
    }

    MPI_Comm communicator() const { return handle; }
    int rank() const { return position; }
    int size() const { return count; }
    const Device& device() const { return own; }
    /// Whether MPI is given the device's own pointers. Otherwise messages pass through pinned memory.
    bool is_direct() const { return direct; }

    /// Waits for the default stream, and replaces each element with its reduction over the ranks.
    void all_reduce(const AnyArray& array, MPI_Op operation) const {
        const MPI_Datatype type = detail::datatype_of(array.type());
        const int elements = detail::count_of(array.size());
        const Stream stream = own.default_stream();
        const AnyArray dense = own.empty(array.type(), array.shape(), direct ? Memory::Device : Memory::Pinned);
        stream.copy(dense, array);
        stream.synchronize();
        dense.synchronize(); // What a failure has spoilt must not reach another rank.
        const auto current = krn::detail::make_current(own);
        detail::check(MPI_Allreduce(MPI_IN_PLACE, dense.data(), elements, type, operation, handle));
        stream.copy(array, dense);
    }

private:
    MPI_Comm handle;
    Device own;
    bool direct;
    int position = 0;
    int count = 1;

    static int local_rank_in(MPI_Comm communicator) {
        MPI_Comm machine = MPI_COMM_NULL;
        int rank = 0;
        detail::check(MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
        detail::check(MPI_Comm_rank(machine, &rank));
        detail::check(MPI_Comm_free(&machine));
        return rank;
    }
};

/// An array that is cut along its first dimension into one block for each rank. Each block has `halo` more rows at both
/// ends, for copies of its neighbours' rows. It starts as zeros, and the two outermost halos are yours to set.
template <class T> class Distributed {
public:
    Distributed(World ranks, Shape whole, int64_t halo_rows = 0)
        : world(std::move(ranks)), shape(std::move(whole)), halo(halo_rows) {
        if (shape.empty() || halo < 0) throw Error("error: a distributed array needs rows, and a halo of 0 or more");
        if (shape[0] / world.size() < halo)
            throw Error("error: " + std::to_string(shape[0]) + " rows over " + std::to_string(world.size()) +
                        " ranks leave a block with fewer than its halo of " + std::to_string(halo));
        block = world.device().template zeros<T>(with_rows(rows() + 2 * halo));
        for (size_t k = 0; k < 4; ++k)
            messages[k] =
                world.is_direct() ? edge(k) : world.device().template empty<T>(with_rows(halo), Memory::Pinned);
    }

    /// This rank's first row, in the whole array.
    int64_t first_row() const { return first_row_of(world.rank()); }
    int64_t rows() const { return first_row_of(world.rank() + 1) - first_row(); }
    Array<T> owned() const { return block.slice(0, halo, halo + rows()); }
    const Array<T>& with_halos() const { return block; }

    /// Waits for the default stream, and fills the halos for its later work. `meanwhile` runs while the messages
    /// travel. The work that it queues must not touch the halos, or write the rows that are being sent.
    void exchange(const std::function<void()>& meanwhile = {}) const {
        const Stream stream = world.device().default_stream();
        const int bytes = detail::count_of(messages[0].size() * static_cast<int64_t>(sizeof(T)));
        const int neighbours[] = {world.rank() > 0 ? world.rank() - 1 : MPI_PROC_NULL,
                                  world.rank() + 1 < world.size() ? world.rank() + 1 : MPI_PROC_NULL};
        const auto is_staged = [&](size_t side) { return !world.is_direct() && neighbours[side] != MPI_PROC_NULL; };
        for (size_t side = 0; side < 2; ++side)
            if (is_staged(side)) stream.copy(messages[side], edge(side));
        stream.synchronize();
        for (size_t side = 0; side < 2; ++side) // What a failure has spoilt must not reach another rank.
            if (neighbours[side] != MPI_PROC_NULL) messages[side].synchronize();

        const auto current = krn::detail::make_current(world.device());
        MPI_Request requests[4] = {};
        for (size_t side = 0; side < 2; ++side) {
            detail::check(MPI_Irecv(messages[2 + side].data(), bytes, MPI_BYTE, neighbours[side], 0,
                                    world.communicator(), &requests[2 + side]));
            detail::check(MPI_Isend(messages[side].data(), bytes, MPI_BYTE, neighbours[side], 0, world.communicator(),
                                    &requests[side]));
        }
        try {
            if (meanwhile) meanwhile();
        } catch (...) {
            // MPI still holds the buffers.
            MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
            throw;
        }
        detail::check(MPI_Waitall(4, requests, MPI_STATUSES_IGNORE));
        for (size_t side = 0; side < 2; ++side)
            if (is_staged(side)) stream.copy(edge(2 + side), messages[2 + side]);
    }

    /// The whole array on rank 0, in row-major order, and nothing on the others.
    std::vector<T> gather() const {
        int64_t row_size = 1;
        for (size_t d = 1; d < shape.size(); ++d) row_size *= shape[d];
        const auto start = [&](int rank) {
            return detail::count_of(first_row_of(rank) * row_size * static_cast<int64_t>(sizeof(T)));
        };
        std::vector<int> starts;
        std::vector<int> sizes;
        for (int rank = 0; rank < world.size(); ++rank) {
            starts.push_back(start(rank));
            sizes.push_back(start(rank + 1) - start(rank));
        }
        const std::vector<T> part = owned().to_host();
        std::vector<T> whole(world.rank() == 0 ? static_cast<size_t>(shape[0] * row_size) : 0);
        detail::check(MPI_Gatherv(part.data(), sizes[static_cast<size_t>(world.rank())], MPI_BYTE, whole.data(),
                                  sizes.data(), starts.data(), MPI_BYTE, 0, world.communicator()));
        return whole;
    }

    /// The sum of all the floats, on every rank. On any number of ranks it has the bits that a kernel's `sum` of the
    /// whole array has under `--fp portable`. It needs krn::jit.
    T sum() const {
        static_assert(std::is_floating_point_v<decltype(std::real(T()))> && !std::is_integral_v<T>);
        if (!summing) {
            Options options;
            options.fp = FloatMode::Portable;
            summing = jit(world.device(), "kernel total[T](x: T[n], y: out T[1]) { y[0] = sum(x); }", options)["total"];
        }
        int64_t row_size = 1;
        for (size_t d = 1; d < shape.size(); ++d) row_size *= shape[d];
        const auto nodes_of = [&](int rank) {
            return detail::nodes_of(first_row_of(rank) * row_size, first_row_of(rank + 1) * row_size);
        };
        constexpr int64_t most_nodes = 128;
        const Array<T> terms = owned().reshape({rows() * row_size});
        const Array<T> totals = world.device().template zeros<T>({most_nodes});
        for (int64_t begin = 0, k = 0; const int64_t length : nodes_of(world.rank())) {
            (*summing)(terms.slice(0, begin, begin + length), totals.slice(0, k, k + 1));
            begin += length;
            ++k;
        }
        const std::vector<T> own = totals.to_host();
        std::vector<T> all(own.size() * static_cast<size_t>(world.size()));
        constexpr int bytes = most_nodes * sizeof(T);
        detail::check(MPI_Allgather(own.data(), bytes, MPI_BYTE, all.data(), bytes, MPI_BYTE, world.communicator()));

        std::vector<std::pair<int64_t, T>> waiting; // For a neighbour of their own length.
        for (int rank = 0; rank < world.size(); ++rank) {
            for (size_t k = static_cast<size_t>(rank) * own.size(); int64_t length : nodes_of(rank)) {
                T total = all[k++];
                for (; !waiting.empty() && waiting.back().first == length; waiting.pop_back(), length *= 2)
                    total = waiting.back().second + total;
                waiting.emplace_back(length, total);
            }
        }
        T total{};
        for (; !waiting.empty(); waiting.pop_back()) total = waiting.back().second + total;
        return detail::with_one_nan(total);
    }

private:
    World world;
    Shape shape;
    int64_t halo;
    Array<T> block;
    std::array<Array<T>, 4> messages; ///< What MPI is given for each `edge`.
    mutable std::optional<Kernel> summing;

    int64_t first_row_of(int rank) const {
        return shape[0] / world.size() * rank + std::min<int64_t>(shape[0] % world.size(), rank);
    }
    Shape with_rows(int64_t count) const {
        Shape part = shape;
        part[0] = count;
        return part;
    }
    /// The first and the last owned rows, which are sent, and then the two halos.
    Array<T> edge(size_t which) const {
        const int64_t starts[] = {halo, rows(), 0, halo + rows()};
        return block.slice(0, starts[which], starts[which] + halo);
    }
};

/// The whole of a `main`: starts MPI, runs `body`, and waits for the device. If that throws on any rank, it prints the
/// message and ends the job, since the other ranks would wait for ever.
inline int run(int count, char** arguments, const std::function<void(const World&)>& body) {
    int support = 0;
    MPI_Init_thread(&count, &arguments, MPI_THREAD_FUNNELED, &support);
    try {
        const World world;
        body(world);
        world.device().synchronize();
    } catch (const std::exception& error) {
        int rank = 0;
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
        std::fflush(nullptr); // MPI_Abort does not.
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    return 0;
}

} // namespace krn::mpi
