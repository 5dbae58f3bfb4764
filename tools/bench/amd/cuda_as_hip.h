// Enough of CUDA C for Clang to build a benchmark's kernels as HIP, with no ROCm headers. Math comes from ocml.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))

#define KRN_INLINE static __device__ __forceinline__

struct Position {
    unsigned x, y, z;
};
#define KRN_POSITION(name)                                                                                             \
    (Position{__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), __builtin_amdgcn_##name##_z()})
#define threadIdx KRN_POSITION(workitem_id)
#define blockIdx KRN_POSITION(workgroup_id)
#define blockDim KRN_POSITION(workgroup_size)
// The counts of groups are the first hidden arguments.
#define gridDim (*(const __attribute__((address_space(4))) Position*)__builtin_amdgcn_implicitarg_ptr())

struct alignas(16) float4 {
    float x, y, z, w;
};

KRN_INLINE void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <class T, class U> KRN_INLINE T atomicAdd(T* place, U value) {
    return __scoped_atomic_fetch_add(place, T(value), __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

KRN_INLINE float __shfl_xor_sync(unsigned /*mask*/, float value, unsigned distance) {
    const unsigned lane = __builtin_amdgcn_mbcnt_hi(~0U, __builtin_amdgcn_mbcnt_lo(~0U, 0));
    return __builtin_bit_cast(float,
                              __builtin_amdgcn_ds_bpermute((lane ^ distance) * 4, __builtin_bit_cast(int, value)));
}

template <class T> KRN_INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> KRN_INLINE T max(T a, T b) { return a < b ? b : a; }

extern "C" __device__ float __ocml_rsqrt_f32(float);
KRN_INLINE float rsqrtf(float x) { return __ocml_rsqrt_f32(x); }
KRN_INLINE float sqrtf(float x) { return __builtin_sqrtf(x); }
KRN_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
