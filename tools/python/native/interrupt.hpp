#pragma once

#include "tools/python/native/python.hpp"

namespace krn::python {

/// While one lives on the main thread, Ctrl-C stops the calls on this stream. On a GPU, where a loop outlives its call,
/// that holds until the next one is made. It is made with the GIL held.
class Interruptible {
public:
    Interruptible(const krn_stream* stream, bool on_cpu);
    Interruptible(const Interruptible&) = delete;
    ~Interruptible();

private:
    bool is_watching = false;
    bool lingers = false;
};

/// Ctrl-C first forgets it.
void free_stream(krn_stream* stream);

} // namespace krn::python
