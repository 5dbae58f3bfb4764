#include "runtime/work.hpp"

namespace krn::detail {
namespace {

void count_writers(std::span<const Use> uses, int32_t change) {
    for (const Use& use : uses)
        if (use.access != abi::Access::Read) use.buffer->stains.writers.fetch_add(change, std::memory_order_acq_rel);
}

} // namespace

Work::Work(std::span<const Use> uses, StreamState* stream, Timing timing) : uses(uses), timing(timing) {
    bool on_cpu = false;
    for (const Use& use : uses) {
        Buffer& buffer = *use.buffer;
        const bool here = stream != nullptr && buffer.device.get() == &stream->device;
        const bool queued = here && timing != Timing::Captured;
        if (queued) buffer.use(*stream);
        if (buffer.is_blank() && !(timing == Timing::Now && use.fills && use.view->bytes() == buffer.bytes()))
            buffer.clear(queued ? stream : nullptr);
        if (here && !queued) buffer.wait_for_others(*stream);
        on_cpu |= buffer.device->is_cpu();
    }
    if (!on_cpu || timing != Timing::Now) return;
    unheard = Stains::unheard(uses);
    count_writers(uses, 1);
    counted = true;
}

Work::~Work() {
    if (counted) count_writers(uses, -1);
}

void Work::done(const Doubt& doubt, bool is_kernel) const {
    if (timing != Timing::Now) return;
    for (const Use& use : uses) use.buffer->count_as_written();
    Stains::spread(uses, doubt, is_kernel);
}

void Work::failed() const {
    if (timing == Timing::Now) done({Outcome::failure(current_message(), true)});
}

} // namespace krn::detail
