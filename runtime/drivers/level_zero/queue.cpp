#include "runtime/drivers/level_zero/queue.hpp"

namespace krn::driver::level_zero {

OrderedQueue::~OrderedQueue() {
    try {
        finish();
    } catch (const Error&) { // NOLINT(bugprone-empty-catch): the device is lost, and its work with it.
    }
}

void OrderedQueue::finish() {
    if (list.idle) return;
    end.wait(); // An earlier call may have failed with it still in the list.
    record(end);
    end.wait();
    list.idle = true;
}

} // namespace krn::driver::level_zero
