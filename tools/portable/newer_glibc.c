/* What Debian's LLVM and C++ library use of a glibc later than 2.28. */
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

/* 0 is always right: it only makes reference counts atomic. */
char __libc_single_threaded = 0;

uint32_t arc4random(void) {
    uint32_t value = (uint32_t)getpid();
    getentropy(&value, sizeof value);
    return value;
}

/* LLVM asks only for its timers' reports, which krn never prints. */
struct mallinfo2 {
    size_t counts[10];
};
struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){{0}}; }
