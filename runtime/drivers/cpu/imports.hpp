#pragma once

#include <string>

namespace krn::driver::cpu {

/// The function that an image imports under this name. Throws krn::Error if there is none.
void* find_import(const std::string& name);

} // namespace krn::driver::cpu
