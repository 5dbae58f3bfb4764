// Kernels for the tests of the HSA back end and of its simulator. Every argument takes 8 bytes.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define THREAD __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
/// For groups of 64.
#define ITEM (GROUP * 64 + THREAD)

static void group_barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/// No two of these commute.
kernel void mix_in(global ulong* x, ulong value) { x[THREAD] = x[THREAD] * 3 + value; }

typedef struct {
    ulong words[500];
} Many;

kernel void mix_in_last(global ulong* x, Many many) { x[THREAD] = x[THREAD] * 3 + many.words[499]; }

kernel void count_groups(global uint* counts) {
    const uint group = GROUP + 5 * (__builtin_amdgcn_workgroup_id_y() + 3 * __builtin_amdgcn_workgroup_id_z());
    __scoped_atomic_fetch_add(&counts[group], 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

kernel void add_and_max(global uint* x) {
    __scoped_atomic_fetch_add(&x[0], 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    __asm__ volatile("global_atomic_umax %0, %1, off" ::"v"(&x[1]), "v"(THREAD) : "memory");
}

/// Too large for registers, and reached both directly and through a flat pointer.
__attribute__((noinline)) static uint pick(const generic uint* table, uint index) { return table[index]; }

kernel void use_private_memory(global uint* x, ulong step) {
    uint table[300];
    for (uint i = 0; i < 300; ++i) table[i * step % 300] = ITEM + i;
    x[ITEM] = pick(table, THREAD * step % 300) + table[299 * step % 300];
}

__attribute__((reqd_work_group_size(1000, 1, 1))) kernel void reverse_in_group(global uint* x) {
    local uint tile[1000];
    tile[THREAD] = x[GROUP * 1000 + THREAD];
    group_barrier();
    x[GROUP * 1000 + THREAD] = tile[999 - THREAD];
}

/// Each group takes a ticket, and waits for the group that took the one before.
kernel void pass_the_turn(global uint* state) {
    const uint ticket = __scoped_atomic_fetch_add(&state[0], 1, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
    while (__scoped_atomic_load_n(&state[1], __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE) != ticket) {}
    state[2] = state[2] * 3 + ticket;
    __scoped_atomic_store_n(&state[1], ticket + 1, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE);
}

kernel void count_round(global ulong* words) { words[0] = words[1] + 1 >= words[2]; }

kernel void wait_for_host(global uint* flag) {
    while (__scoped_atomic_load_n(flag, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_SYSTEM) == 0) {}
}

kernel void start_and_wait(global uint* flag) {
    __scoped_atomic_store_n(flag + 1, 1, __ATOMIC_RELEASE, __MEMORY_SCOPE_SYSTEM);
    while (__scoped_atomic_load_n(flag, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_SYSTEM) == 0) {}
}

#define TELL_HOST(name, T) \
    kernel void name(global T* x, ulong v) { __scoped_atomic_store_n(x, v, __ATOMIC_RELEASE, __MEMORY_SCOPE_SYSTEM); }

TELL_HOST(tell_host_u8, uchar)
TELL_HOST(tell_host_u16, ushort)
TELL_HOST(tell_host_u32, uint)
TELL_HOST(tell_host_u64, ulong)

kernel void divide_f16(global half* a, global half* b) { a[ITEM] /= b[ITEM]; }
kernel void divide_f32(global float* a, global float* b) { a[ITEM] /= b[ITEM]; }
kernel void divide_f64(global double* a, global double* b) { a[ITEM] /= b[ITEM]; }

double __ocml_sin_f64(double);
kernel void sine(global double* x) { x[ITEM] = __ocml_sin_f64(x[ITEM]); }

#define ADD_FROM(control, rows) sum += __builtin_amdgcn_update_dpp(0, sum, control, rows, 0xf, false)

kernel void move_between_lanes(global int* x) {
    int sum = THREAD;
    ADD_FROM(0x111, 0xf); // row_shr:1, 2, 4 and 8
    ADD_FROM(0x112, 0xf);
    ADD_FROM(0x114, 0xf);
    ADD_FROM(0x118, 0xf);
    ADD_FROM(0x142, 0xa); // row_bcast:15 and 31
    ADD_FROM(0x143, 0xc);
    x[THREAD] = sum;
    x[64 + THREAD] = __builtin_amdgcn_ds_swizzle(sum, 0x141f); // lane ^ 5
    x[128 + THREAD] = __builtin_amdgcn_ds_bpermute((63 - THREAD) * 4, sum);
    x[192 + THREAD] = __builtin_amdgcn_ds_permute((THREAD + 1) * 4, sum);
}

// Each multiplies row-major matrices of doubles, `size` × `depth` by `depth` × `size`, in one instruction.
#define PRODUCT(name, size, depth, In, Out, convert, row_of_result, instruction)                                       \
    kernel void name(global double* a, global double* b, global double* c) {                                           \
        const int line = THREAD % size, part = THREAD / size, run = size * depth / 64;                                 \
        union {                                                                                                        \
            In all;                                                                                                    \
            __typeof__(convert(0.0)) each[4];                                                                          \
        } left, right;                                                                                                 \
        for (int k = 0; k < run; ++k) {                                                                                \
            left.each[k] = convert(a[line * depth + part * run + k]);                                                  \
            right.each[k] = convert(b[(part * run + k) * size + line]);                                                \
        }                                                                                                              \
        const Out result = __builtin_amdgcn_mfma_##instruction(left.all, right.all, (Out)1, 0, 0, 0);                  \
        for (int i = 0; i < size * size / 64; ++i) c[(row_of_result)*size + line] = result[i];                         \
    }
#define TO_BF16(x) (short)(__builtin_astype((float)(x), uint) >> 16)

PRODUCT(product_f16, 32, 8, half4, float16, (half), i / 4 * 8 + part * 4 + i % 4, f32_32x32x8f16)
PRODUCT(product_bf16, 16, 16, short4, float4, TO_BF16, part * 4 + i, f32_16x16x16bf16_1k)
PRODUCT(product_f32, 16, 4, float, float4, (float), part * 4 + i, f32_16x16x4f32)
PRODUCT(product_f64, 16, 4, double, double4, (double), i * 4 + part, f64_16x16x4f64)

// Each of these is wrong.

kernel void trap(void) { __builtin_trap(); }
kernel void unknown_instruction(void) { __asm__ volatile("v_cubeid_f32 v0, v0, v0, v0" ::: "v0"); }

kernel void forget_to_wait(global uint* x) {
    __asm__ volatile("global_load_dword v9, %0, off\n v_mov_b32 v8, v9" ::"v"(x) : "v8", "v9");
}

kernel void overrun_shared_memory(ulong index) {
    volatile local uint tile[4];
    tile[index] = 1;
}
