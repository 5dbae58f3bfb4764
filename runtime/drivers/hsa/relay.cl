// The kernels by which a loop goes on with no host. loop.cpp has the same structs, and docs/amd.md the rules.

#define RELAY_THREADS 32
#define CLEAR_THREADS 256
#define INTERRUPTED 2
// A barrier-AND packet, with the barrier bit and the system's fences.
#define BARRIER_HEADER (3 | 1 << 8 | 2 << 9 | 2 << 11)

#define LOAD(place, order) __scoped_atomic_load_n(place, order, __MEMORY_SCOPE_SYSTEM)
#define STORE(place, value, order) __scoped_atomic_store_n(place, value, order, __MEMORY_SCOPE_SYSTEM)

typedef struct {
    uint header;
    uint second;
    ulong rest[7];
} Packet;

typedef struct {
    global Packet* ring;
    ulong size;
    global ulong* write_index;
    global ulong* read_index;
    global ulong* doorbell;
    ulong done; // The signal that the running loop completes.
} Queue;

typedef struct {
    global ulong* stop; // The next word counts the rounds.
    global uint* failed;
    global const uint* interrupts;
    ulong interrupts_seen;
    global const Packet* packets; // The last one launches `relay`.
    ulong count;
} Round;

static Packet barrier_packet(ulong after, ulong completion) {
    return (Packet){BARRIER_HEADER, 0, {after, 0, 0, 0, 0, 0, completion}};
}

static void meet(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
}

static void write(global Queue* queue, ulong index, Packet packet) {
    global Packet* slot = &queue->ring[index & (queue->size - 1)];
    slot->second = packet.second;
    for (int k = 0; k < 7; ++k) slot->rest[k] = packet.rest[k];
    STORE(&slot->header, packet.header, __ATOMIC_RELEASE);
}

/// Queues `count` packets, after a barrier if that names a signal. Only one group at a time submits to the queue.
static void submit(global Queue* queue, ulong after, ulong completion, global const Packet* packets, ulong count) {
    const uint thread = __builtin_amdgcn_workitem_id_x();
    const ulong has_barrier = (after | completion) != 0;
    const ulong first = LOAD(queue->write_index, __ATOMIC_RELAXED);
    const ulong end = first + has_barrier + count;
    meet();
    if (thread == 0) STORE(queue->write_index, end, __ATOMIC_RELAXED);
    // The ring holds several rounds, so this never waits for a packet that has yet to complete.
    while (end - LOAD(queue->read_index, __ATOMIC_ACQUIRE) > queue->size) __builtin_amdgcn_s_sleep(1);
    if (thread == 0 && has_barrier) write(queue, first, barrier_packet(after, completion));
    for (ulong k = thread; k < count; k += RELAY_THREADS) write(queue, first + has_barrier + k, packets[k]);
    meet();
    if (thread == 0) STORE(queue->doorbell, end - 1, __ATOMIC_RELEASE);
}

/// It runs on a stream's queue, and `started` is its own completion. The round waits for that, or else the next relay
/// might ring the doorbell first.
__attribute__((reqd_work_group_size(RELAY_THREADS, 1, 1))) kernel void start(global Queue* queue, global const Round* round,
                                                                             ulong started, ulong done) {
    if (__builtin_amdgcn_workitem_id_x() == 0) queue->done = done;
    submit(queue, started, 0, round->packets, round->count);
}

/// It runs on the loop's queue, at the end of each round.
__attribute__((reqd_work_group_size(RELAY_THREADS, 1, 1))) kernel void relay(global Queue* queue, global const Round* round) {
    const bool is_over = *round->stop != 0 || *round->failed != 0;
    if (__builtin_amdgcn_workitem_id_x() == 0) ++round->stop[1];
    // The host may change it between two threads' reads.
    const uint interrupts = __builtin_amdgcn_readfirstlane(LOAD(round->interrupts, __ATOMIC_RELAXED));
    const bool is_interrupted = !is_over && interrupts != (uint)round->interrupts_seen;
    if (is_interrupted) *round->failed = INTERRUPTED;
    const bool ends = is_over || is_interrupted;
    submit(queue, 0, ends ? queue->done : 0, round->packets, ends ? 0 : round->count);
}

__attribute__((reqd_work_group_size(CLEAR_THREADS, 1, 1))) kernel void clear(global uchar* first, ulong bytes) {
    const ulong at = 16 * ((ulong)__builtin_amdgcn_workgroup_id_x() * CLEAR_THREADS + __builtin_amdgcn_workitem_id_x());
    if (at + 16 <= bytes)
        __builtin_memset(first + at, 0, 16);
    else
        for (ulong k = at; k < bytes; ++k) first[k] = 0;
}
