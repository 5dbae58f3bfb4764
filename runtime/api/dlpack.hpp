// DLPack 1, over a header of any version. The tensor inside has kept its layout, so only the wrapper is new.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>

#ifndef DLPACK_MAJOR_VERSION
struct DLManagedTensorVersioned {
    struct {
        uint32_t major, minor;
    } version;
    void* manager_ctx;
    void (*deleter)(DLManagedTensorVersioned*);
    uint64_t flags;
    DLTensor dl_tensor;
};
#define DLPACK_FLAG_BITMASK_READ_ONLY 1UL
#endif

static_assert(offsetof(DLManagedTensorVersioned, dl_tensor) == 32 && sizeof(DLManagedTensorVersioned) == 80);
