// krn's own declarations of the CUDA driver, against the toolkit's.
#include "runtime/drivers/cuda/api.hpp"

#include <cuda.h>
#include <gtest/gtest.h>

// The header renames this to a version that only CUDA 12.8 and later have.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float*, CUevent, CUevent);
// The header of CUDA 13 declares only a later version, which 12.0 lacks. Its driver has both.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                              const CUgraphNode**, size_t*);

namespace {

using namespace krn::driver;

/// A type of cuda.h as krn declares it.
template <class T> struct Ours {
    using type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <class T> using ours = typename Ours<T>::type;
// clang-format off
template <class T> struct Ours<T*> { using type = T*; };
template <> struct Ours<void> { using type = void; };
template <> struct Ours<CUjit_option*> { using type = int*; };
template <> struct Ours<CUstreamCaptureStatus*> { using type = int*; };
template <> struct Ours<CUstreamCaptureMode*> { using type = int*; };
template <> struct Ours<const CUDA_KERNEL_NODE_PARAMS*> { using type = const cuda::KernelNode*; };
template <> struct Ours<const CUlaunchConfig*> { using type = const cuda::LaunchConfig*; };
template <> struct Ours<const CUDA_MEMSET_NODE_PARAMS*> { using type = const cuda::MemsetNode*; };
template <> struct Ours<const CUDA_MEMCPY3D*> { using type = const cuda::CopyNode*; };
template <> struct Ours<CUgraphNodeParams*> { using type = cuda::ConditionalNode*; };
template <> struct Ours<const CUgraphEdgeData*> { using type = const cuda::Edge*; };
template <class R, class... Parameters> struct Ours<R (*)(Parameters...)> { using type = ours<R> (*)(ours<Parameters>...); };
// clang-format on

#define KRN_EXPANDED(symbol) #symbol

TEST(CudaDeclarations, FunctionsHaveTheHeadersTypesAndVersions) {
#define KRN_CHECK(name, symbol, parameters)                                                                            \
    EXPECT_TRUE((std::is_same_v<decltype(cuda::Api::name), ours<decltype(&::symbol)>>)) << #symbol;                    \
    EXPECT_STREQ(#symbol, KRN_EXPANDED(symbol));
    KRN_CUDA_FUNCTIONS(KRN_CHECK)
    KRN_CUDA_LATER_FUNCTIONS(KRN_CHECK)
#undef KRN_CHECK
}

TEST(CudaDeclarations, ConstantsHaveTheHeadersValues) {
#define KRN_CHECK(name, theirs, value) EXPECT_EQ(cuda::name, static_cast<int>(theirs));
    KRN_CUDA_CONSTANTS(KRN_CHECK)
#undef KRN_CHECK
}

TEST(CudaDeclarations, StructsHaveTheHeadersLayouts) {
#define KRN_SAME(Mine, mine, Theirs, theirs) EXPECT_EQ(offsetof(cuda::Mine, mine), offsetof(Theirs, theirs))
    EXPECT_EQ(sizeof(cuda::KernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS));
    KRN_SAME(KernelNode, grid, CUDA_KERNEL_NODE_PARAMS, gridDimX);
    KRN_SAME(KernelNode, block, CUDA_KERNEL_NODE_PARAMS, blockDimX);
    KRN_SAME(KernelNode, shared_bytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
    KRN_SAME(KernelNode, parameters, CUDA_KERNEL_NODE_PARAMS, kernelParams);
    EXPECT_EQ(sizeof(cuda::LaunchConfig), sizeof(CUlaunchConfig));
    KRN_SAME(LaunchConfig, stream, CUlaunchConfig, hStream);
    KRN_SAME(LaunchConfig, attribute_count, CUlaunchConfig, numAttrs);
    EXPECT_EQ(sizeof(cuda::LaunchAttribute), sizeof(CUlaunchAttribute));
    KRN_SAME(LaunchAttribute, value, CUlaunchAttribute, value);
    EXPECT_EQ(sizeof(cuda::MemsetNode), sizeof(CUDA_MEMSET_NODE_PARAMS));
    KRN_SAME(MemsetNode, element_bytes, CUDA_MEMSET_NODE_PARAMS, elementSize);
    KRN_SAME(MemsetNode, width, CUDA_MEMSET_NODE_PARAMS, width);
    KRN_SAME(MemsetNode, height, CUDA_MEMSET_NODE_PARAMS, height);
    EXPECT_EQ(sizeof(cuda::CopyNode), sizeof(CUDA_MEMCPY3D));
    KRN_SAME(CopyNode, from.memory_type, CUDA_MEMCPY3D, srcMemoryType);
    KRN_SAME(CopyNode, from.device, CUDA_MEMCPY3D, srcDevice);
    KRN_SAME(CopyNode, to.memory_type, CUDA_MEMCPY3D, dstMemoryType);
    KRN_SAME(CopyNode, to.device, CUDA_MEMCPY3D, dstDevice);
    KRN_SAME(CopyNode, width, CUDA_MEMCPY3D, WidthInBytes);
    KRN_SAME(CopyNode, depth, CUDA_MEMCPY3D, Depth);
    EXPECT_EQ(sizeof(cuda::ConditionalNode), sizeof(CUgraphNodeParams));
    KRN_SAME(ConditionalNode, condition, CUgraphNodeParams, conditional.handle);
    KRN_SAME(ConditionalNode, kind, CUgraphNodeParams, conditional.type);
    KRN_SAME(ConditionalNode, bodies, CUgraphNodeParams, conditional.phGraph_out);
    KRN_SAME(ConditionalNode, context, CUgraphNodeParams, conditional.ctx);
    EXPECT_EQ(sizeof(cuda::Edge), sizeof(CUgraphEdgeData));
    KRN_SAME(Edge, type, CUgraphEdgeData, type);
#undef KRN_SAME
}

} // namespace
