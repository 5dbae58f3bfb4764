#include "runtime/memory/view.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace krn::detail {
namespace {

using Wide = __int128;

Wide floor_divide(Wide a, int64_t b) { return a >= 0 ? a / b : -((-a + b - 1) / b); }
Wide ceil_divide(Wide a, int64_t b) { return -floor_divide(-a, b); }

/// Decides whether a sum of terms `stride * index`, each index in a range, can land in an interval.
class Equation {
public:
    Equation(Wide low, Wide high) : low(low), high(high) {}

    void add(int64_t stride, int64_t first, int64_t last) {
        const Wide least = static_cast<Wide>(stride) * (stride < 0 ? last : first);
        low -= least;
        high -= least;
        if (stride == 0 || first == last) return;
        Term* const end = terms.data() + count;
        Term* const same = std::find_if(terms.data(), end, [&](const Term& t) { return t.stride == std::abs(stride); });
        if (same == end) terms[count++].stride = std::abs(stride);
        same->last += static_cast<Wide>(last) - first;
    }

    bool solvable() {
        std::sort(terms.begin(), terms.begin() + count, [](auto& a, auto& b) { return a.stride > b.stride; });
        for (size_t k = count; k-- > 0;) {
            terms[k].reach = terms[k + 1].reach + terms[k].stride * terms[k].last;
            terms[k].divisor = std::gcd(terms[k].stride, terms[k + 1].divisor);
        }
        return search(0, low, high);
    }

private:
    /// Its index runs from 0 to `last`. With the terms after it, it sums to a multiple of `divisor` up to `reach`.
    struct Term {
        int64_t stride = 0;
        Wide last = 0;
        Wide reach = 0;
        int64_t divisor = 0;
    };

    bool search(size_t k, Wide from, Wide to) {
        const Term& term = terms[k];
        from = std::max<Wide>(from, 0);
        to = std::min(to, term.reach);
        if (from > to) return false;
        if (k == count || --patience < 0) return true;
        if (ceil_divide(from, term.divisor) > floor_divide(to, term.divisor)) return false;
        const Wide last = std::min(term.last, floor_divide(to, term.stride));
        for (Wide index = std::max<Wide>(0, ceil_divide(from - terms[k + 1].reach, term.stride)); index <= last;
             ++index)
            if (search(k + 1, from - index * term.stride, to - index * term.stride)) return true;
        return false;
    }

    Wide low;
    Wide high;
    std::array<Term, 2 * abi::max_rank + 1> terms{};
    size_t count = 0;
    int64_t patience = int64_t{1} << 24;
};

/// Two views of one shape, with the dimensions that are contiguous in both folded into the elements.
struct Runs {
    View to;
    View from;

    Runs(const View& a, const View& b) : to(a), from(b) {
        for (unsigned d = 0; d < to.rank;) {
            const int64_t stride = to.strides[d];
            const bool contiguous = stride == from.strides[d] && std::abs(stride) == to.element;
            if (to.sizes[d] <= 1 || !contiguous) {
                ++d;
                continue;
            }
            for (View* view : {&to, &from}) {
                if (stride < 0) view->first += stride * (view->sizes[d] - 1);
                view->element *= std::exchange(view->sizes[d], 1);
            }
            d = 0;
        }
    }
};

} // namespace

int64_t View::count() const {
    uint64_t product = 1;
    for (unsigned d = 0; d < rank; ++d) product *= sizes[d];
    return static_cast<int64_t>(product);
}

bool View::dense() const { return same_elements(*this, dense_at(first)); }

View View::dense_at(Address address) const {
    View view = *this;
    view.first = address;
    uint64_t stride = element;
    for (unsigned d = rank; d-- > 0; stride *= sizes[d]) view.strides[d] = static_cast<int64_t>(stride);
    return view;
}

bool same_elements(const View& a, const View& b) {
    if (a.first != b.first || a.element != b.element || a.rank != b.rank) return false;
    for (unsigned d = 0; d < a.rank; ++d)
        if (a.sizes[d] != b.sizes[d] || (a.sizes[d] > 1 && a.strides[d] != b.strides[d] && a.count() > 0)) return false;
    return true;
}

bool share_a_byte(const View& a, const View& b) {
    if (!extent_of(a).meets(extent_of(b))) return false;
    if (a.first == b.first) return true;
    const Wide distance = static_cast<Wide>(b.first) - a.first;
    Equation equation(distance - (a.element - 1), distance + (b.element - 1));
    for (unsigned d = 0; d < a.rank; ++d) equation.add(a.strides[d], 0, a.sizes[d] - 1);
    for (unsigned d = 0; d < b.rank; ++d) equation.add(-b.strides[d], 0, b.sizes[d] - 1);
    return equation.solvable();
}

bool overlaps_itself(const View& view) {
    if (view.bytes() == 0) return false;
    // The unknowns are the differences between two indices, which first differ in dimension `d`.
    for (unsigned d = 0; d < view.rank; ++d) {
        if (view.sizes[d] == 1) continue;
        Equation equation(1 - view.element, view.element - 1);
        equation.add(view.strides[d], 1, view.sizes[d] - 1);
        for (unsigned e = d + 1; e < view.rank; ++e)
            equation.add(view.strides[e], 1 - view.sizes[e], view.sizes[e] - 1);
        if (equation.solvable()) return true;
    }
    return false;
}

int64_t count_runs(const View& to, const View& from) { return to.bytes() == 0 ? 0 : Runs(to, from).to.count(); }

void for_each_run(const View& to, const View& from, const std::function<void(Address, Address, uint64_t)>& visit) {
    if (to.bytes() == 0) return;
    Runs runs(to, from);
    std::array<int64_t, abi::max_rank> index{};
    for (int64_t left = runs.to.count(); left > 0; --left) {
        visit(runs.to.first, runs.from.first, runs.to.element);
        for (unsigned d = to.rank; d-- > 0;) {
            const bool wraps = ++index[d] == runs.to.sizes[d];
            const int64_t move = wraps ? 1 - std::exchange(index[d], 0) : 1;
            runs.to.first += move * to.strides[d];
            runs.from.first += move * from.strides[d];
            if (!wraps) break;
        }
    }
}

} // namespace krn::detail
